"""Precedents and shares must give what deciding every call, in one process, does."""

import msgspec
import pytest

from counterfoil.analytics.questions import what_if
from counterfoil.analytics.questions.filters import Filter
from counterfoil.projections.history import precedents
from counterfoil.projections.history.counterfactual import Change, Counterfactual
from counterfoil.projections.rules.shared.scope import Scope
from counterfoil.projections.state.live import LATEST_RULES

CHANGES = [
    Change(),
    Change(allowed_actions=("repo.read",)),
    Change(scope=Scope(resources=("**",))),
    Change(ttl_seconds=100),
    Change(budget={"calls": 2}),
]


@pytest.fixture
def answer(engine_on):
    def ask(log, change, limit=None):
        with engine_on(log) as engine:
            return what_if.replay(engine, change, Filter(), limit), list(engine.rows("FROM flips"))

    return ask


def plainly(monkeypatch, answer, *asked):
    with monkeypatch.context() as patch:
        patch.setattr(Counterfactual, "recall", lambda *call: None)
        patch.setattr(what_if, "_cuts", lambda *given: [])
        return answer(*asked)


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: str(msgspec.to_builtins(change)))
def test_on_a_random_history_in_shares(tangle, answer, monkeypatch, change):
    expected, shared, part = plainly(monkeypatch, answer, tangle, change), [], what_if._gathered
    monkeypatch.setattr(what_if, "PART_ENTRIES", 50)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    monkeypatch.setattr(what_if, "_gathered", lambda *given: shared.append(len(given[1])) or part(*given))
    assert answer(tangle, change) == expected
    assert answer(tangle, change, 3) == (expected[0], expected[1][:4])
    assert bool(shared) != change.sets_limits


@pytest.mark.parametrize("most", [3, precedents.MAX_KEPT])
def test_the_same_calls_around_each_thing_that_changes_their_answer(past, answer, monkeypatch, most):
    past.agent(), past.agent("helper")
    for task_id, terms in {
        "job": {},
        "twin": {},
        "brief": {"ttl_seconds": 30},
        "few": {"budget": {"calls": 3}},
    }.items():
        past.task(task_id, **terms)
    past.task("child", agent_id="helper", parent_task_id="job")
    steps = [
        lambda: None,
        lambda: past.clock.advance(60),
        lambda: past.call("add_lock", task_id="twin", reason="r", ttl_seconds=30),
        lambda: past.clock.advance(60),
        lambda: past.task("other"),
        lambda: past.call("complete_task", task_id="job"),
        lambda: past.call("revoke_agent", agent_id="bot", reason="r"),
    ]
    for step in steps:
        step()
        for task_id in ["job", "twin", "brief", "few"] * 2:
            past.ask(task_id=task_id), past.ask(task_id=task_id, action="repo.delete")
        past.ask(agent_id="helper", task_id="child")
        past.clock.advance(1)
    monkeypatch.setattr(precedents, "MAX_KEPT", most)
    assert answer(past, Change())[1] == []
    sooner = past.events("decision.made")[3]["time"]
    revoked = [
        Change(agent_id="bot", revoked_at=sooner, revoked_after_seq=20),
        Change(task_id="job", revoked_at=sooner),
    ]
    for change in (*CHANGES, *revoked, Change(task_id="job", allowed_actions=("repo.delete",))):
        assert answer(past, change) == plainly(monkeypatch, answer, past, change), change


def test_precedents_have_been_thought_through_for_the_latest_rules():
    assert LATEST_RULES in precedents.RULES_THAT_READ_NO_MORE
