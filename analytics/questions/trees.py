"""Tasks as a tree, for a page to draw."""

from collections.abc import Mapping, Sequence
from typing import Any

from counterfoil.ledger.format.canonical import Json

_SCOPE_COLUMNS = {"repo": "repo", "branch": "branch", "resources": "resources", "exclude": "exclusions"}


def as_tree(tasks: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Rows of the view ``tasks``, in order of issue. Each comes out below its parent, with ``depth`` and ``scope``."""
    places: dict[str, tuple[int, ...]] = {}
    placed = []
    for task in tasks:
        place = (*places.get(task["parent_task_id"], ()), task["issued_seq"])
        places.setdefault(task["task_id"], place)
        placed.append((place, {**with_scope(task), "depth": len(place) - 1}))
    return [task for _, task in sorted(placed, key=lambda pair: pair[0])]


def with_scope(task: Mapping[str, Any]) -> Json:
    scope = {name: task[column] for name, column in _SCOPE_COLUMNS.items() if task[column]}
    return {name: value for name, value in task.items() if name not in _SCOPE_COLUMNS.values()} | {"scope": scope}
