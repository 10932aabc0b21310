"""The verifier's short cut gives the verdict that checking each entry in turn does."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Unavailable
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.verify import verifier
from counterfoil.ledger.verify.pool import Pool
from counterfoil.ledger.verify.stretch import STRETCH_ENTRIES, survey
from tests.ledger.verify.test_tampering import InMemory
from tests.support.forgery import Key, resign
from tests.support.harness import Log

START, END = STRETCH_ENTRIES, 2 * STRETCH_ENTRIES

# What the key's holder could do to one event's bytes, before chaining and signing on from it.
EDITS = {
    "seq": (b'"seq":', b'"seq":1'),
    "prev": (b'"prev":"', b'"prev":"0'),
    "log": (b'"log":"', b'"log":"x'),
    "key": (b'"key":"', b'"key":"x'),
    "version": (b'"v":1', b'"v":2'),
    "earlier": (b'"time":"2', b'"time":"1'),
    "no such time": (b'Z","type"', b'Z0","type"'),
    "created": (b"log.read", b"log.created"),
    "rotated": (b"log.read", b"log.key_rotated"),
    "data": (b'{"n":1}', b"[1]"),
    "long": (b'"n":1', b'"n":"%s"' % (b"x" * 66_000)),
    "twice": (b'"n":1', b'"n":1,"n":1'),
    "order": (b'"n":1', b'"n":1,"a":1'),
    "order by UTF-16": (b'"n":1', '"\uff61":1,"\U0001f600":1'.encode()),
    "fraction": (b'"n":1', b'"n":1.0'),
    "unsafe integer": (b'"n":1', b'"n":[-9007199254740993]'),
    "minus zero": (b'"n":1', b'"n":-0'),
    "escape": (b'"n":1', b'"n":"\\u0041"'),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with Log.create(Settings(tmp_path_factory.mktemp("home"))) as log:
        key, event = Key.stolen_from(log), {**log.events()[-1], "type": "log.read", "data": {"n": 1}}
        return key, resign(log.entries(), [event] * (END - 2), key)


def verdicts(monkeypatch, key, entries, **options):
    source = InMemory(entries, key.checkpoint(entries))
    quick = verify_log(source, **options)
    monkeypatch.setattr(verifier, "survey", lambda *job: None)
    return quick, verify_log(source, **options)


@pytest.mark.parametrize("name", EDITS)
def test_no_stretch_with_a_fault_is_vouched_for(sound, name):
    key, entries = sound
    vkey, page = VerifierKey.parse(key.vkey), entries[START:END]
    assert survey(START, page, vkey, False, True)
    # The last, so that no later entry gives it away.
    page[-1] = key.entry(page[-1][9:-98].replace(*EDITS[name]))
    assert survey(START, page, vkey, False, True) is None


@pytest.mark.parametrize("name", ["prev", "earlier", "seq"])
def test_a_stretch_must_follow_from_the_one_before(sound, monkeypatch, name):
    key, entries = sound
    edited = key.entry(entries[START][9:-98].replace(*EDITS[name]))
    entries = resign([*entries[:START], edited], [json.loads(one)["event"] for one in entries[START + 1 :]], key)
    quick, slow = verdicts(monkeypatch, key, entries)
    assert quick == slow
    assert (quick.status, quick.first_bad_seq) == ("tampered", START)


@pytest.mark.parametrize("size", [START, START + 1, END - 1, END])
def test_a_held_checkpoint_is_compared_wherever_it_falls(sound, monkeypatch, size):
    key, entries = sound
    true, false = (Checkpoint.parse(key.checkpoint(part)) for part in (entries[:size], entries[:size][::-1]))
    source = InMemory(entries, key.checkpoint(entries))
    assert [verify_log(source, held=[one]).status for one in (true, false)] == ["intact", "tampered"]


def test_a_rotation_is_followed_by_stretches_that_were_sent_ahead(sound):
    (key, entries), new = sound, Key(sound[0].origin)
    event = json.loads(entries[-1])["event"]
    rotation = {**event, "type": "log.key_rotated", "data": {"verifier_key": new.vkey}}
    rotated = resign(entries[: END - 1], [rotation], key)
    for signer, expected in ((new, ("intact", None)), (key, ("tampered", END))):
        entries = resign(rotated, [event] * STRETCH_ENTRIES, signer)
        verdict = verify_log(InMemory(entries, new.checkpoint(entries)))
        assert (verdict.status, verdict.first_bad_seq) == expected


def test_a_worker_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with closing(Pool()) as pool:
        pool.size = 2
        assert pool.submit(len, b"x")() == 1


def test_workers_answer_in_any_order_and_a_death_is_no_verdict():
    pool = Pool()
    pool.size = 2
    try:
        results = [pool.submit(len, b"x" * size) for size in range(0, 1_000_000, 200_000)]
        assert [result() for result in results[::-1]] == [800_000, 600_000, 400_000, 200_000, 0]
        with pytest.raises(Unavailable, match="died"):
            pool.submit(os._exit, 1)()
    finally:
        pool.close()


_ORPHANING = """
import os, sys, time
from counterfoil.ledger.verify.pool import Pool, forked_ahead
os.sched_getaffinity = lambda pid: {0, 1}
with forked_ahead(int(sys.argv[1])):
    pool = Pool(most=1)
    print(pool.submit(os.getpid)(), flush=True)
    pool.submit(time.sleep, 600)
    os._exit(0)
"""


@pytest.mark.parametrize("forks", [0, 2])
def test_a_worker_ends_with_its_parent_in_the_middle_of_a_job(forks):
    """Each holds the parent's standard error, so this returns only once all have ended."""
    done = subprocess.run([sys.executable, "-c", _ORPHANING, str(forks)], capture_output=True, timeout=60, check=True)
    assert int(done.stdout)
