"""Starting a command at a level, following it to its end, and recording all of that."""

import array
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, cast

from counterfoil.api.sandbox import tracing
from counterfoil.api.sandbox.egress import Destination
from counterfoil.api.sandbox.levels import EMPTIED, Level, bubblewrap_arguments, without_settings
from counterfoil.api.sandbox.proxy import Authority, Proxy
from counterfoil.api.sandbox.recorder import Recorder
from counterfoil.api.service.deciding.operations import Authorize, Decided, Outlook
from counterfoil.api.service.ingest.operations import EndRun, ProbeRun, ReportDenials, StartRun
from counterfoil.ledger.errors import InvalidInput, Unavailable
from counterfoil.ledger.format.canonical import Json

PROXY_PORT = 3128
PROBE_SECONDS = 30
TIMED_OUT = 124
FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Plan(NamedTuple):
    about: Json  # the fields of its `run.started`
    level: Level
    command: Sequence[str]
    workspace: Path
    hidden: Sequence[Path]
    user: str
    gateway: tuple[str, int] | None


class Run:
    """``call`` runs one of the ledger's operations."""

    def __init__(self, plan: Plan, call: Callable[..., Any]) -> None:
        self._plan, self._call, self._name = plan, call, plan.about["run"]
        self._traced = not plan.level.ordinary_user  # with no restrictions there is nothing to trace
        self._pid = 0

    def perform(self) -> Json:
        plan = self._plan
        if plan.level.ordinary_user:
            _require_tools()
            _account(plan.user)
        self._call(StartRun, **plan.about, note=" ".join(plan.command)[:8_192].encode(errors="replace").decode())
        known = {name: plan.about[name] for name in ("run", "level", "agent_id", "task_id") if plan.about.get(name)}
        recorder = Recorder(lambda batch: self._call(ReportDenials, denials=batch), known)
        with ExitStack() as running:
            running.callback(recorder.close)
            process = self._confined(running, recorder) if plan.level.ordinary_user else self._free()
            for number in FORWARDED:
                running.callback(signal.signal, number, signal.signal(number, self._forward))
            began = time.monotonic()
            try:
                status = process.wait(plan.about.get("budget_seconds"))
            except subprocess.TimeoutExpired:
                self._forward(signal.SIGKILL)
                process.wait()
                status = TIMED_OUT
            seconds = round(time.monotonic() - began, 3)
        ended = {
            "run": self._name,
            "exit_status": 128 - status if status < 0 else status,
            "duration_seconds": seconds,
            "trace_complete": self._traced and recorder.complete and (status >= 0 or not plan.level.ordinary_user),
        }
        self._call(EndRun, **ended)
        return ended | {"denials": recorder.count}

    def _forward(self, number: int, *_: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _free(self) -> "subprocess.Popen[bytes]":
        self._call(ProbeRun, run=self._name, probes={})
        try:
            process = subprocess.Popen(self._plan.command, cwd=self._plan.workspace, start_new_session=True)
        except OSError as error:
            print(f"{self._plan.command[0]} cannot be run: {error.strerror}.", file=sys.stderr)
            status = 127 if isinstance(error, FileNotFoundError) else 126
            process = subprocess.Popen(["/bin/sh", "-c", f"exit {status}"], start_new_session=True)
        self._pid = process.pid
        return process

    def _confined(self, running: ExitStack, recorder: Recorder) -> "subprocess.Popen[bytes]":
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # the kernel then says who sent a message
        ours.settimeout(PROBE_SECONDS)
        trace, tracer_end = os.pipe()
        marker = f"/counterfoil-run-{secrets.token_hex(8)}"
        with ours, theirs, socket.create_server(("127.0.0.1", 0)) as own_server:
            command = self._command(marker, own_server.getsockname()[1], theirs.fileno(), tracer_end)
            _share_pipes()
            passed = (theirs.fileno(), tracer_end)
            process = subprocess.Popen(command, env=self._environment(), pass_fds=passed, start_new_session=True)
            os.close(tracer_end)
            theirs.close()
            reader = threading.Thread(target=self._read_trace, args=(trace, marker, recorder), daemon=True)
            reader.start()
            running.callback(reader.join)
            running.callback(process.wait)
            running.callback(process.kill)
            probes, self._pid, listeners = _hear(ours)
            self._call(ProbeRun, run=self._name, probes=probes)
            if failed := [name for name, holds in probes.items() if not holds]:
                advice = f" Let {self._plan.user} reach and write {self._plan.workspace}." * (
                    "workspace" in str(failed)
                )
                raise Unavailable(
                    f"The command was not started, since it is not true that it {'; '.join(failed)}.{advice}"
                )
            for listener in listeners:
                running.callback(Proxy(socket.socket(fileno=listener), self._authority(recorder)).close)
            ours.sendall(b"go")
        return process

    def _command(self, marker: str, probe_port: int, control: int, trace: int) -> list[str]:
        plan, level = self._plan, self._plan.level
        user = _account(plan.user)
        elsewhere = ["/", "/tmp", "/var/tmp", "/dev/shm", str(Path.home()), str(plan.workspace.parent)]
        orders = {
            "workspace": str(plan.workspace),
            "hidden": list(map(str, plan.hidden)),
            "elsewhere": [folder for folder in elsewhere if not Path(folder).is_relative_to(plan.workspace)],
            "read_only": level.read_only,
            "proxy_only": level.proxy_only,
            "uid": user.pw_uid,
            "gid": user.pw_gid,
            "identity": {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name},
            "marker": marker,
            "probe_port": probe_port,
            "proxy_port": PROXY_PORT,
        }
        source = (files("counterfoil.api.sandbox") / "inside.py").read_text()
        return [
            *("setpriv", "--pdeathsig", "KILL", "strace", *tracing.ARGUMENTS, "-o", f"/dev/fd/{trace}", "bwrap"),
            *bubblewrap_arguments(level, plan.workspace, plan.hidden, [Path(sys.base_prefix).resolve()]),
            *(str(Path(sys.executable).resolve()), "-I", "-S", "-B", "-c", source, json.dumps(orders), str(control)),
            *plan.command,
        ]

    def _environment(self) -> dict[str, str]:
        environment, level = without_settings(dict(os.environ)), self._plan.level
        if level.proxy_only:
            names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
            environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
            environment |= dict.fromkeys(names, f"http://127.0.0.1:{PROXY_PORT}")
        return environment | ({"TMPDIR": str(self._plan.workspace)} if level.read_only else {})

    def _authority(self, recorder: Recorder) -> Authority:
        who = {"agent_id": self._plan.about["agent_id"], "task_id": self._plan.about.get("task_id") or "(none)"}

        def decide(wanted: Destination) -> Decided:
            context = {"run": self._name, "method": wanted.method}
            call = {"action": wanted.action, "resource": wanted.resource, "context": context}
            return cast(Decided, self._call(Authorize, **who, **call))

        return Authority(decide, lambda: bool(self._call(Outlook, **who)["active"]), recorder.add, self._plan.gateway)

    def _read_trace(self, descriptor: int, marker: str, recorder: Recorder) -> None:
        with os.fdopen(descriptor, errors="replace") as lines:
            for line in lines:
                if not self._traced:
                    self._traced = marker in line and "ENOENT" in line
                elif refusal := tracing.refusal_in(line):
                    target, level = Path(refusal["target"]), self._plan.level
                    emptied = level.read_only and not target.is_relative_to(self._plan.workspace)
                    if refusal["native_error"] != "ENOENT" or (emptied and _was_hidden(target)):
                        recorder.add(refusal)


def _account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise InvalidInput(f"There is no user {name}.") from None


def _share_pipes() -> None:
    """Another user could write to root's pipe, but not open it again as /dev/stdout."""
    for descriptor in range(3):
        with suppress(OSError):
            if str(Path(f"/proc/self/fd/{descriptor}").readlink()).startswith("pipe:"):
                os.fchmod(descriptor, 0o666)


def _was_hidden(path: Path) -> bool:
    """Whether a file could not be made only because its folder is out of the sandbox's sight."""
    return any(map(path.is_relative_to, EMPTIED)) and os.access(path.parent, os.F_OK)


def _require_tools() -> None:
    if sys.platform != "linux":
        raise InvalidInput("Levels above `control` use Linux's namespaces, and this is not Linux.")
    for program, package in (("bwrap", "bubblewrap"), ("strace", "strace"), ("setpriv", "util-linux")):
        if not shutil.which(program):
            raise Unavailable(f"{program} is not installed. Install the package {package}.")


def _hear(control: socket.socket) -> tuple[dict[str, bool], int, list[int]]:
    """The probes' results, the command's process id as it is known out here, and the proxy's listener if any."""
    try:
        message, extras, *_ = control.recvmsg(8_192, 256)
    except TimeoutError:
        message, extras = b"", []
    if not message:
        return {"can be sandboxed here (it needs namespaces and ptrace; see the message above)": False}, 0, []
    by_kind = {kind: data for _, kind, data in extras}
    listeners = array.array("i", by_kind.get(socket.SCM_RIGHTS, b""))
    return json.loads(message), struct.unpack("3i", by_kind[socket.SCM_CREDENTIALS])[0], list(listeners)
