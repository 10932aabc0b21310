"""``python -m infra.verifiers`` builds the Go verifier for each platform into dist/, and lists the builds' hashes."""

import hashlib
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

from infra import tools

SOURCE = Path(__file__).resolve().parent / "verifier"
DIST = SOURCE.parents[1] / "dist"
SYSTEMS, ARCHITECTURES = ("linux", "darwin", "windows"), ("amd64", "arm64")


def build(go: str, system: str, architecture: str) -> Path:
    program = DIST / f"counterfoil-verify-{system}-{architecture}{'.exe' if system == 'windows' else ''}"
    environment = {**os.environ, "CGO_ENABLED": "0", "GOOS": system, "GOARCH": architecture}
    subprocess.run(
        [go, "build", "-trimpath", "-buildvcs=false", "-o", program], cwd=SOURCE, env=environment, check=True
    )
    print(f"Built dist/{program.name}.", flush=True)
    return program


def main() -> None:
    go = tools.find("go") or sys.exit("Go is missing. `make verifiers` installs it.")
    DIST.mkdir(exist_ok=True)
    programs = [build(go, *platform) for platform in product(SYSTEMS, ARCHITECTURES)]
    sums = (f"{hashlib.sha256(program.read_bytes()).hexdigest()}  {program.name}\n" for program in programs)
    (DIST / "SHA256SUMS").write_text("".join(sums))


if __name__ == "__main__":
    main()
