"""Plays the story into a new log, through the service and with real API keys. Only the clock is scripted."""

import asyncio
import heapq
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count, groupby, islice
from pathlib import Path

from counterfoil.api.demo import watch
from counterfoil.api.demo.story import WEEK, Step, story
from counterfoil.api.service.alerts.judging import judge_now
from counterfoil.api.service.alerts.operations import ListAlerts
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.catalog import OPERATIONS, perform
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.asked import asked_in
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Forbidden
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import format_time, system_clock
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import open_store
from counterfoil.ledger.verify.verifier import Progress
from counterfoil.ledger.write.creation import holds_log
from counterfoil.ledger.write.writer import Outcome

ORIGIN = "demo.example.com/synthetic"
FOLDER = Path("counterfoil-demo")
CALLS_AT_ONCE = 512
PATIENCE_SECONDS = 120
KEPT_FOR_THE_LAST_DAY = 60  # events; what the alerts leave of them is filled with calls


class Played(issuing.Created):
    auditor_key: str
    agent_key: str
    revocation_seq: int
    size: int


def empty_place(settings: Settings, home_given: bool) -> tuple[Settings, str | None]:
    """The configured home and database if both are empty; otherwise a new folder, and why."""
    occupied = None
    if home_given and settings.home.exists() and (not settings.home.is_dir() or any(settings.home.iterdir())):
        occupied = f"The home {settings.home} is not empty"
    elif settings.database_url:
        with closing(open_store(settings.database_url, Home(settings.home).embedded_store_path)) as store:
            occupied = f"There is a log in {store.label}" if holds_log(store) else None
    if occupied:
        return Settings(_new_folder()), f"{occupied}, so the demo leaves it alone."
    return Settings(
        settings.home if home_given else _new_folder(), settings.database_url, settings.key_passphrase, kms=settings.kms
    ), None


def _new_folder() -> Path:
    FOLDER.mkdir(exist_ok=True)
    for number in count(1):
        try:
            (folder := FOLDER / str(number)).mkdir(mode=0o700)
        except FileExistsError:
            continue
        break
    return folder


class _Player:
    def __init__(self) -> None:
        self.start = self._now = system_clock().replace(microsecond=0) - timedelta(seconds=WEEK)
        self.keys: dict[str, str] = {}
        self.revocation_seq = self._request_seq = 0
        self._due: deque[datetime] = deque()

    def clock(self) -> datetime:
        """The writer reads the clock once for each command, and commands run in the order sent."""
        if self._due:
            self._now = self._due.popleft()
        return self._now

    def play(self, service: Service, steps: Iterable[Step], events: int, progress: Progress) -> None:
        for is_call, run in groupby(steps, lambda step: step.operation == "authorize"):
            while group := list(islice(run, CALLS_AT_ONCE if is_call else 1)):
                self._due.extend(self.start + timedelta(seconds=step.second) for step in group)
                if is_call:
                    service.sequencer.start(self._ask(service, group)).result()
                elif group[0].operation == watch.JUDGE:
                    judge_now(service)
                else:
                    self._administer(service, group[0])
                progress("Writing", service.chain.size, events)

    def play_watched(self, service: Service, events: int, progress: Progress) -> None:
        """Ordinary calls give way to what the alerts add, so that the log is as long as was asked."""
        planned = story(events - KEPT_FOR_THE_LAST_DAY)
        extra = [step._replace(extra=True) for step in watch.watch()]
        steps = watch.judged(heapq.merge(planned, extra, key=lambda step: step.second))
        owed = 0
        for is_extra, run in groupby(steps, lambda step: step.extra or step.operation == watch.JUDGE):
            size, kept = service.chain.size, []
            for step in run:
                kept += [] if step.spare and owed else [step]
                owed -= step.spare and owed > 0
            self.play(service, kept, events, progress)
            owed += (service.chain.size - size) * is_extra
        self.play(service, [Step(WEEK - 1, "", watch.JUDGE, {})], events, progress)
        self.play(service, watch.closing_calls(events - 1 - service.chain.size), events, progress)

    async def _ask(self, service: Service, steps: list[Step]) -> None:
        outcomes: list[asyncio.Future[Outcome]] = [asyncio.Future() for _ in steps]
        for step, outcome in zip(steps, outcomes, strict=True):
            calls = partial(asked_in, parse_request(Authorize, step.fields))
            decisions.submit(service, Caller.with_key(self.keys[step.caller]), calls, outcome.set_result)
        for outcome in outcomes:
            (await outcome).unwrap()

    def _administer(self, service: Service, step: Step) -> None:
        operation, fields = OPERATIONS[step.operation], step.fields
        if step.operation == "report_denials":
            (record,) = fields["denials"]
            happened = self.start + timedelta(seconds=record.get("source_time", step.second))
            fields = {"denials": [{**record, "source_time": format_time(happened)}]}
        caller = Caller.with_key(self.keys[step.caller])
        if "alert" in fields:
            fields = _with_alert(service, step)
        if step.operation == "answer_approval":
            fields = {**fields, "seq": self._request_seq}
        try:
            answer = perform(service, caller, parse_request(operation, fields))
        except Forbidden:
            if step.refused:
                return
            raise
        if step.operation == "request_task":
            self._request_seq = answer["seq"]
        if "api_key" in answer:
            self.keys[answer.get("agent_id") or answer["name"]] = answer["api_key"]
        if step.operation == "revoke_agent":
            self.revocation_seq = answer["seq"]


def _with_alert(service: Service, step: Step) -> Json:
    alerts = perform(service, Caller.local(), ListAlerts(rule_id=step.fields["alert"][0]))["alerts"]
    seq = next(one["seq"] for one in alerts if (one["rule_id"], one["agent_id"]) == step.fields["alert"])
    ways: dict[str, Json] = {"open_case": {"alert": seq}, "add_to_case": {"alerts": [seq]}}
    named = ways.get(step.operation, {"seq": seq})
    return {name: value for name, value in step.fields.items() if name != "alert"} | named


def play(
    settings: Settings, events: int, progress: Progress = lambda stage, done, total: None, *, watched: bool = False
) -> Played:
    player = _Player()
    made = issuing.init(settings, ORIGIN, clock=player.clock)
    player.keys["admin"] = made["admin_key"]
    with Service(replace(settings, url=None), clock=player.clock, deadline_seconds=PATIENCE_SECONDS) as service:
        if watched:
            player.play_watched(service, events, progress)
        else:
            player.play(service, story(events), events, progress)
        size = service.chain.size
    auditor, agent = player.keys["compliance"], player.keys["docs-writer"]
    return {**made, "auditor_key": auditor, "agent_key": agent, "revocation_seq": player.revocation_seq, "size": size}
