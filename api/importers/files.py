"""Reading one file into an intake."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from counterfoil.api.importers.detection import format_of
from counterfoil.api.importers.pipeline import Intake, decisions_in
from counterfoil.api.importers.reading import Found, Text
from counterfoil.api.importers.records import Options
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import open_input

PROGRESS_RECORDS = 1_024

Shown = Callable[[int, int], None]  # is told the bytes read, and the file's size


class Formats(NamedTuple):
    used: str
    detected: str  # which differs only if one was asked for


class BrokenOff(InvalidInput):
    """The file could be read only so far. What came before has been sent."""


def read_file(path: Path, intake: Intake, options: Options, shown: Shown) -> Formats:
    with open_input(path) as file:
        size = path.stat().st_size if file.seekable() else 0

        def with_progress(found: Found) -> Found:
            for count, one in enumerate(found):
                if size and count % PROGRESS_RECORDS == 0:
                    shown(file.tell(), size)
                yield one

        try:
            text = Text(file)
            kind = format_of(text, options)
            if text.head.strip():
                intake.take(kind, with_progress(decisions_in(text, kind, options, whole=True)), str(path))
        except (EOFError, zlib.error, gzip.BadGzipFile, InvalidInput) as error:
            intake.flush()
            cause = str(error) if isinstance(error, InvalidInput) else "Its gzip is damaged or cut short."
            raise BrokenOff(cause) from None
    intake.flush()
    return Formats(kind, format_of(text, options._replace(format=None)) if options.format else kind)
