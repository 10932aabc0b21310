"""What a database's owner can do to a log. Built from docs/reference/format.md, with none of the ledger's own code."""

import base64
import hashlib
import json

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def b64(data):
    return base64.b64encode(data).decode()


def sha(data):
    return hashlib.sha256(data).digest()


def root(entries):
    if len(entries) < 2:
        return sha(b"\0" + entries[0]) if entries else sha(b"")
    split = 1
    while split * 2 < len(entries):
        split *= 2
    return sha(b"\1" + root(entries[:split]) + root(entries[split:]))


class Key:
    def __init__(self, origin, seed=None):
        self.origin = origin
        self.private = Ed25519PrivateKey.from_private_bytes(seed) if seed else Ed25519PrivateKey.generate()
        typed = b"\1" + self.private.public_key().public_bytes_raw()
        self.id = sha(origin.encode() + b"\n" + typed)[:4].hex()
        self.vkey = f"{origin}+{self.id}+{b64(typed)}"

    @classmethod
    def stolen_from(cls, log, vkey=None):
        origin, key_id, _ = (vkey or log.vkey).split("+", 2)
        record = json.loads((log.settings.home / "keys" / f"{key_id}.key").read_text())
        return cls(origin, base64.b64decode(record["seed"]))

    def entry(self, body, version=1):
        signature = self.private.sign(b"counterfoil/event/v%d\n" % version + body)
        return b'{"event":' + body + b',"sig":"' + b64(signature).encode() + b'"}'

    def checkpoint(self, entries):
        return self.note(f"{self.origin}\n{len(entries)}\n{b64(root(entries))}\n")

    def note(self, text):
        return f"{text}\n\N{EM DASH} {self.origin} {b64(bytes.fromhex(self.id) + self.private.sign(text.encode()))}\n"


class Cosigner:
    """Somebody else's witness, from C2SP tlog-cosignature."""

    def __init__(self, name):
        self.name, self.private = name, Ed25519PrivateKey.generate()
        typed = b"\4" + self.private.public_key().public_bytes_raw()
        self.id = sha(name.encode() + b"\n" + typed)[:4]
        self.vkey = f"{name}+{self.id.hex()}+{b64(typed)}"

    def line(self, text, seconds=1_790_000_000):
        signature = self.private.sign(f"cosignature/v1\ntime {seconds}\n{text}".encode())
        return f"\N{EM DASH} {self.name} {b64(self.id + seconds.to_bytes(8, 'big') + signature)}\n"

    def cosigned(self, note):
        return note + self.line(note.partition("\n\n")[0] + "\n")


def resign(kept, events, key):
    """``kept`` entries, followed by ``events`` renumbered, chained and signed by ``key``."""
    entries = list(kept)
    for event in events:
        prev = sha(entries[-1][9:-98]).hex() if entries else "0" * 64
        event = {**event, "seq": len(entries), "prev": prev, "key": key.id}
        if event["type"] == "log.created" and not entries:
            event["data"] = {"verifier_key": key.vkey}
        entries.append(key.entry(rfc8785.dumps(event), event["v"]))
    return entries


def unprotect(log):
    if log.settings.database_url:
        log.sql("ALTER TABLE entries DISABLE TRIGGER ALL")
    else:
        for trigger in ("no_update", "no_delete", "no_replace"):
            log.sql(f"DROP TRIGGER IF EXISTS {trigger}")


def install(log, entries, checkpoint):
    """Replace the whole store, tree hashes too, so that it agrees with itself."""
    assert len(entries) < 256
    unprotect(log)
    log.sql("DELETE FROM entries")
    log.sql("DELETE FROM tree_hashes")
    rows = [value for seq, entry in enumerate(entries) for value in (seq, entry)]
    log.sql("INSERT INTO entries VALUES " + ", ".join(["(?, ?)"] * len(entries)), rows)
    log.sql("INSERT INTO tree_hashes VALUES (0, 0, ?)", [b"".join(sha(b"\0" + entry) for entry in entries)])
    log.sql("UPDATE head SET size = ?, root = ?, checkpoint = ?", [len(entries), root(entries), checkpoint.encode()])


def append_signed(log, *changes):
    """Add well-signed events, each a copy of the last one with some members changed."""
    key, last = Key.stolen_from(log), log.events()[-1]
    last.pop("private", None)
    entries = resign(log.entries(), [{**last, **change} for change in changes], key)
    install(log, entries, key.checkpoint(entries))
