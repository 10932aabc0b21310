"""Policy levels, and the bubblewrap arguments that they come to."""

import os
import re
from collections.abc import Sequence
from importlib.resources import as_file, files
from pathlib import Path

from counterfoil.api.tomlfile import Mistake, Table, in_file, read_toml, table
from counterfoil.ledger.errors import InvalidInput

# Sockets can be connected to on a read-only mount, and these folders are where they are kept.
EMPTIED = ("/tmp", "/var/tmp", "/run")
_SETTINGS = re.compile(r"COUNTERFOIL_|PG[A-Z]")


class Level(Table):
    ordinary_user: bool = False  # no root, no capabilities, no gaining either, and no sight of the ledger
    read_only: bool = False  # all but the workspace
    proxy_only: bool = False
    hide: list[str] = []
    nist: list[str] = []

    @property
    def restrictions(self) -> list[str]:
        return [name for name in ("ordinary_user", "read_only", "proxy_only") if getattr(self, name)]


def read_level(name: str, path: Path | None) -> Level:
    with as_file(files("counterfoil.api.sandbox") / "levels.toml") as usual:
        built_in, written = read_toml(usual), read_toml(path) if path else {}
    if name not in (levels := built_in | written):
        raise InvalidInput(f"There is no level {name}. There are {', '.join(levels)}.")
    with in_file(path or usual):
        table(dict[str, Level], {name: levels[name]})
        level = table(Level, built_in.get(name, {}) | levels[name])
        if name in built_in and level.restrictions != table(Level, built_in[name]).restrictions:
            raise Mistake("Only `hide` and `nist` of this level can change. Give a different one its own name.", name)
        if (level.read_only or level.proxy_only or level.hide) and not level.ordinary_user:
            raise Mistake("Root could undo the rest, so it needs ordinary_user = true.", name)
    return level


def bubblewrap_arguments(level: Level, workspace: Path, hidden: Sequence[Path], needed: Sequence[Path]) -> list[str]:
    """``needed`` are folders to keep in sight, though they may lie in one that is emptied."""
    arguments = ["--die-with-parent", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    # In a user namespace root's files would still be the command's own, so root really changes user.
    arguments += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if os.getuid() == 0 else ["--unshare-user"]
    arguments += ["--unshare-net"] * level.proxy_only
    arguments += ["--ro-bind" if level.read_only else "--bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    emptied = [folder for folder in EMPTIED if level.read_only and Path(folder).is_dir()]
    for folder in emptied:
        arguments += ["--tmpfs", folder]
    for path in (*needed, workspace):
        if inside := next((folder for folder in emptied if path.is_relative_to(folder)), None):
            for parent in reversed(path.relative_to(inside).parents[:-1]):
                arguments += ["--perms", "0755", "--dir", str(inside / parent)]
        if inside or path == workspace:
            arguments += ["--bind" if path == workspace else "--ro-bind", str(path), str(path)]
    # A mount point cannot be renamed, so nothing can be put in a hidden path's place.
    for parent in sorted({parent for path in hidden for parent in path.parents[:-1]}):
        if not level.read_only or workspace in parent.parents:
            arguments += ["--bind", str(parent), str(parent)]
    for path in hidden:
        if path.is_dir():
            arguments += ["--perms", "0000", "--tmpfs", str(path), "--remount-ro", str(path)]
        else:
            arguments += ["--ro-bind", "/dev/null", str(path)]
    for folder in [*emptied, *["/dev"] * level.read_only]:
        arguments += ["--remount-ro", folder]
    return [*arguments, "--chdir", str(workspace)]


def without_settings(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _SETTINGS.match(name)}
