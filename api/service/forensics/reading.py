"""Reading the log and live state. Reading in bulk, or reading a private part, is itself recorded."""

import heapq
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from counterfoil.api.service import requests
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service, attributed, private_part
from counterfoil.ledger.errors import CounterfoilError, NotFound
from counterfoil.ledger.format.entry import Draft, parse_entry
from counterfoil.ledger.format.notes import encode_base64
from counterfoil.ledger.format.tiles import Tile
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.oversight import LogRead
from counterfoil.projections.roles import EVERYONE, READERS
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json, agent_view, key_view, task_view

# A verifier fetches thousands of entry bundles, so one event stands for all that a key fetches in this time.
BUNDLE_READING_SECONDS = 600

log = logging.getLogger(__name__)


def record_reading(service: Service, caller: Caller, what: str, asked: Any = None, **facts: Any) -> None:
    """Nothing is read through a server unrecorded.

    Someone with the store itself could read it anyway, so they are not stopped when the event cannot be
    written: the log may be a copy without its key, or damaged evidence. A mirror cannot write to
    the log, so it records readings in its own output.
    """
    if service.home.is_mirror:
        if not caller.local_name:
            actor = service.read(caller, READERS, lambda batch: caller.identify(batch.state, READERS))
            log.info("Read by %s%s: %s", actor.name, f" with key {actor.via}" if actor.via else "", what)
        return
    draft = Draft(LogRead.TYPE, {"what": what, **facts}, private_part(request=asked))

    def command(batch: Batch[State]) -> None:
        actor = caller.identify(batch.state, READERS)
        batch.append(actor.name, attributed(actor, draft))

    try:
        if caller.local_name:
            service.signer()
        service.sequencer.call(command)
    except CounterfoilError as error:
        if not caller.local_name:
            raise
        log.warning("This reading is not recorded in the log. %s", error)


def announce_export(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    record_reading(service, caller, "export")
    service.bundle_readers[caller.key_id] = time.monotonic()
    return {}


def checkpoint(service: Service) -> str:
    """As stored, even if damaged: judging it is the reader's job."""
    return service.store.head().note.decode(errors="replace")


def hash_tile(service: Service, tile: Tile) -> bytes:
    return service.tree().hash_tile(tile)


def entry_bundle(service: Service, caller: Caller, tile: Tile) -> tuple[bytes, bool]:
    record_reading_of_entries(service, caller)
    return service.tree().entry_bundle(tile)


def record_reading_of_entries(service: Service, caller: Caller) -> None:
    reader = caller.guest or caller.key_id
    last = service.bundle_readers.get(reader)
    if last is not None and time.monotonic() - last < BUNDLE_READING_SECONDS:
        service.permit(caller, READERS)
    else:
        record_reading(service, caller, "entries")
        service.bundle_readers[reader] = time.monotonic()


def proof(service: Service, caller: Caller, request: requests.OneEvent) -> str:
    service.permit(caller, EVERYONE)
    return str(service.tree().proven_entry(request.seq)[1])


def consistency(service: Service, caller: Caller, request: requests.Consistency) -> Json:
    service.permit(caller, EVERYONE)
    tree = service.tree()
    hashes = [encode_base64(value) for value in tree.consistency(request.old_size)[1]]
    return {"old_size": request.old_size, "proof": hashes, "checkpoint": tree.checkpoint.note}


def event(service: Service, caller: Caller, request: requests.OneEvent) -> Json:
    if not caller.local_name:
        record_reading_of_entries(service, caller)
    entry, inclusion = service.tree().proven_entry(request.seq)
    parse_entry(entry, request.seq)
    return {
        "seq": request.seq,
        "event": msgspec.json.decode(entry)["event"],
        "entry": entry.decode(),
        "proof": str(inclusion),
    }


def private(service: Service, caller: Caller, request: requests.OneEvent) -> Json:
    service.permit(caller, READERS)
    seq = request.seq
    parsed = parse_entry(service.tree().proven_entry(seq)[0], seq)
    if parsed.private is None:
        raise NotFound(f"Event {seq} has no private part.")
    if service.home.is_mirror:
        raise NotFound("A mirror has no private parts. Ask the log's own server.")
    record_reading(service, caller, "private", seq=seq)
    part = next(service.store.private_parts(seq, seq + 1), None)
    if part is None:
        return {"seq": seq, "erased": True}
    part.check(parsed)
    return {
        "seq": seq,
        "erased": False,
        "private": msgspec.json.decode(part.part),
        "text": part.part.decode(),
        "salt": part.salt.hex(),
    }


def list_agents(service: Service, caller: Caller, request: requests.Listing) -> Json:
    def look(batch: Batch[State]) -> Json:
        return _page("agents", batch.state.agents, request, lambda name: agent_view(batch.state.agents[name]))

    return service.read(caller, READERS, look)


def list_keys(service: Service, caller: Caller, request: requests.Listing) -> Json:
    def look(batch: Batch[State]) -> Json:
        return _page("api_keys", batch.state.keys, request, lambda name: key_view(batch.state.keys[name]))

    return service.read(caller, READERS, look)


def list_tasks(service: Service, caller: Caller, request: requests.ListTasks) -> Json:
    def look(batch: Batch[State]) -> Json:
        tasks = batch.state.tasks
        names = tasks if request.agent_id is None else batch.state.tasks.of_agent(request.agent_id)
        active = (name for name in names if batch.time <= tasks[name].grant.expires_at)
        return _page("tasks", active, request, lambda name: task_view(tasks[name], batch.time))

    return service.read(caller, READERS, look)


def show_task(service: Service, caller: Caller, request: requests.OneTask) -> Json:
    def look(batch: Batch[State]) -> Json:
        if task := batch.state.tasks.get(request.task_id):
            return task_view(task, batch.time)
        if ended := batch.state.tasks.ending(request.task_id):
            return {
                "task_id": request.task_id,
                "agent_id": ended.agent_id,
                "status": ended.status,
                "ended_seq": ended.seq,
            }
        raise NotFound(f"There is no task {request.task_id}.")

    return service.read(caller, READERS, look)


def signing_keys(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    periods = service.read(caller, READERS, lambda batch: batch.chain.keys)
    return {
        "keys": [
            {"verifier_key": str(key), "named_at_seq": seq, "in_force": key == periods[-1].key} for key, seq in periods
        ]
    }


def identity(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    """With the entries that name the log's keys, by which a caller who trusts one comes to trust the next."""

    def look(batch: Batch[State]) -> tuple[str, list[int]]:
        actor = caller.identify(batch.state, EVERYONE, revoked_agent_too=True)
        return actor.name, [period.named_at for period in batch.chain.keys]

    actor, seqs = service.sequencer.call(look)
    role, _, name = actor.partition(":")
    return {"role": role, "name": name, "key_entries": [service.recorded(seq)[0].entry.decode() for seq in seqs]}


def _page(kind: str, names: Iterable[str], request: requests.Listing, view: Callable[[str], Json]) -> Json:
    first = heapq.nsmallest(request.limit + 1, (name for name in names if name > (request.after or "")))
    shown = first[: request.limit]
    return {kind: [view(name) for name in shown], "next": shown[-1] if len(first) > request.limit else None}
