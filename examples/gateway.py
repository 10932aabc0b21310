"""``make example-gateway``: an agent behind the gateway, in front of a stand-in for GitHub. All of it is synthetic."""

import time

import httpx2

from examples.common import leave_open, new_ledger, running
from infra.standins import APP_ID, GitHub

CONFIG = """
[ledger]
url = "{ledger.url}"
verifier_key = "{ledger.verifier_key}"
api_key = {{ env = "GATEWAY_KEY" }}

[credentials.app]
kind = "github_app"
url = "{github.url}"
app_id = {app_id}
private_key = {{ env = "APP_KEY" }}

[http.github]
url = "{github.url}"
map = "github"
credential = "app"
"""


def main() -> None:
    with new_ledger() as ledger, GitHub() as github:
        admin = ledger.admin
        agent_key = admin.register_agent("reader")["api_key"]
        admin.issue_task("reader", ["repo.read"], {"repo": "acme/api"}, task_id="read-docs", ttl_seconds=3600)
        (config := ledger.folder / "gateway.toml").write_text(
            CONFIG.format(ledger=ledger, github=github, app_id=APP_ID)
        )
        held = {"GATEWAY_KEY": admin.issue_key("gateway", "enforcer")["api_key"], "APP_KEY": github.private_key}
        with running("gateway", str(config), **held) as url:
            # All that the agent has is its own key, its task and the gateway's address.
            headers = {"Authorization": f"Bearer {agent_key}:read-docs"}
            agent = httpx2.Client(base_url=f"{url}/github/repos/acme/api", headers=headers, trust_env=False)

            def attempt(what: str, method: str, path: str, body: dict | None = None) -> None:
                answer = agent.request(method, path, json=body)
                print(f"  {what:<22} {answer.status_code} {answer.json().get('reason', 'OK')}")

            print("The agent `reader` may read acme/api.")
            attempt("Read the README", "GET", "/contents/README.md?ref=main")
            attempt("Delete a branch", "DELETE", "/git/refs/heads/main")
            attempt("Deploy", "POST", "/deployments", {"ref": "main", "environment": "production"})
            admin.revoke_agent("reader", "Tried to delete a branch and to deploy")
            print("It is revoked.")
            attempt("Read the README again", "GET", "/contents/README.md?ref=main")
            deadline = time.monotonic() + 30
            while github.tokens and time.monotonic() < deadline:
                time.sleep(0.1)
            print(f"GitHub saw only: {', '.join(github.calls)}")
            print(f"Tokens minted: {len(github.minted)}. Still alive: {len(github.tokens)}.")
        leave_open(ledger, "/agents/reader")


if __name__ == "__main__":
    main()
