import pytest

from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.what_if import what_if
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.times import format_time
from counterfoil.projections.history.counterfactual import Change
from tests.support.harness import FakeClock, Log

pytestmark = pytest.mark.usefixtures("in_process")


def test_with_no_change_every_request_is_replayed_and_none_flips(tangle, engine_on, monkeypatch):
    answer = tangle.call("what_if")
    monkeypatch.setattr("counterfoil.analytics.engines.duck.STRETCH_ENTRIES", 100)
    with engine_on(tangle) as engine:
        assert what_if(engine, Change(), Filter()).about["summary"] == answer["summary"]
    counts = {"newly_denied": 0, "newly_allowed": 0, "denied_for_another_reason": 0}
    assert (answer["rows"], answer["summary"]) == ([], {"replayed": len(tangle.events("decision.made")), **counts})
    assert "cannot be known" in answer["notes"][0]


def live_through(log, changes=(), revoke=None):
    """One afternoon, as it goes with ``changes`` to the task `job` and a revocation at minute 25."""
    log.agent()
    log.agent("helper")
    log.task(**{"allowed_actions": ["repo.*"], **dict(changes)})
    log.task("spare")
    log.task("child", agent_id="helper", parent_task_id="job", scope={"repo": "acme/api", "branch": "main"})
    decisions, revoked_at = [], None
    for minute in range(5, 80, 5):
        log.clock.advance(300)
        if minute == 25:
            revoked_at = format_time(log.clock())
            if revoke:
                log.call(revoke[0], reason="r", **revoke[1])
        for call in ({}, {"action": "repo.write"}, {"resource": "repo:acme/api@dev"}, {"task_id": "spare"}):
            decisions.append(log.ask(**call))
        decisions.append(log.ask(agent_id="helper", task_id="child"))
    return decisions, revoked_at


@pytest.mark.parametrize(
    ("asked", "changes", "revoke"),
    [
        ({"agent_id": "bot"}, {}, ("revoke_agent", {"agent_id": "bot"})),
        ({"task_id": "job"}, {}, ("revoke_task", {"task_id": "job"})),
        ({"task_id": "job"}, {"ttl_seconds": 1_200}, None),
        ({"task_id": "job"}, {"allowed_actions": ["repo.read"]}, None),
        ({"task_id": "job"}, {"scope": {"repo": "acme/api", "branch": "main"}}, None),
    ],
)
def test_flips_are_what_a_log_that_really_had_the_change_decides(past, tmp_path, asked, changes, revoke):
    recorded, revoked_at = live_through(past)
    with Log.create(Settings(tmp_path / "other"), FakeClock()) as other:
        changed, _ = live_through(other, changes, revoke)
    pairs = zip(recorded, changed, strict=True)
    expected = [
        (was["seq"], now["decision"], now["reason"]) for was, now in pairs if was["decision"] != now["decision"]
    ]
    rows = past.call("what_if", **asked, **changes, revoked_at=revoked_at if revoke else None)["rows"]
    assert [(row[0], *row[-2:]) for row in rows] == expected
    assert expected


def test_taking_authority_away_never_allows_more(tangle, engine_on):
    middle = tangle.events()[500]["time"]
    agents = [event["data"]["agent_id"] for event in tangle.events("agent.registered")]
    denied = 0
    for change in [Change(ttl_seconds=20), *(Change(agent_id, revoked_at=middle) for agent_id in agents[::12])]:
        with engine_on(tangle) as engine:
            summary = what_if(engine, change, Filter()).about["summary"]
        assert summary["newly_allowed"] == 0
        denied += summary["newly_denied"]
    assert denied > 10


@pytest.mark.parametrize(
    "fields", [{"revoked_at": "1h"}, {"task_id": "tpyo"}, {"agent_id": "tpyo"}, {"scope": {"branch": "a"}}]
)
def test_a_change_to_nothing_is_refused(past, fields):
    with pytest.raises(InvalidInput):
        past.call("what_if", **fields)
