"""Takes credentials out of a copy of what is about to be stored.

It knows credentials by their shape, or by the name that they go under. One with neither gets through.
Every pattern runs in linear time: none backtracks, and none that can fail late can begin inside itself.
"""

import re
from typing import Any

import msgspec

REDACTED = "[redacted]"

_SHAPES = re.compile(
    r"""
      cf_[0-9a-f]{12}_[A-Za-z0-9_-]{20,}+                           # our own API keys
    | (?:gh[pousr]_|github_pat_|glpat-)(?=[a-z_.-]{0,19}[A-Z0-9])[A-Za-z0-9_.-]{20,}+  # GitHub, GitLab
    | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])                      # AWS
    | AIza[A-Za-z0-9_-]{35}                                         # Google
    | xox[abeprs]-[0-9][A-Za-z0-9-]{10,}+                           # Slack
    | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}+                         # Stripe
    | (?:[Bb]earer|Basic)(?:\ |%20)(?![A-Z]?[a-z]++(?:\.[a-z]{1,4})?+(?![A-Za-z0-9._~+/=-]))[A-Za-z0-9._~+/=-]{12,}+
    | (?<=://)[^/\s:@]*+:[^/\s@]++(?=@(?!sha256:))                 # user:password in a URL, but no image's tag
    | (?i:(?<!page)(?<!page_)(?<!next)(?<!next_)token|(?:api|access|secret)_?key|passw(?:or)?d|secret|x-amz-signature)
      =[^&\s"']++
    | (?:(?<![A-Za-z0-9-])|(?<=%[0-9A-Fa-f]{2}))(?:                 # these begin as ordinary words end
          sk-(?:ant|proj)-[A-Za-z0-9_-]{20,}+ | sk-[A-Za-z0-9]{32,}+  # model providers
        | (?<!_)eyJ[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]*+  # a JSON Web Token
      )
    | -----BEGIN\ [A-Z\ ]{0,24}PRIVATE\ KEY-----(?s:.*?)(?:-----END\ [A-Z\ ]{0,40}-----|\Z)
    """,
    re.VERBOSE,
)
# Every shape holds one of these. They are several times quicker to look for, and most text has none.
_has_marker = re.compile(
    "=|://|-----|earer|Basic|eyJ|cf_|gh[pousr]_|github_pat_|glpat-|A[KS]IA|AIza|xox|k_live_|k_test_|sk-(?<!task-)"
).search
_SECRET_NAMES = (
    *("authorization", "cookie", "credential", "credentials", "password", "passwd", "passphrase", "secret", "token"),
    *(f"{kind}{joint}key" for kind in ("api", "access", "private", "secret") for joint in ("", "-", "_", " ")),
)


def holds_credential(text: str) -> bool:
    return _has_marker(text) is not None and _SHAPES.search(text) is not None


def redact_text(text: str) -> str:
    return _SHAPES.sub(REDACTED, text) if holds_credential(text) else text


def redact(value: Any) -> Any:
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, dict):
        return {
            redact_text(key): REDACTED if key.lower().endswith(_SECRET_NAMES) else redact(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return value


def private_part(**members: Any) -> bytes | None:
    present = {name: redact(value) for name, value in members.items() if value}
    return msgspec.json.encode(present) if present else None
