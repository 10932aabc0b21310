"""Refusals in strace's output. No I/O."""

import posixpath
import re

from counterfoil.ledger.format.canonical import Json

ARGUMENTS = ["-f", "--seccomp-bpf", "-Z", "-qq", "-y", "-s", "256", "-e", "signal=none"]
ARGUMENTS += ["-e", "trace=%file,%creds,connect,bind,socket,ptrace,unshare,setns,fchown,fchmod,kill"]

_LINE = re.compile(r"[0-9]+ +(\w+)\((.*)\) += -1 (EROFS|EACCES|EPERM|ENETUNREACH|ENOENT) ")
_PATH = re.compile(r'(?:<((?:[^>\\]|\\.)*)>, )?"((?:[^"\\]|\\.)*)"')
_ADDRESS = re.compile(r'port=htons\(([0-9]+)\).*?"([^"]+)"')
# Asking whether something may be done is not an attempt to do it.
_ONLY_LOOKS = re.compile(r"access|stat|readlink|getxattr")


def refusal_in(line: str) -> Json | None:
    """Or a failure to make a file in a folder that is not there, which the sandbox may be the cause of."""
    if not (match := _LINE.match(line)) or _ONLY_LOOKS.search(match[1]):
        return None
    call, arguments, error = match.groups()
    if error == "ENOENT" and not (call.startswith("mkdir") or "O_CREAT" in arguments):
        return None
    if address := call == "connect" and _ADDRESS.search(arguments):
        return {"axis": "egress", "operation": call, "target": f"{address[2]}:{address[1]}", "native_error": error}
    paths = _PATH.findall(arguments) if not call.startswith("exec") else _PATH.findall(arguments)[:1]
    target = posixpath.join(*paths[-1]) if paths else call
    axis = "filesystem" if paths and error != "EPERM" else "privilege"
    return {"axis": axis, "operation": call, "target": target or call, "native_error": error}
