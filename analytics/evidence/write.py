"""Writes a bundle, all but its signature: the process that answers questions holds no key."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from counterfoil.analytics.answers import About
from counterfoil.analytics.engines.duck import Engine
from counterfoil.analytics.evidence import manifest as names
from counterfoil.analytics.evidence.manifest import Manifest, Proof, Sample
from counterfoil.analytics.evidence.report import render_report
from counterfoil.analytics.output.tables import Table, write_csv
from counterfoil.analytics.questions import states
from counterfoil.analytics.questions.filters import DECISION_COLUMNS, Filter
from counterfoil.analytics.questions.history import doubts
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.store.tree import TreeReader

_KEY_EVENTS = "type IN ('log.created', 'log.key_rotated')"

# Beside the decisions go the events that they rest on, and the key history.
_PROVEN = f"""
SELECT seq FROM chosen
UNION SELECT seq FROM stored WHERE {_KEY_EVENTS}
    OR (starts_with(type, 'task.') AND task_id IN (FROM needed))
    OR (starts_with(type, 'agent.') AND agent_id IN (
        SELECT agent_id FROM chosen UNION SELECT actor[7:] FROM chosen WHERE starts_with(actor, 'agent:')
        UNION SELECT agent_id FROM issued WHERE task_id IN (FROM needed)))
    OR (starts_with(type, 'contract.') AND coalesce(action, detail -> 'terms' ->> 'action') IN (
        SELECT action FROM decisions WHERE seq IN (SELECT seq FROM chosen)))
    OR (type = 'answer.undelivered' AND seq IN (SELECT reported_seq FROM undelivered JOIN chosen USING (seq)))
    OR seq IN ($first, $last)
"""

_CSV_ROWS = "FROM decisions WHERE seq >= $low AND seq < $high AND seq IN (SELECT seq FROM chosen) ORDER BY seq"

# One entry on each side of the period shows that nothing in it lies outside the run.
_RANGE = """
SELECT coalesce(max(seq) FILTER (time < $since::TIMESTAMPTZ), 0) AS first,
       coalesce(min(seq) FILTER (time > $until::TIMESTAMPTZ), max(seq)) AS last
FROM stored
"""


def write_bundle(
    engine: Engine, tree: TreeReader, where: Filter, complete: bool, sample: Sample | None, path: Path
) -> About:
    if where.since and where.since > engine.point.time:
        raise InvalidInput(f"The period begins after {engine.point.time}, so the log can say nothing of it.")
    matched = _choose(engine, where, sample)
    span = (
        engine.records(_RANGE, {"since": where.since, "until": where.until})[0]
        if complete
        else {"first": -1, "last": -1}
    )
    states.need_tasks(engine, "SELECT DISTINCT task_id FROM chosen", {})
    engine.connection.execute(f"CREATE TABLE proven AS {_PROVEN}", span)
    checkpoint, point = tree.checkpoint, engine.point
    manifest = Manifest(
        format=names.FORMAT,
        origin=checkpoint.origin,
        as_of_seq=point.seq,
        as_of_time=point.time,
        filter=where,
        sample=sample,
        range=(span["first"], span["last"]) if complete else None,
        matched=matched,
        rows=engine.value("SELECT count(*) FROM chosen"),
        files={},
    )
    with (
        tempfile.TemporaryDirectory() as name,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle,
    ):
        folder = Path(name)
        (folder / names.CHECKPOINT).write_bytes(checkpoint.note.encode())
        # The whole key history, even past the answer's last event, since the checkpoint may be later.
        keys = [tree.proven_entry(period.named_at)[0] + b"\n" for period in engine.contents.chain.keys]
        (folder / names.KEYS).write_bytes(b"".join(keys))
        with (folder / names.ENTRIES).open("wb") as entries, (folder / names.PROOFS).open("wb") as proofs:
            for seq, entry, proven in _entries(engine, span):
                entries.write(entry + b"\n")
                if proven:
                    proofs.write(msgspec.json.encode(Proof(seq, tree.prove(seq, entry).hashes)) + b"\n")
        with (folder / names.CSV).open("wb") as file:
            write_csv(Table([(name, "") for name in DECISION_COLUMNS], engine.in_stretches(_CSV_ROWS, {})), file)
        (folder / names.REPORT).write_bytes(render_report(engine, manifest).encode())
        for member in names.FILES:
            with (folder / member).open("rb") as written:
                manifest.files[member] = hashlib.file_digest(written, "sha256").hexdigest()
            bundle.write(folder / member, member)
        bundle.writestr(names.MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    about: About = {"kind": "complete" if complete else "selection", "filter": where.given(), "matched": matched}
    about["notes"] = doubts(engine, where)
    if manifest.range:
        about["notes"].append(
            "To be complete, it discloses every event from {} to {}, whoever's it is.".format(*manifest.range)
        )
    return {**about, "rows": manifest.rows, "verifier_key": str(engine.contents.chain.key)}


def _choose(engine: Engine, where: Filter, sample: Sample | None) -> int:
    condition, parameters = where.sql()
    matched = int(engine.value(f"SELECT count(*) FROM decisions WHERE {condition}", parameters))
    columns = "seq, time, agent_id, task_id, actor, decision, reason"
    sql = f"CREATE TABLE chosen AS SELECT {columns} FROM decisions WHERE {condition}"
    if sample:
        sql += f" ORDER BY sha256($seed || chr(10) || seq) LIMIT {sample.size:d}"
        parameters["seed"] = sample.seed
    engine.connection.execute(sql, parameters)
    return matched


def _entries(engine: Engine, span: Json) -> Iterator[tuple[int, bytes, bool]]:
    sql = (
        "SELECT seq, entry, seq IN (FROM proven) AS has_proof FROM stored "
        "WHERE seq >= $low AND seq < $high AND (has_proof OR seq BETWEEN $first AND $last) ORDER BY seq"
    )
    return ((seq, entry.encode(), proven) for seq, entry, proven in engine.in_stretches(sql, span))
