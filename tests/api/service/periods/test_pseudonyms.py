"""People type and read names, and only pseudonyms are signed."""

import zipfile

import pytest

from counterfoil.api.service.callers import Caller
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Conflict, Forbidden
from tests.api.service.controls.conftest import key_for, records
from tests.api.service.periods.conftest import MARIA, permit
from tests.support.aged import pad, with_cold_tier
from tests.support.harness import TASK, FakeClock, Log, checked_call

USER = f"user:{MARIA}"


def unzipped(download):
    with zipfile.ZipFile(download.path) as bundle:
        return b"".join(bundle.read(name) for name in bundle.namelist())


def test_no_entry_holds_a_name_and_every_answer_shows_it(private):
    log = private
    key = log.agent()
    assert log.task(delegator=USER)["delegator"] == USER
    log.ask(key), log.call("report_denials", denials=[permit(log, MARIA)])
    log.call("open_case", on_behalf_of=USER), log.call("assign_case", case_id="case-1", assignee=MARIA)
    log.call("register_agent", key_for(log, "admin", MARIA), agent_id="hers")
    log.call("add_lock", on_behalf_of=USER, reason="Left")
    assert b"maria" not in b"".join(log.entries()).lower()
    assert len(log.events("person.named")) == 2  # with whoever made the log
    log.close()
    assert log.call("show_task", task_id="job")["delegator"] == USER
    assert [one["on_behalf_of"] for one in records(log.call("history", on_behalf_of=f"user:{MARIA.upper()}"))] == [USER]
    assert log.rows(f"SELECT count(*) FROM tasks WHERE delegator = '{USER}'") == [[1]]
    assert log.rows("SELECT subject FROM reported") == [[MARIA]]
    assert log.rows("SELECT actor FROM events WHERE type = 'agent.registered' AND agent_id = 'hers'") == [
        [f"admin:{MARIA}"]
    ]
    assert USER in log.call("history", format="csv").path.read_text()
    assert log.ask(key)["code"] == "locked"


def test_a_bundle_holds_names_only_if_asked(private):
    private.agent(), private.task(delegator=USER), private.ask()
    assert MARIA.encode() not in unzipped(private.call("evidence", complete=True, with_private=True))
    assert MARIA.encode() in unzipped(private.call("evidence", with_names=True))
    period = {"since": "1d", "until": "now"}
    assert MARIA.encode() not in unzipped(private.call("audit_pack", **period))
    assert MARIA.encode() in unzipped(private.call("audit_pack", **period, with_names=True))


def test_an_agent_is_told_no_names(private):
    key = private.agent()
    private.task(delegator=USER)
    assert MARIA not in str(private.call("show_task", key, task_id="job"))


def test_switching_on_later_finds_both_forms_and_lets_nobody_escape_a_lock(log):
    log.agent(), log.task(delegator=USER), log.ask()
    log.call("add_lock", lock_id="left", on_behalf_of="user:tom", reason="Left")
    assert log.call("use_pseudonyms")["changed"] is True
    assert log.call("use_pseudonyms")["changed"] is False
    log.task("after", delegator=USER), log.ask(task_id="after")
    assert [one["task_id"] for one in records(log.call("history", on_behalf_of=USER))] == ["job", "after"]
    assert [MARIA in event["data"]["delegator"] for event in log.events("task.issued")] == [True, False]
    with pytest.raises((Conflict, Forbidden), match="left"):
        log.task("toms", delegator="user:tom")
    log.call("add_lock", on_behalf_of=USER, reason="Left too")
    assert [log.ask(task_id=name)["code"] for name in ("job", "after")] == ["locked", "locked"]


def test_names_that_a_database_has_lost_are_never_a_silent_empty_answer(private):
    private.agent(), private.task(delegator=USER), private.ask()
    private.close(), private.sql("DELETE FROM private_parts")
    private.forged = True
    answer = private.call("history", on_behalf_of=USER)
    assert (answer["rows"], "names_missing" in [one["code"] for one in answer["caveats"]]) == ([], True)
    assert private.call("show_pseudonyms")["lost"] == 2
    assert [one["result"] for one in private.call("doctor")["findings"] if one["check"] == "names"] == ["failure"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"delegator": USER}, "delegator"),
        ({"scope": {"resources": [f"mailbox:{MARIA}"]}}, "scope"),
        ({"scope": {"resources": ["repo:acme/api@release.next"]}}, None),
        ({"note": MARIA}, None),
    ],
)
def test_an_address_that_is_signed_for_good_is_warned_of(log, fields, field):
    log.agent()
    checked_call(log.service, caller := Caller.with_key(log.admin_key), "issue_task", {**TASK, **fields})
    assert [warning.split("`")[1] for warning in caller.warnings] == [field] * bool(field)
    assert MARIA not in str(caller.warnings)


QUESTIONS = [
    ("history", {}),
    ("history", {"since": "1h"}),
    ("what_if", {}),
    ("what_if", {"agent_id": "bot", "only_actions": ["repo.write"]}),
    ("report", {"name": "denial-bursts", "since": "1h"}),
    ("replay", {}),
    ("incident", {}),
]


@pytest.mark.parametrize("granted_since", [True, False])
def test_both_forms_are_found_in_the_cold_tier_too(tmp_path, in_process, granted_since):
    def answers():
        given = [log.call(name, on_behalf_of=USER, **fields) for name, fields in QUESTIONS]
        return [{part: one[part] for part in one.keys() - {"as_of", "filter"}} for one in given]

    with Log.create(with_cold_tier(Settings(tmp_path / "home")), FakeClock()) as log:
        log.agent(), log.task(), log.task("before", delegator=USER, ttl_seconds=60), log.ask(task_id="before")
        log.call("use_pseudonyms"), log.call("open_case", agent_id="bot")
        log.call("assign_case", case_id="case-1", assignee=MARIA)
        if granted_since:
            log.task("after", delegator=USER), log.ask(task_id="after")
        pad(log, 1_100), log.clock.advance(2 * 86_400), pad(log, 2_200)
        log.clock.advance(2 * 86_400), pad(log, 2_400)
        hot = answers()
        assert hot[2]["summary"]["replayed"] == 1 + granted_since
        assert log.call("offload", keep_events=1)["first_hot"] > 2_000
        assert answers() == hot
