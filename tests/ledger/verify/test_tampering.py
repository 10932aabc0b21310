"""A real Postgres log, damaged as its owner could. Events 0 to 5 set it up, and 6 to 25 are decisions."""

from dataclasses import replace

import pytest

from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.verify.signatures import INLINE_ENTRIES
from counterfoil.ledger.verify.sources import Source, StoreSource
from counterfoil.projections.state.live import LATEST_RULES
from tests.support import forgery
from tests.support.forgery import Key, resign
from tests.support.harness import ORIGIN, Log

DENIED = 8
ALLOW = {"decision": "ALLOW", "code": "allowed", "reason": "Action within task scope and not expired"}


@pytest.fixture
def victim(postgres):
    postgres.populate(20)
    postgres.close()
    forgery.unprotect(postgres)
    assert postgres.events()[DENIED]["data"]["decision"] == "DENY"
    return postgres


class InMemory(Source):
    def __init__(self, entries, note):
        self._entries, self._note = entries, note

    def checkpoint(self):
        return Checkpoint.parse(self._note)

    def entries(self, start=0):
        return iter(self._entries[start:])


def finding(log, **options):
    verdict = log.verify(**options)
    return verdict.status, verdict.first_bad_seq


def rewrite(log, /, key, seq=DENIED, kept=DENIED, **changes):
    events = log.events()
    events[seq] |= {**changes, "data": {**events[seq]["data"], **changes.get("data", {})}}
    entries = resign(log.entries()[:kept], events[kept:], key)
    forgery.install(log, entries, key.checkpoint(entries))


def test_an_untouched_log_is_intact(victim):
    verdict = victim.verify(deep=True, held=[victim.checkpoint()])
    assert (verdict.status, verdict.size, verdict.first_bad_seq, verdict.warnings) == ("intact", 26, None, [])


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize(
    ("statements", "seq", "words"),
    [
        (["UPDATE entries SET entry = set_byte(entry, 200, get_byte(entry, 200) # 1) WHERE seq = 9"], 9, ""),
        (
            ["UPDATE entries SET entry = overlay(entry placing 'AAAAAAAA' from 20) WHERE seq = 9"],
            9,
            "sig",
        ),
        (["DELETE FROM entries WHERE seq = 9"], 9, "missing"),
        (["DELETE FROM entries WHERE seq = 0"], 0, "missing"),
        (["DELETE FROM entries WHERE seq >= 20"], 20, "missing"),
        (["TRUNCATE entries"], 0, "missing"),
        (["INSERT INTO entries SELECT 26, entry FROM entries WHERE seq = 6"], 26, "after the checkpoint"),
        (
            [
                "UPDATE entries SET seq = seq + 100 WHERE seq >= 9",
                "UPDATE entries SET seq = seq - 99 WHERE seq >= 100",
                "INSERT INTO entries SELECT 9, entry FROM entries WHERE seq = 6",
            ],
            9,
            "out of order",
        ),
        (
            ["UPDATE entries a SET entry = b.entry FROM entries b WHERE a.seq IN (9, 12) AND b.seq = 21 - a.seq"],
            9,
            "out of order",
        ),
        (["UPDATE head SET checkpoint = 'junk'"], None, "signature lines"),
        (["UPDATE head SET size = 20"], None, "own checkpoint"),
        (["DELETE FROM head"], None, "head"),
        (["UPDATE tree_hashes SET hashes = sha256(hashes) WHERE start = 9"], None, "rebuild"),
    ],
    ids=[
        *("flip", "flip signature", "delete", "delete first", "truncate", "empty", "append", "insert", "swap"),
        *("checkpoint", "head size", "no head", "tree hash"),
    ],
)
def test_damage_in_sql_is_found_and_named(victim, statements, seq, words, deep):
    for statement in statements:
        victim.sql(statement)
    verdict = victim.verify(deep=deep)
    assert (verdict.status, verdict.first_bad_seq) == ("tampered", seq)
    assert words in verdict.problem


