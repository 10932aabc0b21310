import tomllib

from tests import ROOT

FILE = ROOT / "examples/promote.toml"
TERMS = tomllib.loads(FILE.read_text())
PROMOTE = {"agent_id": "bot", "task_id": "job", "action": "snapshot.promote", "resource": "snapshot:1"}
READY = {"environment": "prod", "validation": "passed", "promoted": False, "rows": 10, "expected_rows": 10}


def prepare(log, **terms):
    """`bot` may promote snapshots, and the first is ready. Returns its key."""
    key = log.agent()
    log.task(allowed_actions=["snapshot.*"], scope={"resources": ["snapshot:*"]})
    log.call("publish_contract", terms=TERMS | terms)
    log.call("report_facts", resource="policy:prod", facts={"promoters": ["bot"], "frozen": False})
    log.call("report_facts", resource="snapshot:1", facts=READY)
    return key
