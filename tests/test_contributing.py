"""The contributors' example, added to a copy of the source, works through every door."""

import re
import shutil
import subprocess
import sys

from tests import ROOT

USE = """
import asyncio, sys
from counterfoil import AsyncClient, Client
Client(*sys.argv[1:]).review_agent("bot", "by the SDK")
asyncio.run(AsyncClient(*sys.argv[1:]).review_agent("bot", "awaited"))
"""


def test_an_operation_and_an_event_type_are_added_in_five_steps(embedded, serve, tmp_path, monkeypatch):
    embedded.agent()
    auditor = embedded.call("issue_key", role="auditor", name="a")["api_key"]
    embedded.close()
    package = shutil.copytree(ROOT / "src/counterfoil", tmp_path / "source/counterfoil")
    steps = re.findall(r"Add to\s`(\S+)`:\n\n```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.S)
    assert len(steps) == 5
    for name, code in steps:
        (package / name).write_text(f"{(package / name).read_text()}\n\n{code}")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    server = serve(embedded)
    embedded.cli("agent", "review", "bot", "--finding", "directly")
    server.cli("agent", "review", "bot", "--finding", "remotely", key=auditor)
    assert server.post("/v1/agents/bot/review", {"finding": "by HTTP"}, auditor).status_code == 201
    assert server.post("/v1/agents/bot/review", {}, auditor).status_code == 400
    subprocess.run([sys.executable, "-c", USE, server.url, auditor], check=True)
    assert "/v1/agents/{agent_id}/review" in server.get("/openapi.json").json()["paths"]
    findings = [event["data"]["finding"] for event in embedded.events("agent.reviewed")]
    assert findings == ["directly", "remotely", "by HTTP", "by the SDK", "awaited"]
    assert "INTACT" in embedded.cli("verify", "--deep").stdout
