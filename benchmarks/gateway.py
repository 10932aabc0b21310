"""What the gateway adds to one call, for one client, with the ledger on Postgres."""

import statistics
from functools import partial

import httpx2

from benchmarks.common import Figure, interleaved, seconds
from examples.common import new_ledger, running
from examples.gateway import CONFIG
from infra.postgres import Cluster
from infra.standins import APP_ID, GitHub

CALLS = 1_000
PATH = "/repos/acme/api/contents/README.md?ref=main"


def run(cluster: Cluster) -> list[Figure]:
    print("Milliseconds a call")
    with new_ledger("--database-url", cluster.new_database()) as ledger, GitHub() as github:
        key = ledger.admin.register_agent("reader")["api_key"]
        ledger.admin.issue_task("reader", ["repo.read"], {"repo": "acme/api"}, task_id="read", ttl_seconds=3600)
        (config := ledger.folder / "gateway.toml").write_text(
            CONFIG.format(ledger=ledger, github=github, app_id=APP_ID)
        )
        held = {"GATEWAY_KEY": ledger.admin.issue_key("gateway", "enforcer")["api_key"], "APP_KEY": github.private_key}
        with running("gateway", str(config), **held) as url, httpx2.Client(trust_env=False) as client:

            def get(base: str, token: str) -> None:
                client.get(base + PATH, headers={"authorization": f"Bearer {token}"}).raise_for_status()

            through = partial(get, f"{url}/github", f"{key}:read")
            first = seconds(through) * 1_000
            ways = {
                "direct": partial(get, github.url, github.minted[0]),
                "gateway": through,
                "sdk": partial(ledger.admin.require, "reader", "read", "repo.read", "repo:acme/api"),
            }
            taken = interleaved(
                {
                    name: lambda call=call: statistics.median(seconds(call) for _ in range(CALLS)) * 1_000
                    for name, call in ways.items()
                }
            )
    added = f"{taken['gateway'] - taken['direct']:.1f} ms: {taken['gateway']:.1f} against {taken['direct']:.1f} direct"
    return [
        Figure("Added by the gateway, median", added),
        Figure("A task's first call, which mints a token", f"{first:.0f} ms"),
        Figure("`Client.require` with the signature checked, median", f"{taken['sdk']:.1f} ms"),
    ]
