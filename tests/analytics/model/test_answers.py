"""Every question against the naive model."""

import csv
import io
import zipfile

import pytest

from counterfoil.api.service.forensics.verifying import verify_evidence
from counterfoil.ledger.format.notes import VerifierKey
from tests.analytics.model.conftest import AGENTS, PEOPLE
from tests.analytics.model.naive import CALLS, IMPORTS, Model

pytestmark = pytest.mark.parametrize("history", [1, 3], indirect=True)
TYPES = {"decisions": CALLS, "grants": ["task.issued"], "revocations": ["agent.revoked", "task.revoked"]}


def records(answer):
    assert not answer["truncated"]
    return [dict(zip([column["name"] for column in answer["columns"]], row, strict=True)) for row in answer["rows"]]


def subjects(model, tasks=True):
    """The agent and the task with most below them, a revoked agent, and a person."""

    def below(**whose):
        return len(model.picked(CALLS, **whose, with_delegates=True)) - len(model.picked(CALLS, **whose))

    agent, task = (
        max(AGENTS, key=lambda one: below(agent_id=one)),
        max(model.grants, key=lambda one: below(task_id=one)),
    )
    assert below(agent_id=agent) > 0
    person = next(name for name in PEOPLE if model.picked(CALLS, on_behalf_of=name))
    return [{"agent_id": agent}, {"agent_id": AGENTS[0]}, {"on_behalf_of": person}, *[{"task_id": task}] * tasks]


def both_ways(model, tasks=True):
    plain = subjects(model, tasks)
    return plain + [{**one, "with_delegates": True} for one in plain if "on_behalf_of" not in one]


def check_history(log, model, whose):
    answer = log.call("history", limit=1_000, **whose)
    expected = model.picked(CALLS, **whose)
    found = [[row["seq"], row["on_behalf_of"], row["root_task_id"]] for row in records(answer)]
    assert found == [[one["seq"], *model.behind(one)] for one in expected], whose
    left_out = len(model.picked(CALLS, **{**whose, "with_delegates": True})) - len(expected)
    assert sum(one["count"] for one in answer["caveats"] if one["code"] == "delegates_left_out") == left_out


def test_history_and_the_views(history):
    model = Model(history.events())
    for whose in [*both_ways(model), {**subjects(model)[0], **subjects(model)[2], "with_delegates": True}]:
        check_history(history, model, whose)
    for view, seq, types in (("reported", "seq", IMPORTS), ("tasks", "issued_seq", ["task.issued"])):
        expected = [[one["seq"], *model.behind(one)] for one in model.of(*types)]
        assert history.rows(f"SELECT {seq}, on_behalf_of, root_task_id FROM {view} ORDER BY 1") == expected


