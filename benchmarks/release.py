"""The latest release, installed from this repository's history."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.load import ORIGIN, Server, clean_environment, populate, started, write_script
from counterfoil.api.settings import Settings
from infra.tools import cache_folder, free_port

RELEASE = "0ba12ef"


@contextmanager
def released_server(settings: Settings) -> Iterator[tuple[Server, Path]]:
    """On a new log of its own making, with a wrk script."""
    python, port, folder = released_python(), free_port(), settings.home.parent
    where = ["--home", str(settings.home), "--database-url", str(settings.database_url)]
    own = {"env": clean_environment(), "cwd": folder}
    subprocess.check_output([python, "-m", "counterfoil", "init", "--origin", ORIGIN, *where], **own)
    script = write_script(folder / f"{RELEASE}.lua", populate(settings))
    with started([python, "-m", "counterfoil", "serve", *where, "--port", str(port)], port, "/readyz", **own) as server:
        yield server, script


def released_python() -> str:
    source = cache_folder() / f"release-{RELEASE}"
    if not (source / ".venv/.installed").exists():
        source.mkdir(parents=True, exist_ok=True)
        files = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x"], input=files, cwd=source, check=True)
        subprocess.run(["make", ".venv/.installed", f"PYTHON={sys.executable}"], cwd=source, check=True)
    return str(source / ".venv/bin/python")