def test_a_flip_of_any_byte_names_that_entry(embedded):
    embedded.call("rotate_signing_key")
    embedded.ask(context={"a": 1})
    entries, note, key = embedded.entries(), embedded.checkpoint().note, VerifierKey.parse(embedded.vkey)
    for seq, entry in enumerate(entries):
        for offset in range(len(entry)):
            flipped = entry[:offset] + bytes([entry[offset] ^ (1 << offset % 8)]) + entry[offset + 1 :]
            verdict = verify_log(InMemory([*entries[:seq], flipped, *entries[seq + 1 :]], note), [key])
            assert (verdict.status, verdict.first_bad_seq) == ("tampered", seq), flipped


def test_a_restored_older_copy_is_found_by_a_held_checkpoint(victim, cluster):
    backup = cluster.new_database(copy_of=victim.settings.database_url)
    victim.call("revoke_agent", agent_id="bot", reason="rogue")
    with Log(replace(victim.settings, database_url=backup), victim.made) as restored:
        assert finding(restored) == ("intact", None)
        assert finding(restored, held=[victim.checkpoint()]) == ("tampered", 26)
        assert restored.cli("verify", "--json", expect=1).json["first_bad_seq"] == 26  # the home holds one
        with pytest.raises(Tampered, match="restored"):
            restored.ask()
        assert len(restored.entries()) == 26


def test_a_tail_signed_by_another_key_is_named(victim):
    rewrite(victim, Key(ORIGIN), data=ALLOW)
    assert finding(victim) == ("tampered", DENIED)


def test_a_tail_that_only_claims_the_real_key_is_named(victim):
    impostor = Key(ORIGIN)
    impostor.id = Key.stolen_from(victim).id
    rewrite(victim, impostor, data=ALLOW)
    assert finding(victim) == ("tampered", DENIED)


def test_a_forged_key_change_is_named(victim):
    impostor, heir = Key(ORIGIN), Key(ORIGIN)
    impostor.id = Key.stolen_from(victim).id
    change = {**victim.events()[-1], "type": "log.key_rotated", "data": {"verifier_key": heir.vkey}}
    entries = resign(victim.entries(), [change], impostor)
    forgery.install(victim, entries, heir.checkpoint(entries))
    assert finding(victim) == ("tampered", 26)


def test_a_whole_log_under_another_key_is_never_intact_to_one_who_pins(victim):
    held = victim.checkpoint()
    rewrite(victim, Key(ORIGIN), kept=0, data=ALLOW)
    assert finding(victim) == ("unverifiable", None)
    assert finding(victim, held=[held]) == ("tampered", None)
    unpinned = verify_log(StoreSource(victim.service.store))
    assert not unpinned.pinned
    assert "No key was pinned" in unpinned.warnings[0]
    with pytest.raises(Tampered):
        victim.ask()


def test_a_rewrite_by_the_real_key_is_found_by_a_held_checkpoint(victim):
    held = victim.checkpoint()
    rewrite(victim, Key.stolen_from(victim), data={"action": "repo.other"})
    assert finding(victim, deep=True) == ("intact", None)
    verdict = victim.verify(held=[held])
    assert verdict.status == "tampered"
    assert "rewritten" in verdict.problem


@pytest.mark.parametrize(
    ("seq", "changes", "words"),
    [
        (DENIED, {"data": ALLOW}, "rules give DENY"),
        (7, {"data": {"decision": "DENY", "code": "task_expired", "reason": "Task has expired"}}, "rules give ALLOW"),
        (DENIED, {"data": {"code": "task_expired", "reason": "Task has expired"}}, "rules give DENY"),
        (7, {"data": {"via": "000000000000"}}, "no right"),
        (7, {"actor": "enforcer:someone"}, "no right"),
        (7, {"data": {"rules": "one"}}, "not a valid"),
    ],
)
def test_a_well_signed_event_against_the_rules_is_found_by_deep(victim, seq, changes, words):
    rewrite(victim, Key.stolen_from(victim), seq, seq, **changes)
    assert finding(victim) == ("intact", None)
    verdict = victim.verify(deep=True)
    assert (verdict.status, verdict.first_bad_seq) == ("tampered", seq)
    assert words in verdict.problem


@pytest.mark.parametrize(
    "changes",
    [
        {"time": "2001-01-01T00:00:00.000000Z"},
        {"time": "2999-02-30T00:00:00.000000Z"},
        {"log": "other"},
        {"type": "log.created"},
    ],
)
def test_a_well_signed_event_against_the_chain_is_named(victim, changes):
    rewrite(victim, Key.stolen_from(victim), **changes)
    assert finding(victim) == ("tampered", DENIED)


