"""The memory that Counterfoil's processes take."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def family_bytes(pid: int) -> int:
    """What a process and all below it have written to and hold. Pages of files are left out: they come and go."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            with suppress(OSError):  # it has ended
                status = Path(f"/proc/{process.pid}/status").read_text()
                total += 1_024 * sum(map(int, re.findall(r"(?m)^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status)))
    return total


@contextmanager
def watching_memory() -> Iterator[list[tuple[int, str]]]:
    """Of every process of Counterfoil's below this one, by the kernel's own high-water mark."""
    peak, stop = [(0, "")], threading.Event()

    def watch() -> None:
        while not stop.wait(0.5):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    words, status = child.cmdline(), Path(f"/proc/{child.pid}/status").read_text()
                    if named := next((word for word in words[1:] if word.startswith("counterfoil")), None):
                        kilobytes = int(status.partition("VmHWM:")[2].split()[0])
                        peak[0] = max(peak[0], (kilobytes * 1_024, _job(words[words.index(named) :])))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        stop.set()


def _job(words: list[str]) -> str:
    """The command, or else the module that the process runs."""
    return words[1] if words[0] == "counterfoil" else words[0].rpartition(".")[2]
