"""Cerbos as a peer: the same six checks, with its decision log going to a file.

It keeps no data but its policies, so each agent has a policy of its own, which holds its task.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2

from benchmarks.load import Calls, grant, started, write_script
from infra.tools import free_port, install_cerbos

ROUTE = "/api/check/resources"
LOG_SECONDS = 5
# The action is matched by the rule itself, and the scope takes the last two.
CHECKS = (
    "C.agent_is_active",
    "R.attr.task_id in C.tasks",
    "C.tasks[R.attr.task_id].active",
    "now() <= timestamp(C.tasks[R.attr.task_id].expires_at)",
    "R.id.startsWith(C.tasks[R.attr.task_id].prefix)",
    "!R.id.substring(size(C.tasks[R.attr.task_id].prefix)).contains('/')",
)


@contextmanager
def cerbos(folder: Path, calls: Calls) -> Iterator[tuple[str, Path]]:
    """Its URL and a wrk script. It checks no key, signs nothing, gives no reason, and does not wait for the disk."""
    policies, log, port = folder / "cerbos-policies", folder / "cerbos-decisions.log", free_port()
    policies.mkdir()
    for number, (_, call) in enumerate(calls):
        (policies / f"{number}.json").write_text(json.dumps(_policy(grant(number), call["task_id"])))
    (config := folder / "cerbos.yaml").write_text(json.dumps(_config(port, policies, log)))
    command = [install_cerbos(), "server", "--config", str(config), "--log-level", "error"]
    # It complains of each request that wrk abandons as it ends.
    with (
        (folder / "cerbos.log").open("w") as output,
        started(command, port, "/_cerbos/health", stderr=output) as server,
    ):
        allowed = next(call for _, call in calls if call["action"] == "repo.read")
        expected = [(call, call["action"] == "repo.read") for _, call in calls] + _variations(allowed, calls[0][1])
        for call, is_allowed in expected:
            answer = httpx2.post(server.url + ROUTE, json=_request(call), trust_env=False).json()
            if answer["results"][0]["actions"] != {call["action"]: "EFFECT_ALLOW" if is_allowed else "EFFECT_DENY"}:
                raise RuntimeError(f"Cerbos decides {call} otherwise than we do: {answer}")
        _await_log(log, len(expected))
        yield server.url, write_script(folder / "cerbos.lua", [(key, _request(call)) for key, call in calls], ROUTE)


def _config(port: int, policies: Path, log: Path) -> dict:
    listening = {"httpListenAddr": f"127.0.0.1:{port}", "grpcListenAddr": f"127.0.0.1:{free_port()}"}
    logged = {"accessLogsEnabled": False, "decisionLogsEnabled": True}
    return {
        "server": {**listening, "metricsEnabled": False, "apiExplorerEnabled": False},
        "storage": {"driver": "disk", "disk": {"directory": str(policies), "watchForChanges": False}},
        "audit": {"enabled": True, **logged, "backend": "file", "file": {"path": str(log)}},
        "telemetry": {"disabled": True},
    }


def _policy(given: dict, task_id: str) -> dict:
    task = {
        "active": True,
        "expires_at": (datetime.now(UTC) + timedelta(hours=1)).isoformat(),
        "prefix": "repo:{repo}@{branch}".format(**given["scope"]).removesuffix("*"),
    }
    condition = {"match": {"expr": " && ".join(CHECKS)}}
    actions = [{"action": one, "effect": "EFFECT_ALLOW", "condition": condition} for one in given["allowed_actions"]]
    return {
        "apiVersion": "api.cerbos.dev/v1",
        "principalPolicy": {
            "principal": given["agent_id"],
            "version": "default",
            "constants": {"local": {"agent_is_active": True, "tasks": {task_id: task}}},
            "rules": [{"resource": "repo", "actions": actions}],
        },
    }


def _request(call: dict) -> dict:
    resource = {
        "kind": "repo",
        "id": call["resource"],
        "attr": {"task_id": call["task_id"], "context": call["context"]},
    }
    return {
        "principal": {"id": call["agent_id"], "roles": ["agent"]},
        "resources": [{"actions": [call["action"]], "resource": resource}],
    }


def _variations(allowed: dict, other: dict) -> list[tuple[dict, bool]]:
    """Calls that the load does not make, so that no check is skipped unseen."""
    return [
        (allowed | {"action": "pr.open"}, True),
        (allowed | {"agent_id": "nobody"}, False),
        (allowed | {"task_id": other["task_id"]}, False),
        (allowed | {"resource": other["resource"]}, False),
        (allowed | {"resource": allowed["resource"] + "/deeper"}, False),
    ]


def _await_log(log: Path, decisions: int) -> None:
    for _ in range(10 * LOG_SECONDS):
        if log.read_text().count('"checkResources"') == decisions:
            return
        time.sleep(0.1)
    raise RuntimeError("Cerbos's decision log is not on.")
