"""A question that reads only its own tasks' grants has the answer that reading all would give."""

import random

import pytest

from counterfoil.analytics.questions import states
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.history import history

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_page_of_history(tangle, engine_on):
    with engine_on(tangle) as engine:
        every = list(engine.table_of(history(Filter(), None, False, None)).rows)
        grants = engine.value("SELECT count(*) FROM grant_events")
    below = [row for row in every if row[-1] not in (None, row[3])]
    for first in random.Random(1).sample(below, 6):
        with engine_on(tangle) as engine:
            page = list(engine.table_of(history(Filter(), first[0] - 1, False, 20, engine=engine)).rows)
            assert page == every[every.index(first) :][:21]
            assert engine.value("SELECT count(*) FROM grant_events") < grants / 2


def test_an_explanation(past, engine_on):
    past.populate(), past.agent("helper"), past.task("apart")
    past.task("child", agent_id="helper", parent_task_id="job")
    past.task("grandchild", agent_id="helper", parent_task_id="child")
    past.call("revoke_task", task_id="child", reason="Done")
    seq = past.ask(agent_id="helper", task_id="grandchild")["seq"]
    with engine_on(past) as narrow, engine_on(past) as whole:
        assert states.explain(narrow, seq, is_last=True) == states.explain(whole, seq)
        assert [one.value("SELECT count(*) FROM issued") for one in (narrow, whole)] == [3, 4]


def test_an_explanation_counts_what_other_tasks_drew_from_a_budget(past):
    past.agent(), past.agent("helper"), past.task(budget={"calls": 2})
    for name in ("one", "other"):
        past.task(name, agent_id="helper", parent_task_id="job")
    seqs = [past.ask(agent_id="helper", task_id=name)["seq"] for name in ("other", "other", "one")]
    explained = past.call("explain", seq=seqs[-1])
    assert explained["code"] == explained["derived"]["code"] == "budget_exhausted"
