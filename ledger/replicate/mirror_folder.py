"""What a mirror keeps in ``HOME/mirror``.

progress.json     when it last reached its source's end
alarm.json        why it stopped; it does not go on while this is there
evidence-TIME/    what it was given, and what it held
bookmark          where to resume in Kafka
keys/, witness.vkey, cosigned    its key as a witness, and the last checkpoint that it cosigned
"""

import fcntl
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import msgspec

from counterfoil.ledger.errors import Conflict, Unavailable
from counterfoil.ledger.files import write_file
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.verify.sources import read_checkpoints


class MirrorProgress(msgspec.Struct, frozen=True):
    source: str
    time: str
    caught_up_at: str | None = None
    problem: str | None = None


class Alarm(msgspec.Struct):
    origin: str
    source: str
    time: str
    fault: str
    problem: str
    seq: int | None
    size: int  # of the copy, which is good
    evidence: str = ""  # the folder's name
    notified: bool = False  # whether a webhook has taken it


class MirrorFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.bookmark_path = path / "bookmark"
        self.keys_path = path / "keys"
        self.witness_key_path = path / "witness.vkey"
        self.cosigned_path = path / "cosigned"
        self._progress_path = path / "progress.json"
        self._alarm_path = path / "alarm.json"

    def claim(self) -> IO[bytes]:
        """The folder is this process's until the file that is returned is closed."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        lock = (self.path / "lock").open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise Conflict(f"A mirror is already running in {self.path.parent}. Give each its own home.") from None
        return lock

    def cosigned(self) -> list[Checkpoint]:
        path = self.cosigned_path
        return read_checkpoints(path) if path.exists() and path.stat().st_size else []

    def progress(self) -> MirrorProgress | None:
        try:
            return msgspec.json.decode(self._progress_path.read_bytes(), type=MirrorProgress)
        except (FileNotFoundError, ValueError):
            return None

    def save_progress(self, progress: MirrorProgress) -> None:
        write_file(self._progress_path, msgspec.json.encode(progress))

    def alarm(self) -> Alarm | None:
        try:
            return msgspec.json.decode(self._alarm_path.read_bytes(), type=Alarm)
        except FileNotFoundError:
            return None
        except ValueError:
            raise Unavailable(f"{self._alarm_path} is damaged. Its copy is in the latest evidence folder.") from None

    def raise_alarm(self, alarm: Alarm, evidence: Mapping[str, bytes]) -> None:
        alarm.evidence = "evidence-" + alarm.time.replace(":", "")
        folder = self.path / alarm.evidence
        folder.mkdir()
        for name, content in {**evidence, "alarm.json": _readable(alarm)}.items():
            if content:
                write_file(folder / name, content)
        self.save_alarm(alarm)

    def save_alarm(self, alarm: Alarm) -> None:
        write_file(self._alarm_path, _readable(alarm))

    def clear_alarm(self) -> None:
        self._alarm_path.unlink(missing_ok=True)


def _readable(alarm: Alarm) -> bytes:
    return msgspec.json.format(msgspec.json.encode(alarm)) + b"\n"
