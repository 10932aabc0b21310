import httpx2
import pytest

from infra.standins import GitHub


@pytest.fixture
def github():
    with GitHub() as running:
        yield running


@pytest.fixture
def gateway(embedded, serve, start, tmp_path):
    """Starts a ledger, and a gateway with these tables. `bot` may do `actions` within `scope`, under the task `job`."""

    def run(tables, actions, scope, env=None, server_env=None):
        agent_key = embedded.agent()
        embedded.task(allowed_actions=actions, scope=scope)
        own_key = embedded.call("issue_key", role="enforcer", name="gateway")["api_key"]
        server = serve(embedded, env=server_env)
        ledger = f'[ledger]\nurl = "{server.url}"\nverifier_key = "{embedded.vkey}"\napi_key = {{ env = "OWN" }}\n'
        (tmp_path / "gateway.toml").write_text(ledger + tables)
        running = start("gateway", tmp_path / "gateway.toml", "--port", 0, env={"OWN": own_key, **(env or {})})
        running.server, running.agent_key = server, agent_key
        running.headers = {"authorization": f"Bearer {agent_key}:job"}
        running.http = httpx2.Client(base_url=running.url, headers=running.headers, trust_env=False, timeout=30)
        return running

    return run