def test_a_well_signed_event_with_two_meanings_is_found_by_deep(victim):
    key, entries = Key.stolen_from(victim), victim.entries()[: DENIED + 1]
    entries[-1] = key.entry(entries[-1][9:-98].replace(b'"decision":"DENY"', b'"decision":"ALLOW","decision":"DENY"'))
    forgery.install(victim, entries, key.checkpoint(entries))
    assert "canonical" in victim.verify(deep=True).problem


def test_an_edited_private_part_is_found_and_a_deleted_one_is_not_tampering(victim):
    victim.sql("DELETE FROM private_parts WHERE seq = 7")
    assert finding(victim, deep=True) == ("intact", None)
    assert "no erasure accounts for" in victim.verify(deep=True).warnings[-1]
    victim.sql("UPDATE private_parts SET part = '{}' WHERE seq = 9")
    assert finding(victim, deep=True) == ("tampered", 9)
    with pytest.raises(Tampered):
        victim.call("private", seq=9)


@pytest.mark.parametrize(
    ("change", "shallow"),
    [
        ({"type": "agent.suspended"}, "intact"),
        ({"v": 2}, "unverifiable"),
        ({"data": {"rules": LATEST_RULES + 1}}, "intact"),
    ],
)
def test_what_a_later_version_wrote_is_never_called_tampered(victim, change, shallow):
    forgery.append_signed(victim, {**change, "data": {**victim.events()[-1]["data"], **change.get("data", {})}})
    assert finding(victim) == (shallow, None)
    assert finding(victim, deep=True) == ("unverifiable", None)


def test_a_held_checkpoint_that_proves_nothing_is_not_passed_over(victim):
    stranger = Checkpoint.parse(Key(ORIGIN).checkpoint(victim.entries()))
    assert finding(victim, held=[stranger]) == ("unverifiable", None)


def test_rotation_verifies_from_any_key_in_the_history(log):
    log.populate(2)
    held, keys = log.checkpoint(), [log.vkey]
    for _ in range(2):
        keys.append(log.call("rotate_signing_key")["verifier_key"])
        log.ask()
    for key in keys:
        verdict = verify_log(StoreSource(log.service.store), [VerifierKey.parse(key)], [held], deep=True)
        assert (verdict.status, verdict.keys) == ("intact", keys)


def test_a_retired_key_cannot_extend_the_log(victim):
    victim.call("rotate_signing_key")
    forgery.append_signed(victim, {"type": "answer.undelivered", "data": {"seqs": []}})
    assert finding(victim) == ("tampered", 27)


def test_signatures_checked_in_other_processes_name_the_first_bad_one(embedded):
    embedded.populate(1)
    key, size = Key.stolen_from(embedded), INLINE_ENTRIES + 1_500
    entries = resign(embedded.entries(), [embedded.events()[-1]] * size, key)
    assert verify_log(InMemory(entries, key.checkpoint(entries)), deep=True).status == "intact"
    for seq in (size - 700, size - 5):
        entries[seq] = entries[seq][:-90] + entries[0][-90:]
    assert verify_log(InMemory(entries, key.checkpoint(entries)), deep=True).first_bad_seq == size - 700


@pytest.mark.parametrize(
    ("seq", "data"),
    [(1, {"role": "notary"}), (5, {"not_before": "2030"}), (5, {"scope": {"repo": "a/b", "tags": []}})],
)
def test_a_later_versions_roles_and_restrictions_are_neither_tampering_nor_passed_over(victim, seq, data):
    rewrite(victim, Key.stolen_from(victim), seq, seq, data=data)
    assert "Upgrade" in (verdict := victim.verify(deep=True)).problem
    assert verdict.status == "unverifiable"


def test_a_later_versions_inert_event_stops_nothing(victim):
    forgery.append_signed(victim, {"type": "weather.noted", "actor": "system", "data": {"inert": True}})
    assert victim.ask()["decision"] == "ALLOW"
    assert finding(victim, deep=True) == ("intact", None)
