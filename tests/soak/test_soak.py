"""The campaign's short form, and the checker against damaged copies of its evidence."""

import json
import re
from copy import deepcopy
from pathlib import Path

from infra import tools
from tests.conftest import require
from tests.soak import campaign, checker

STEPS = [
    ["cut_after_commit:a", "kill:mirror"],
    ["stall_after_commit:b", "fill_disk:a"],
    ["kill_front:a"],
    ["rotate_key"],
    ["kill_after_commit:a", "jump_clock:b"],
    ["fill_postgres_disk", "pause_kafka"],
    ["pause:a", "kill_relay:b"],
    ["kill_offload", "cut:b"],
    ["kill_expiry"],
    ["lose_cold_tier"],
    ["restore_backup"],
]


def lose_the_end(evidence):
    del evidence["entries"][max(one["answer"].get("seq", 0) for one in evidence["history"]) :]


def edit_an_entry(evidence):
    evidence["entries"][3] = evidence["entries"][3].replace('"actor":"', '"actor":"x')


def answer_a_revocation_sooner(evidence):
    for one in evidence["history"]:
        one["answered"] -= 5 * one["path"].endswith("/revoke")


def answer_a_lock_sooner(evidence):
    for pause in evidence["pauses"]:
        pause["began"] -= 5


def grant_a_smaller_budget(evidence):
    for one in evidence["history"]:
        if "budget" in one["request"]:
            one["request"]["budget"] = {"calls": one["request"]["budget"]["calls"] - 1}


def forget_a_task(evidence):
    evidence["views"]["b"].pop()


def deny_unrecorded(evidence):
    last = [one for one in evidence["history"] if "decision" in one["answer"]][-1]
    evidence["history"].append({**last, "sent": 1e12, "status": 503, "answer": {"decision": "DENY"}})


DAMAGE = {
    lose_the_end: {"every answered event is in the log", "no two checkpoints disagree", "the mirror has the same root"},
    edit_an_entry: {"the log is signed and chained"},
    answer_a_revocation_sooner: {"no allow followed an answered revocation"},
    answer_a_lock_sooner: {"no allow fell within an answered lock"},
    grant_a_smaller_budget: {"no budget was overspent"},
    forget_a_task: {"replay equals live state"},
    deny_unrecorded: {"every denial of an outage is accounted for"},
}


def broken(evidence):
    return {claim: found[:3] for claim, found in checker.check(evidence).items() if found}


def test_a_short_campaign_keeps_every_claim_and_the_checker_can_fail(tmp_path, own_cluster, broker, services):
    require("Vault", tools.find("vault"))
    evidence = campaign.run(tmp_path, own_cluster, broker, seed=1, steps=STEPS)
    assert broken(evidence) == {}
    assert {json.loads(entry)["event"]["type"] for entry in evidence["entries"]} >= {
        "denial.spooled",
        "task.revoked",
        "log.expired",
    }
    assert {one["answer"].get("code") for one in evidence["history"]} >= {"locked", "budget_exhausted"}
    for damage, claims in DAMAGE.items():
        damage(copy := deepcopy(evidence))
        assert claims <= broken(copy).keys(), damage.__name__


def test_the_checker_shares_no_code_with_the_server():
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", Path(checker.__file__).read_text(), re.M))
    assert imported == {"json", "base64", "hashlib", "itertools", "cryptography"}
