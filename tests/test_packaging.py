"""What a user installs runs away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests import ROOT


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree's files, committed to a repository of their own."""
    copy = tmp_path / "repository"
    for name in ("src", "ledger", "projections", "analytics", "api"):
        shutil.copytree(
            ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile", "constraints.txt"):
        shutil.copy(ROOT / name, copy)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
        "commit",
        "-qm",
        "test",
        cwd=copy,
    )
    return copy


def install_and_run_demo(requirement, tmp_path, *, with_dependencies):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "-q", "--no-compile"]
    run(*pip, *(["-c", ROOT / "constraints.txt"] if with_dependencies else ["--no-deps"]), requirement, cwd=tmp_path)
    if not with_dependencies:  # borrow them; the borrowed folder's own .pth files are not read
        next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(tmp_path / "repository")
    where = run(environment / "bin/python", "-c", "import counterfoil; print(counterfoil.__file__)", cwd=tmp_path)
    assert where.startswith(os.fspath(environment))
    assert "INTACT: 1,200 entries" in run(
        environment / "bin/counterfoil", "demo", "--no-serve", "--events", 1200, cwd=tmp_path
    )


def test_the_wheel_built_from_the_source_archive(repository, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=repository)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"counterfoil"}
        assert "counterfoil/py.typed" in archive.namelist()
    install_and_run_demo(wheel, tmp_path, with_dependencies=False)


def test_an_install_from_git_with_only_the_declared_dependencies(repository, tmp_path):
    install_and_run_demo(f"git+{repository.as_uri()}", tmp_path, with_dependencies=True)


def test_make_demo_in_a_fresh_checkout_twice(repository):
    for number in (1, 2):
        shown = run(
            "make", "demo", f"PYTHON={sys.executable}", "VENV=.venv", "ARGS=--no-serve --events 200", cwd=repository
        )
        assert f"200 signed events in counterfoil-demo/{number}" in shown
