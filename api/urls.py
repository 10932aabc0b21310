"""URLs that users give. One is never quoted back, since it may hold a secret."""

import httpx2

from counterfoil.ledger.errors import InvalidInput


def require_http_url(url: str, setting: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo:
        raise InvalidInput(f"{setting} must look like https://host.example.com, with no password in it.")
    return parsed
