"""OPA as a peer: the same six checks on data in memory, with its decision log going to a file."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2

from benchmarks.load import Calls, grant, started, write_script
from infra.tools import find, free_port

ROUTE = "/v1/data/checks/decision"


@contextmanager
def opa(folder: Path, calls: Calls) -> Iterator[tuple[str, Path]]:
    """Its URL and a wrk script. It checks no key, signs nothing, and does not wait for the disk."""
    data, log, port = folder / "data.json", folder / "decisions.log", free_port()
    data.write_text(json.dumps(_data(calls)))
    command = [str(find("opa")), "run", "--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}"]
    command += ["--log-level", "error", "--set", "decision_logs.console=true"]
    command += [str(Path(__file__).with_name("checks.rego")), str(data)]
    inputs = [(key, {"input": call}) for key, call in calls]
    with log.open("w") as output, started(command, port, "/health", stderr=output) as server:
        for _, body in inputs:
            answer = httpx2.post(server.url + ROUTE, json=body, trust_env=False).json()
            if (answer["result"]["decision"] == "ALLOW") != (body["input"]["action"] == "repo.read"):
                raise RuntimeError(f"OPA decides otherwise than we do: {answer}")
        if log.read_text().count('"decision_id"') != len(inputs):
            raise RuntimeError("OPA's decision log is not on.")
        yield server.url, write_script(folder / "opa.lua", inputs, ROUTE)


def _data(calls: Calls) -> dict:
    tasks = {}
    for number, (_, call) in enumerate(calls):
        given = grant(number)
        tasks[call["task_id"]] = {
            "agent_id": given["agent_id"],
            "active": True,
            "expires_ns": time.time_ns() + 3600 * 10**9,
            "actions": [action for action in given["allowed_actions"] if not action.endswith("*")],
            "namespaces": [action[:-1] for action in given["allowed_actions"] if action.endswith("*")],
            "resource": "repo:{repo}@{branch}".format(**given["scope"]),
        }
    return {"agents": {task["agent_id"]: {"active": True} for task in tasks.values()}, "tasks": tasks}
