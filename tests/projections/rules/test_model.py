"""Random histories against a naive second model, across an activation, snapshots and restarts."""

import itertools
import json
import random
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Forbidden, InvalidInput
from counterfoil.ledger.format.entry import parse_entry
from counterfoil.ledger.format.packing import unpack
from counterfoil.ledger.format.times import format_time
from counterfoil.projections.rules.shared.pattern_map import PatternMap
from counterfoil.projections.rules.v2.checks import Stop
from counterfoil.projections.state.live import State
from tests.projections.rules import naive
from tests.support.harness import FakeClock, Log

AGENTS = ["a-1", "a-2", "a-3", "b-1", "b-2"]
RESOURCES = ["doc:x/1", "doc:x/2", "doc:x//1/", "doc:y/1", "other:1"]
SELECTORS = {
    "agent_id": [*AGENTS, "a-*", "*-2"],
    "on_behalf_of": ["user:ann", "user:b*"],
    "task_id": ["t*1", "t*7*"],
    "action": ["doc.write", "*.read"],
    "resource": ["doc:x/1", "doc:x/*", "**/1", "*:y/**"],
}
OWN_CODES = {"allowed", *(stop.code for stop in Stop)}


class History:
    def __init__(self, log, seed):
        self.log, self.chance, self.seen = log, random.Random(seed), Counter()
        self.keys = {name: log.agent(name) for name in AGENTS}
        self.events, self.tasks = log.events(), []

    @property
    def time(self):
        return format_time(self.log.clock.now)

    def step(self, number):
        self.log.clock.advance(self.chance.choice([0, 0, 0, 1, 2, 5]))
        acts = {self.ask: 60, self.issue: 22, self.lock: 6, self.lift: 7, self.end: 2, self.restart: 2, self.look: 3}
        (self.chance.choices(list(acts), acts.values())[0] if self.tasks else self.issue)(number)
        self.catch_up()

    def catch_up(self):
        rows = self.log.sql("SELECT entry FROM entries WHERE seq >= ? ORDER BY seq", [len(self.events)])
        self.events += [json.loads(unpack(entry))["event"] for (entry,) in rows]

    def any_task(self):
        """Usually one that is live."""
        live = [
            one
            for one in self.tasks[-12:]
            if naive.is_live(self.events, naive.line_of(self.events, one["task_id"]), self.time)
        ]
        return self.chance.choice(live[-5:] if live and self.chance.random() < 0.9 else self.tasks[-12:])

    def some(self, options):
        return {name: self.chance.choice(values) for name, values in options.items() if self.chance.random() < 0.4}

    def issue(self, number):
        chance = self.chance
        parent = self.any_task() if self.tasks and chance.random() < 0.6 else None
        task = {"task_id": f"t{number}", "agent_id": chance.choice(AGENTS), "allowed_actions": ["doc.*"]}
        task |= {"scope": {"resources": ["doc:**"]}, "ttl_seconds": chance.choice([20, 300, 900])}
        task |= (
            {"parent_task_id": parent["task_id"]} if parent else {"delegator": chance.choice(["user:ann", "user:bo"])}
        )
        task |= self.some(
            {"budget": [{"calls": 3}, {"calls": 9, "cents": 20}, {"cents": 12}], "rate": [{"calls": 2, "seconds": 15}]}
        )
        task |= {"may_delegate_to": chance.choice([["a-*"], ["*"], ["b-1"]])} if chance.random() < 0.6 else {}
        asker = parent and chance.choice([None, parent["agent_id"], parent["agent_id"], chance.choice(AGENTS)])
        made = None
        with suppress(InvalidInput, Forbidden):
            made = self.log.call("issue_task", asker and self.keys[asker], **task)
            self.tasks.append(task)
        assert bool(made) == naive.may_issue(self.events, asker, task, self.time), task
        self.seen[f"{'delegated' if asker else 'issued'} {bool(made)}"] += 1

    def ask(self, number):
        chance, task = self.chance, self.any_task()
        call = {"agent_id": task["agent_id"], "task_id": task["task_id"], "resource": chance.choice(RESOURCES)}
        call |= {"action": chance.choice(["doc.read", "doc.write"])}
        call |= {"cost": {"cents": chance.randrange(8)}} if chance.random() < 0.7 else {}
        expected = naive.decide(self.events, call, self.time)
        self.log.ask(self.keys[call["agent_id"]], **call)
        self.catch_up()
        data = self.events[-1]["data"]
        code = data["code"] if data["code"] in OWN_CODES else "denied"
        assert (code, data.get("locked_by", []), data.get("observed_by", [])) == expected, call
        self.seen.update([code, f"rules {data['rules']}", *["observed"] * bool(expected[2])])

    def lock(self, number):
        more = self.some({"ttl_seconds": [5, 40], "observe": [True]})
        with suppress(InvalidInput):
            self.log.call("add_lock", lock_id=f"l{number % 7}", reason="r", **self.some(SELECTORS), **more)

    def lift(self, number):
        if locks := naive.locks_at(self.events, self.time):
            self.log.call("lift_lock", lock_id=self.chance.choice(locks)["lock_id"], reason="r")

    def end(self, number):
        self.log.call("complete_task", task_id=self.any_task()["task_id"])

    def restart(self, number):
        if self.chance.random() < 0.6:
            self.log.service.sequencer.writer.follower.save_snapshot()
            self.seen["snapshot"] += 1
        self.log.close()

    def look(self, number):
        for task in self.log.call("list_tasks")["tasks"]:
            assert task.get("left", {}) == naive.left_of(self.events, naive.line_of(self.events, task["task_id"]))