def test_incidents(history):
    model = Model(history.events())
    for whose in subjects(model):
        answer, (tree, totals) = (
            history.call("incident", since="2000-01-01", limit=1_000, **whose),
            model.incident(**whose),
        )
        assert {name: answer["summary"][name] for name in totals} == totals, whose
        assert {row["task_id"] for row in answer["reach"]} == tree
        assert sum(row["count"] for row in answer["still_working"]) == totals["permitted_elsewhere_after_revocation"]
        imported = {(one["seq"], one["source_time"]) for one in model.picked(IMPORTS, **whose, with_delegates=True)}
        assert {(row["seq"], row["time"]) for row in answer["timeline"] if row["what"] in IMPORTS} == imported
        half = model.events[len(model.events) // 2]["time"]
        later = history.call("incident", since=half, **whose)
        outside = sum(one["count"] for one in later["caveats"] if one["code"] == "denials_outside_period")
        assert later["summary"]["denied"] + outside == totals["denied"]


def test_reports(history):
    model = Model(history.events())
    assert 0 < len(model.unsanctioned()) < len(model.of("permit.recorded"))
    for whose in [{}, *both_ways(model, tasks=False)[::2]]:

        def report(name, whose=whose, **options):
            return records(history.call("report", name=name, limit=1_000, **options, **whose))

        assert sorted(row["seq"] for row in report("unsanctioned")) == model.unsanctioned(**whose), whose
        bursts = report("denial-bursts", min_denials=2, gap_seconds=120)
        assert [[row["first_seq"], row["denials"]] for row in bursts] == model.bursts(2, 120, **whose)
        assert sum(row["tasks"] for row in report("access-review")) == len(model.picked(["task.issued"], **whose))
        assert report("late-allows") == []


def test_state_in_the_past(history):
    model = Model(history.events())
    first, second = (model.events[len(model.events) * part // 5] for part in (2, 4))
    able = history.call("who_can", action="t.write", resource="t:1", at=first["seq"])["tasks"]
    assert {task["task_id"]: task["on_behalf_of"] for task in able} == model.able("t.write", first["seq"])
    for whose in [{}, *both_ways(model, tasks=False)[::2]]:
        own = [one["task_id"] for one in model.picked(["task.issued"], **whose)]
        was, became = ({name: model.status(name, at["seq"], at["time"]) for name in own} for at in (first, second))
        tasks = history.call("replay", at=second["seq"], **whose)["tasks"]
        assert {one["task_id"]: one["status"] for one in tasks} == {k: v for k, v in became.items() if v != "absent"}
        changes, reached = records(history.call("diff", first=first["seq"], second=second["seq"], **whose)), dict(was)
        for row in (row for row in changes if row["kind"] == "task"):
            assert (reached[row["id"]], first["time"] <= row["time"] <= second["time"]) == (row["was"], True)
            reached[row["id"]] = row["became"]
        assert reached == became
    for agent in AGENTS[2:5]:
        flips = records(history.call("what_if", agent_id=agent, revoked_at=first["seq"], limit=1_000))
        assert [row["seq"] for row in flips] == model.lost_if_revoked(agent, first["seq"])


def test_bundles(history):
    model, key = Model(history.events()), VerifierKey.parse(history.vkey)
    since = model.events[len(model.events) // 3]["time"]
    for number, whose in enumerate(both_ways(model)[2:]):
        for of, options in ("decisions", {"since": since}), (list(TYPES)[1 + number % 2], {}):
            path = history.call("evidence", of=of, complete=number % 3 != 1, **options, **whose).path
            verdict = verify_evidence(path, [key])
            assert verdict.status == "intact", verdict.problem
            with zipfile.ZipFile(path) as bundle:
                rows = list(csv.DictReader(io.StringIO(bundle.read("decisions.csv").decode())))
                entries = bundle.read("entries.jsonl").decode()
            path.unlink()
            expected = [[one["seq"], model.behind(one)[0] or ""] for one in model.picked(TYPES[of], **options, **whose)]
            assert [[int(row["seq"]), row["on_behalf_of"]] for row in rows] == expected
            imported = model.picked(IMPORTS, **options, **whose) if of == "decisions" else ()
            assert all(one["digest"] in entries for one in imported)


def test_a_hold_keeps_all_that_an_investigation_reads(history):
    model = Model(history.events())
    agent = subjects(model)[0]["agent_id"]
    history.call("place_hold", agent_id=agent, reason="r")
    history.call("erase", before="now", reason="r", preview=False)
    kept = {seq for (seq,) in history.sql("SELECT seq FROM private_parts WHERE seq < ?", [len(model.events)])}
    # A call that named one of its tasks before that was issued is kept too, to be safe.
    early = {one["seq"] for one in model.of(*CALLS) if not model.line(one["task_id"], one["seq"])}
    assert model.held(agent) <= kept <= model.held(agent) | early
    assert len(kept) < sum("private" in one for one in model.events)
    verdict = history.verify(deep=True)
    assert (verdict.status, [one for one in verdict.warnings if "legal hold" in one]) == ("intact", [])
