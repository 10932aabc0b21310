"""Which files hold a log of a given size, and what they are called."""

from collections.abc import Iterator
from pathlib import Path

from counterfoil.ledger.format.ranges import SMALLEST_SEGMENT, segment_end

SEGMENT, STAND_IN = SUFFIXES = ".parquet", ".recent"
START = "[0-9]" * 16  # as a glob


def spans(start: int, size: int) -> Iterator[range]:
    """Every whole segment, then stand-ins for the next: at most four, each at most half as long as the one before."""
    while segment_end(start) <= size:
        yield range(start, segment_end(start))
        start = segment_end(start)
    while size - start >= SMALLEST_SEGMENT and start % (length := 1 << (size - start).bit_length() - 1) == 0:
        yield range(start, start + length)
        start += length


def name_of(span: range) -> str:
    return f"{span.start:016d}" + (SEGMENT if span.stop == segment_end(span.start) else f".{len(span)}{STAND_IN}")


def name_beside(path: Path) -> str:
    """Of the file that this seal or note is about."""
    return path.stem + (STAND_IN if "." in path.stem else SEGMENT)


def start_of(path: Path) -> int:
    return int(path.name[:16])