def played(folder, seed, steps=450):
    with Log.create(Settings(folder / "home"), FakeClock(), rules=1) as log:
        history = History(log, seed)
        for number in range(steps):
            if number == 40:
                log.call("activate_rules", version=2)
            if number == steps - 60:
                log.call("revoke_agent", agent_id="a-1", reason="r")
            history.catch_up()
            history.step(number)
        return history


@pytest.mark.parametrize("seed", range(3))
def test_servers_and_questions_agree_with_the_naive_model(tmp_path, in_process, seed):
    history = played(tmp_path, seed)
    assert history.seen.keys() >= {*OWN_CODES, "denied", "observed", "snapshot", "rules 1", "rules 2"}
    assert history.seen.keys() >= {"delegated True", "delegated False", "issued True", "issued False"}
    with history.log as log:
        verdict = log.verify(True, [log.checkpoint()])
        assert (verdict.status, verdict.warnings) == ("intact", [])
        assert log.call("report", name="late-allows")["rows"] == []
        unchanged = log.call("what_if", ttl_seconds=9_000)
        assert (unchanged["rows"], unchanged["summary"]["denied_for_another_reason"]) == ([], 0)
        decisions = {event["data"]["code"]: event for event in naive.of_type(history.events, "decision.made")}
        for event in (decisions[code] for code in sorted(OWN_CODES)):
            before, time = history.events[: event["seq"] + 1], event["time"]
            assert log.call("explain", seq=event["seq"])["derived"]["agrees"]
            call = {"action": "doc.read", "resource": "doc:x/1"}
            able = {
                task["task_id"]: task.get("left", {}) for task in log.call("who_can", **call, at=event["seq"])["tasks"]
            }
            assert able == {
                task["task_id"]: naive.left_of(before, naive.line_of(before, task["task_id"]))
                for task in history.tasks
                if naive.decide(before, {**task, **call, "cost": {"cents": 0}}, time)[0] == "allowed"
            }


def test_a_rollback_or_a_snapshot_leaves_no_trace_on_locks_and_spending(tmp_path):
    events = [parse_entry(entry, seq) for seq, entry in enumerate(played(tmp_path, 9, 250).log.entries())]

    def contents(state):
        meters = {name: meter.reading() for name, meter in state.tasks.meters.items()}
        return state.rules, dict(state.tasks), dict(state.locks), meters

    plain, disturbed = State(), State()
    for start in range(0, len(events), 5):
        disturbed.begin()
        for event in events[start : start + 40]:
            disturbed.apply(event)
        disturbed.rollback()
        assert contents(disturbed) == contents(plain)
        if start % 25 == 0:
            dumped, disturbed = disturbed.dump(), State()
            assert disturbed.restore(dumped)
        for event in events[start : start + 5]:
            plain.apply(event)
            disturbed.apply(event)


PATTERNS = st.lists(st.sampled_from(["a", "b", "/", "ab", "*", "**"]), min_size=1, max_size=5).map("".join)


@given(st.sets(PATTERNS.filter(lambda one: "***" not in one), max_size=40), st.text("ab/*", max_size=7), st.randoms())
def test_the_index_finds_what_trying_every_pattern_does(patterns, text, chance):
    index, kept = PatternMap(), {pattern for pattern in sorted(patterns) if chance.random() < 0.7}
    for pattern in sorted(patterns):
        index.add(pattern, pattern)
    for pattern in patterns - kept:
        index.remove(pattern)
    assert sorted(index.matching(text)) == sorted(pattern for pattern in kept if naive.glob(pattern, text, True))


@pytest.mark.parametrize("shape", ["{}**", "**{}", "**{}**", "*{}*", "**{}**b**"])
def test_the_index_finds_a_piece_wherever_it_stands(shape):
    """Random texts seldom hold a piece just after a false start, as `aab` holds `ab`. So this tries them all."""
    texts = ["".join(letters) for length in range(6) for letters in itertools.product("ab/", repeat=length)]
    index, patterns = PatternMap(), [shape.format(piece) for piece in texts if 1 <= len(piece) <= 3]
    for pattern in patterns:
        index.add(pattern, pattern)
    for text in texts:
        assert sorted(index.matching(text)) == sorted(one for one in patterns if naive.glob(one, text, True)), text
