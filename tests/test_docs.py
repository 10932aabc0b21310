"""The docs' examples run, and the docs name all that the product has."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from counterfoil.api.cli import main
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.projections.events.catalog import TYPES
from counterfoil.projections.rules.shared.patterns import matches
from counterfoil.projections.rules.v1.checks import Ruling
from tests import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def shell(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)


def console_examples(text):
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    return [
        (command, shown.splitlines()) for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.M)
    ]


def test_the_readmes_examples_print_what_it_shows(tmp_path):
    examples = console_examples((ROOT / "README.md").read_text())
    assert len(examples) > 8
    for command, shown in examples:
        done = shell(command, tmp_path)
        assert done.returncode == any(line.startswith("DENY") for line in shown), done.stderr
        assert all(line in done.stdout for line in shown), done.stdout


def test_the_incident_review_shows_real_output(tmp_path):
    def steady(text):
        """Times, keys, roots and the local user differ from run to run."""
        return " ".join(
            re.sub(
                r"\d{4}-\d\d-\d\dT[\d:.]+Z?|\S{43}=|\S+synthetic\+\S+|local:\S+|hold-\w{12}|-{3,}", "*", text
            ).split()
        )

    examples = console_examples(page("tutorials/incident-review"))
    assert len(examples) > 8
    for command, shown in examples:
        done = shell(command, tmp_path, COUNTERFOIL_HOME="review")
        assert done.returncode == 0, done.stderr
        assert not [line for line in shown if line != "..." and steady(line) not in steady(done.stdout)], done.stdout


def test_the_table_of_patterns_is_true():
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)` \| (yes|no) \|$", page("reference/rules"), re.M)
    assert len(rows) >= 8
    assert [matches(pattern, text) for pattern, text, _ in rows] == [answer == "yes" for *_, answer in rows]


def test_rulings_are_listed_in_the_order_that_they_are_checked():
    assert re.findall(r"\| `(\w+)` \| ([A-Z][^|]+) \|\n", page("reference/rules").split("## Actions")[0]) == [
        (one.code, one.reason) for one in Ruling
    ]


def test_every_command_route_setting_and_event_type_is_documented():
    for name, command in main.commands.items():
        for words in [f"{name} {sub}" for sub in command.commands] if isinstance(command, click.Group) else [name]:
            assert re.search(f"`{words}[` ]", page("reference/cli")), words
    for operation in OPERATIONS.values():
        assert f"`{operation.method} {operation.path}`" in page("reference/http")
    source = "".join(path.read_text() for path in ROOT.glob("api/**/*.py"))
    for variable in set(re.findall(r"COUNTERFOIL_[A-Z_]+[A-Z]\b", source)):
        assert any(f"`{variable}`" in path.read_text() for path in PAGES), variable
    for kind in TYPES:
        assert f"`{kind}`" in page("reference/format")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = (path.parent / name if name else path).read_bytes().decode(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall(r"^#+ (.*)", target, re.M)
        ]
        assert not anchor or anchor in headings, (name, anchor)
