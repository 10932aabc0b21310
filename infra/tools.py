"""Getting the programs that tests need, from conda-forge or Debian, saying so first."""

import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# Not in the checkout: under root, Postgres runs as `nobody`, who may be unable to reach that.
CACHE = Path(f"/var/tmp/counterfoil-tools-{os.getuid()}")


def cache_folder() -> Path:
    CACHE.mkdir(exist_ok=True)
    if CACHE.is_symlink() or CACHE.stat().st_uid != os.getuid():
        sys.exit(f"{CACHE} belongs to someone else. Remove it and run this again.")
    CACHE.chmod(0o755)
    return CACHE


def find(program: str) -> str | None:
    """One that ``require`` installed, or else the system's. COUNTERFOIL_TEST_TOOLS=download passes over that."""
    if (cached := CACHE / program / "bin" / program).exists():
        return str(cached)
    return None if os.environ.get("COUNTERFOIL_TEST_TOOLS") == "download" else shutil.which(program)


def require(program: str, conda: list[str], debian: str, found: str | None = None) -> str:
    """Install ``program`` unless it was ``found``. These do not run merely unpacked, so Debian's need root."""
    if found:
        return found
    if not conda or not conda_install(program, conda, cache_folder() / program):
        as_root = [] if os.getuid() == 0 else ["sudo"]
        if not all(map(shutil.which, ["apt-get", *as_root])):
            sys.exit(f"{program} is missing. Install it, or micromamba, and run this again.")
        print(f"{program} is missing. Installing Debian's package {debian}.", flush=True)
        for arguments in (["update"], ["install", "-y", "--no-install-recommends", debian]):
            subprocess.run([*as_root, "apt-get", "-qq", *arguments], check=True)
    return find(program) or shutil.which(program) or sys.exit(f"{program} did not install.")


def conda_install(name: str, packages: list[str], target: Path) -> bool:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda:
        print(f"{name} is missing. Installing conda-forge's build into {target}.", flush=True)
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run([conda, "create", "-qy", "-p", str(target), *channel, *packages], check=True)
    return bool(conda)


def unpack_debian(packages: list[str], target: Path) -> None:
    """Unpack packages and the libraries that this machine lacks for them, installing nothing."""
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        work = Path(name)
        work.chmod(0o755)
        for folder in ("lists/partial", "archives/partial"):
            (work / folder).mkdir(parents=True)
        user = pwd.getpwuid(os.getuid()).pw_name
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
        apt += ["-oDebug::NoLocking=1", f"-oAPT::Sandbox::User={user}"]
        subprocess.run([*apt, "update"], check=True)
        # Planned as if nothing were installed, which gives the whole closure.
        (work / "status").touch()
        plan = [*apt, f"-oDir::State::status={work}/status", "-s", "--no-install-recommends", "install", *packages]
        needed = re.findall(r"^Inst (\S+)", subprocess.check_output(plan, text=True), re.MULTILINE)
        listing = subprocess.check_output(["dpkg-query", "-Wf", "${db:Status-Abbrev}${Package}\n"], text=True)
        installed = set(re.findall(r"^ii (\S+)", listing, re.MULTILINE))
        wanted = [one for one in needed if one.startswith(tuple(packages)) or one not in installed]
        subprocess.run([*apt, "download", *wanted], cwd=work, check=True)
        for package in work.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", str(package), str(work / "root")], check=True)
        (work / "root").rename(target)


def unpacked_environment(target: Path) -> dict[str, str]:
    """The environment in which programs from ``unpack_debian`` find their libraries."""
    libraries = [str(folder) for top in ("lib", "usr/lib") for folder in target.glob(f"{top}/*-linux-gnu*")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(libraries)} if libraries else dict(os.environ)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def npm_install(program: str, package: str) -> str:
    """A package from the program's own makers. The system's copy is passed over, since its version is unknown."""
    if not (path := cache_folder() / program).exists():
        print(f"{program} is missing. Installing {package} into {path}.", flush=True)
        subprocess.run(["npm", "install", "--silent", "--global", "--prefix", str(path), package], check=True)
    return str(path)


def install_cerbos() -> str:
    """Its makers' own build. The program is named, not its launcher, which would leave it running when stopped."""
    folder = Path(npm_install("cerbos", "cerbos@0.51.0"))
    return str(next(folder.glob("lib/node_modules/cerbos/node_modules/@cerbos/*/cerbos-*")))


def build_go(program: str, source: Path) -> str:
    """From a module in this checkout, whose go.sum pins what it uses. Go's cache makes a second build quick."""
    go, built = require("go", ["go-nocgo"], "golang-go", find("go")), cache_folder() / program / "bin" / program
    if not built.exists():
        print(f"{program} is missing. Building it into {built}.", flush=True)
    subprocess.run([go, "build", "-buildvcs=false", "-o", built], cwd=source, check=True)
    return str(built)
