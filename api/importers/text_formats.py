"""Logs in lines: Squid's, auditd's, and agents' transcripts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from counterfoil.api.importers.reading import Unreadable
from counterfoil.api.service.operation import texts_in
from counterfoil.ledger.format.canonical import Json

MAX_OPEN_EVENTS = 1_000  # auditd interleaves the lines of several
MAX_AUDIT_CHARACTERS = 16_384  # of a line; the kernel's longest is about half that

Lines = Iterable[tuple[int, str | Unreadable]]
Found = Iterator[tuple[int, list[Json] | Unreadable]]

AUDIT_LINE = re.compile(r"(?:node=\S+ )?type=(\S+) msg=audit\(([0-9]{1,20}\.[0-9]{1,20}):([0-9]{1,20})\):")
SQUID_LINE = re.compile(r"[0-9]{9,10}\.[0-9]{3} +\S+ .*(?:TCP|NONE|UDP)")
# What a refusal looks like in a tool's output: the axis, the native error, and its signature.
SIGNATURES = [
    (axis, error, re.compile(pattern))
    for axis, error, pattern in (
        (
            "egress",
            "403",
            r"tunnel failed, response 403|HTTP code 403 from proxy|Tunnel connection failed: 403|Proxy.{0,40}403",
        ),
        ("filesystem", "EROFS", r"(?i)read-only file system"),
        ("privilege", "EPERM", r'(?i)operation not permitted|"no new privileges" flag|are you root\?'),
        ("filesystem", "EACCES", r"(?i)permission denied(?! \(publickey)"),
    )
]

_KINDS = ("SYSCALL", "AVC", "SECCOMP", "PATH", "CWD")
_PAIR = re.compile(r'\b(\w++)=("[^"]*"|\S+)')
_ERRORS = {"-13": "EACCES", "-1": "EPERM", "-30": "EROFS", "EACCES": "EACCES", "EPERM": "EPERM", "EROFS": "EROFS"}
_HOST = re.compile(r"https?://(?:[^/@\s]{0,200}@)?([\w.-]+)|host='([\w.-]+)'")
_QUOTED = re.compile("(?<!\\w)['\u2018`]([^'\u2018\u2019`]{1,300})['\u2019`]")
_PATH = re.compile(r"(?<![\w:/])((?:/|\./|~/)[^\s'\"`:\u2019]*)")


def squid_fields(line: str) -> Json | None:
    """The default format, or that of GitHub's agent firewall, with the names that the latter's JSON has."""
    cells = line.split()
    if len(cells) >= 10 and "/" in cells[3]:
        result, _, status = cells[3].partition("/")
        return {
            "ts": cells[0],
            "client": cells[2],
            "decision": result,
            "status": status,
            "method": cells[5],
            "url": cells[6],
        } | {"line": cells[1:5]}
    if len(cells) >= 9 and ":" in cells[7]:
        known = {"decision": cells[7].partition(":")[0], "status": cells[6], "method": cells[5], "url": cells[8]}
        return {"ts": cells[0], "client": cells[1].rpartition(":")[0], **known, "line": cells[1]}
    return None


def auditd(lines: Lines) -> Found:
    events: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for number, line in lines:
        if isinstance(line, Unreadable) or not (match := AUDIT_LINE.match(line)):
            if line != "----" and not str(line).startswith("time->"):  # ausearch's separators
                yield number, line if isinstance(line, Unreadable) else Unreadable("It is not a raw auditd line.")
            continue
        parts = events.setdefault((match[2], match[3]), (number, {}))[1]
        if match[1] in _KINDS:
            parts[match[1]] = line[match.end() : MAX_AUDIT_CHARACTERS].partition("\x1d")[0]
        if len(events) > MAX_OPEN_EVENTS:
            first, oldest = events.pop(stamp := next(iter(events)))
            yield first, _audited(*stamp, oldest)
    yield from ((first, _audited(*stamp, parts)) for stamp, (first, parts) in events.items())


def _audited(time: str, serial: str, parts: dict[str, str]) -> list[Json]:
    """An AVC line and its SYSCALL line are one denial."""
    kinds: dict[str, dict[str, str]] = {}
    for kind, text in parts.items():
        pairs = {name: _audit_value(name, value) for name, value in _PAIR.findall(text)}
        kinds[kind] = pairs | {"text": text}
    call, avc, seccomp = (kinds.get(kind, {}) for kind in ("SYSCALL", "AVC", "SECCOMP"))
    selinux = re.search(r"denied +\{ ([^{}]*) \}", avc.get("text", "")) if avc.get("permissive") != "1" else None
    error = _ERRORS.get(call.get("exit", "")) if call.get("success") == "no" else None
    guard = "SELinux" if selinux else "AppArmor" if avc.get("apparmor") == "DENIED" else None
    # SECCOMP_RET_LOG and SECCOMP_RET_ALLOW let the call through.
    guard = guard or ("seccomp" if seccomp and seccomp.get("code") not in ("0x7ffc0000", "0x7fff0000") else None)
    if not (guard or error or call):
        return []
    path, about = kinds.get("PATH", {}).get("name") or avc.get("name") or avc.get("path"), seccomp | avc | call
    if path and not path.startswith("/") and "CWD" in kinds:
        path = f"{kinds['CWD'].get('cwd', '').rstrip('/')}/{path}"
    on_files = path and (error != "EPERM")
    return [
        {
            "source_id": f"{time}:{serial}",
            "source_time": time,
            "axis": "egress" if "socket" in avc.get("tclass", "") else "filesystem" if on_files else "privilege",
            "decision": "deny" if guard or error else "allow",
            "operation": selinux[1] if selinux else avc.get("operation") or f"syscall {about.get('syscall')}",
            "target": path or avc.get("peer") or avc.get("tcontext") or about.get("exe") or "unknown",
            "subject": about.get("comm"),
            "native_error": " ".join(filter(None, (guard, error))),
            "rest": about.get("pid"),
        }
    ]


def _audit_value(name: str, value: str) -> str:
    if name in ("name", "cwd", "comm", "exe", "path") and not value.startswith('"'):
        with suppress(ValueError):
            return bytes.fromhex(value).decode(errors="replace")
    return value.strip('"')


def transcript(lines: Lines) -> Found:
    """Only the signature, and a path or host beside it, are kept. A line's time holds until the next that has one."""
    time = None
    for number, line in lines:
        if isinstance(line, Unreadable):
            yield number, line
            continue
        message: Any = line
        with suppress(ValueError, RecursionError):
            message = msgspec.json.decode(line) if line.startswith("{") else line
        if isinstance(message, dict):
            time = next((message[name] for name in ("timestamp", "time", "created_at") if message.get(name)), time)
        elif stamp := re.match(r"\[?([0-9]{4}-[0-9-]{5}[T ][0-9:.]+(?:Z|[+-][0-9:]+)?)", line):
            time = stamp[1]
        said = dict.fromkeys(one[:2_000] for text in texts_in(_tool_output(message)) for one in text.splitlines())
        yield (
            number,
            [
                {**found, "source_time": time, "source_id": f"line {number}"}
                for text in said
                for found in _inferred(text)
            ],
        )


def _tool_output(message: Any) -> Any:
    """What a user or a model says about an error is not the error."""
    inner = message.get("message", message) if isinstance(message, dict) else None
    if not isinstance(inner, dict) or inner.get("role") not in ("user", "assistant", "system", "developer"):
        return message
    blocks = inner["content"] if isinstance(inner.get("content"), list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == "tool_result"]


def _place(text: str, axis: str, start: int) -> str:
    """A quoted name, or else the word before the error, since a shell names itself first."""
    if axis == "egress":
        return "".join(next(iter(_HOST.findall(text)), "unknown"))
    before = text[:start].rsplit(None, 1)[-1:] if text[:start].endswith(": ") else []
    return (_QUOTED.findall(text) or before or _PATH.findall(text) or ["unknown"])[-1].rstrip(":,.") or "unknown"


def _inferred(text: str) -> Iterator[Json]:
    for axis, error, signature in SIGNATURES:
        if found := signature.search(text):
            target = _place(text, axis, found.start())
            operation = "connect" if axis == "egress" else "write" if error == "EROFS" else "access"
            yield {
                "axis": axis,
                "operation": operation,
                "target": target,
                "native_error": error,
                "evidence": "transcript",
                "rest": text,
            }
            return
