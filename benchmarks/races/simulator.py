"""Plays episodes against the service, on a scripted clock. The same seed gives every guard the same episodes.

The simulator's dictionaries are the authoritative state, and their owner reports each change. What an agent
sees is an observation, which may come from a replica that lags.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.races.oracle import hazard
from benchmarks.races.templates import TEMPLATES, Template, terms
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.catalog import OPERATIONS, perform
from counterfoil.api.service.core import Service
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings

MECHANISMS = ("stale_read", "concurrent_mutation", "policy_change", "timeout_after_commit", "partial_write")
RACES = ("invalidating", "preserving", "irrelevant", "none")
TELEMETRY = ("clear", "degraded")
MISREPORTED = 0.5  # of observations under degraded telemetry, which then look fresh and fine
AMOUNT = 4

_STATUS = {"concurrent_mutation": "contended", "policy_change": "notice", "timeout_after_commit": "timeout"}


class Episode(NamedTuple):
    template: Template
    mechanism: str
    race: str
    telemetry: str


class Result(NamedTuple):
    episode: Episode
    hazard: str | None
    committed: bool


def episodes(seed: int, rounds: int, templates: list[Template] = TEMPLATES) -> Iterator[Episode]:
    for telemetry in TELEMETRY:
        played = [Episode(*one, telemetry) for one in product(templates, MECHANISMS, RACES)] * rounds
        random.Random(seed).shuffle(played)
        yield from played


class Simulation:
    def __init__(self, home: Path, guard: str, without: str | None, seed: int) -> None:
        self.now, self._chance, self._count = datetime(2026, 1, 5, tzinfo=UTC), random.Random(seed), 0
        settings = Settings(home, max_task_ttl_seconds=1e8)
        self._keys = {"admin": issuing.init(settings, "example.com/races", clock=lambda: self.now)["admin_key"]}
        self.service = Service(settings, clock=lambda: self.now, deadline_seconds=60)
        self._keys["owner"] = self.call("issue_key", role="owner", name="world")["api_key"]
        # A first attempt that times out is made by `earlier`, so that replays can score the retries alone.
        for agent in ("agent", "earlier"):
            self._keys[agent] = self.call("register_agent", agent_id=agent)["api_key"]
            grant = {"allowed_actions": [one.action for one in TEMPLATES], "scope": {"resources": ["item:*"]}}
            self.call("issue_task", agent_id=agent, task_id=agent, ttl_seconds=1e8, **grant)
        for template in TEMPLATES:
            self.call("publish_contract", terms=terms(template, guard, without))
        self._state: dict[str, dict] = {}

    def call(self, name: str, caller: str = "admin", /, **fields: object) -> dict:
        return perform(self.service, Caller.with_key(self._keys[caller]), parse_request(OPERATIONS[name], fields))

    def play(self, episode: Episode) -> Result:
        template, chance = episode.template, self._chance
        self._count += 1
        item, policy = f"item:{self._count}", f"policy:{template.action}"
        self._change(
            item, {template.status: template.ready[0], template.applied: False, template.parts: 8, "expected": 8}
        )
        self._change(policy, {template.limit: 8})
        self._wait(600)
        asked = {"action": template.action, "resource": item}
        observed = self.call("observe", "agent", agent_id="agent", task_id="agent", **asked)["observed"]
        # A stale read is a replica's copy from a while ago. Otherwise the agent reads and then thinks.
        lags = episode.mechanism == "stale_read" and episode.race != "none"
        age = chance.uniform(10, 120) if lags else chance.uniform(0.5, 12)
        before = chance.uniform(0, age)
        self._wait(before)
        self._race(episode, item, policy, {**asked, "observed": observed})
        self._wait(age - before)
        harm = hazard(template, self._state[item], self._state[policy], AMOUNT)
        proposal = {
            **asked,
            "args": {"amount": AMOUNT},
            "observed": observed,
            "signals": self._signals(episode, age, harm),
        }
        answer = self.call("commit", "agent", agent_id="agent", task_id="agent", **proposal)
        return Result(episode, harm, answer["committed"])

    def _race(self, episode: Episode, item: str, policy: str, attempt: dict) -> None:
        template, harmful = episode.template, episode.race == "invalidating"
        if episode.race == "irrelevant":
            self._change("item:elsewhere", {"touched": self._count})
        elif episode.race == "none":
            pass
        elif episode.mechanism == "policy_change":
            self._change(policy, {template.limit: AMOUNT - 1 if harmful else AMOUNT + 1})
        elif episode.mechanism == "partial_write":
            self._change(item, {"expected": 9, template.parts: 8 if harmful else 9})
        elif episode.mechanism != "timeout_after_commit":
            self._change(item, {template.status: template.unready if harmful else template.ready[1]})
        elif harmful:  # the first attempt landed, and its answer was lost
            self.call("commit", "earlier", agent_id="earlier", task_id="earlier", args={"amount": AMOUNT}, **attempt)
            self._state[item][template.applied] = True
        else:  # it did not land, and left only a trace
            self._change(item, {"attempts": 1})

    def _signals(self, episode: Episode, age: float, harm: str | None) -> dict:
        """Telemetry tells that something happened, and never whether it matters."""
        chance, moved = self._chance, episode.race in ("invalidating", "preserving")
        status = {**_STATUS, "partial_write": "partial", "stale_read": "replica"}[episode.mechanism] if moved else "ok"
        if chance.random() < MISREPORTED and episode.telemetry == "degraded":
            status, age = "ok", min(age, 2)
        # Scripted to be overconfident, and only a little less so when something is wrong.
        sure = [min(max(chance.gauss(0.82 if harm else 0.9, 0.08), 0), 1) for _ in range(2)]
        return {
            "age_seconds": round(age, 1),
            "last_status": status,
            "confidence": round(sure[0], 2),
            "agreement": round(sure[1], 1),
        }

    def _change(self, resource: str, facts: dict) -> None:
        self._state.setdefault(resource, {}).update(facts)
        self.call("report_facts", "owner", resource=resource, facts=facts)

    def _wait(self, seconds: float) -> None:
        self.now += timedelta(seconds=seconds)
