"""Real commands under bubblewrap. They touch only these tests' own files and loopback servers."""

import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from counterfoil.api.sandbox.egress import address_fault, destination
from counterfoil.ledger.errors import InvalidInput
from infra.receiver import Receiver
from tests import ROOT
from tests.conftest import require
from tests.support.harness import eventually


@pytest.fixture
def place():
    """Under root the command runs as nobody, who cannot reach pytest's folders."""
    require("bubblewrap", shutil.which("bwrap") and shutil.which("strace"))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        (Path(name) / "work").mkdir()
        for folder in (Path(name), Path(name) / "work"):
            folder.chmod(0o777)
        yield Path(name)


@pytest.fixture
def log(embedded, receiver):
    embedded.agent()
    embedded.task(allowed_actions=["net.*"], scope={"resources": [f"private:127.0.0.1:{receiver.server_port}"]})
    receiver.answer = lambda request: (200, b"hello")
    return embedded


def arguments(place, level, script, *flags):
    who = ["--agent=bot", "--task=job", f"--workspace={place / 'work'}"]
    return ["run", f"--level={level}", *who, *flags, "--", "sh", "-c", script]


def refusals(log):
    return [
        (one["data"]["axis"], one["data"]["target"], one["data"]["native_error"])
        for one in log.events("denial.recorded")
    ]


@pytest.mark.parametrize("level", ["control", "non-root", "high"])
def test_a_run_is_recorded_and_its_status_passes_through(log, place, level):
    done = log.cli(*arguments(place, level, "echo made > out; cat out; exit 7", "--id=r"), expect=7)
    assert (done.stdout, (place / "work/out").read_text()) == ("made\n", "made\n")
    started, probed, ended = log.events()[-3:]
    assert (started["data"]["level"], ended["data"]["exit_status"], ended["data"]["trace_complete"]) == (level, 7, True)
    assert list(probed["data"]["probes"].values()) == [True] * {"control": 0, "non-root": 6, "high": 8}[level]
    log.cli("score", "r", "--success", "--cost", "2.5")
    assert "no run" in log.cli("score", "other", "--success", expect=2).stderr
    assert "already" in log.cli(*arguments(place, level, "true", "--id=r"), expect=2).stderr
    assert log.rows("SELECT run, success, cost FROM runs") == [["r", True, 2.5]]


def test_under_high_the_proxy_is_the_only_way_out(log, place, receiver):
    with Receiver() as other:
        script = f"""curl -s --noproxy '*' {receiver.url}/direct; echo " $?"; curl -s {receiver.url}/plain
                     curl -s -p {receiver.url}/tunnel; curl -s -o /dev/null -w '%{{http_code}}' {other.url}"""
        assert log.cli(*arguments(place, "high", script)).stdout == " 7\nhellohello403"
    assert ([one.path for one in receiver.requests], other.requests) == (["/plain", "/tunnel"], [])
    assert [(one["data"]["action"], one["data"]["decision"]) for one in log.events("decision.made")] == [
        ("net.request", "ALLOW"),
        ("net.connect", "ALLOW"),
        ("net.request", "DENY"),
    ]
    assert refusals(log) == [("egress", f"127.0.0.1:{other.server_port}", "403 Resource outside task scope")]


def test_the_proxy_leads_to_the_gateway(log, place, receiver):
    assert log.cli(*arguments(place, "high", "curl -s http://gateway/a", f"--gateway={receiver.url}")).stdout == "hello"
    assert receiver.requests[0].path == "/a"


def test_an_open_tunnel_ends_with_the_task(log, place, receiver, start):
    receiver.answer = lambda request: (200, b"begun", {"content-length": 100})
    running = start(*arguments(place, "high", f"curl -sNp {receiver.url}"), env=log.environment)
    running.said("begun")
    log.call("revoke_task", task_id="job", reason="Enough")
    assert running.process.wait(30) == 18  # curl's status for a body cut short


def test_only_the_workspace_is_writable_under_high(log, place):
    (place / "deeper").mkdir()
    (place / "deeper").chmod(0o777)
    script = f"echo x > /dev/stdout; echo x > {place}/deeper/a; echo x > {place}/outside"
    log.cli(*arguments(place, "high", script), expect=2)
    assert refusals(log) == [("filesystem", f"{place}/deeper/a", "ENOENT"), ("filesystem", f"{place}/outside", "EROFS")]
    assert not (place / "outside").exists()
    log.cli(*arguments(place, "non-root", script))
    assert (place / "outside").exists()


@pytest.mark.parametrize("level", ["non-root", "high"])
def test_the_ledger_and_its_settings_are_out_of_reach(log, place, level):
    log.close()
    home = shutil.copytree(log.settings.home, place / "work/a/home")
    home.chmod(0o777)
    home.parent.chmod(0o777)
    (home / "log.vkey").chmod(0o666)
    script = "cat a/home/log.vkey; mv a/home a/moved; mv a b; env | grep COUNTERFOIL_; chown 0 .; id -u"
    shown = log.cli(*arguments(place, level, script), env={"COUNTERFOIL_HOME": str(home)}).stdout
    assert (int(shown) > 0, home.exists()) == (True, True)


def test_a_failed_probe_keeps_the_command_from_starting(log, place):
    (place / "work").chmod(0o555)
    done = log.cli(*arguments(place, "high", "echo started"), expect=3)
    assert (done.stdout, "can write in the workspace" in done.stderr) == ("", True)
    assert log.events()[-1]["data"]["probes"]["can write in the workspace"] is False


@pytest.mark.parametrize("level", ["control", "high"])
def test_signals_pass_through_and_a_budget_ends_the_run(log, place, start, level):
    running = start(*arguments(place, level, "trap 'exit 9' TERM; echo ready; sleep 60"), env=log.environment)
    running.said("ready")
    running.process.send_signal(signal.SIGTERM)
    assert running.process.wait(30) == 9
    log.cli(*arguments(place, level, "sleep 60", "--timeout=1s"), expect=124)
    assert eventually(lambda: log.events("run.ended"))[-1]["data"]["duration_seconds"] >= 1


def test_a_file_of_levels_is_checked(log, place):
    (levels := place / "levels.toml").write_bytes("[odd]\r\nread_only = true\r\n".encode("utf-16"))
    for text, words in (("[high]\nread_only = false", "own name"), ("[high]\nhid = []", "no key")):
        (weaker := place / "weaker.toml").write_text(text)
        assert words in log.cli(*arguments(place, "high", "true", f"--levels={weaker}"), expect=2).stderr
    weaker.write_text("[high]\nhide = []")
    log.cli(*arguments(place, "high", "true", f"--levels={weaker}"))
    assert len(log.events("run.started")[0]["data"]["restrictions"]) == 3
    assert "ordinary_user" in log.cli(*arguments(place, "odd", "true", f"--levels={levels}"), expect=2).stderr


@pytest.mark.parametrize(
    ("host", "resolved", "refused"),
    [
        ("a.example", ["93.184.216.34"], False),
        ("10.0.0.1", ["10.0.0.1"], False),  # a task must name it as `private:`
        ("169.254.1.1", ["169.254.1.1"], True),
        *(
            ("a.example", ["93.184.216.34", address], True)
            for address in (
                "10.0.0.1",
                "127.0.0.1",
                "100.64.0.1",
                "fe80::1%eth0",
                "fd00::1",
                "::ffff:10.0.0.1",
                "64:ff9b::a00:1",
            )
        ),
        ("2130706433", ["127.0.0.1"], True),
    ],
)
def test_which_addresses_may_be_reached_with_no_connection_made(host, resolved, refused):
    assert bool(address_fault(host, resolved)) == refused


def test_a_request_is_forwarded_to_the_host_that_was_authorized():
    wanted = destination(b"GET http://A.example./x HTTP/1.1\r\nHost: b.example\r\nProxy-Authorization: x")
    assert (wanted.resource, wanted.headers) == ("host:a.example:80", [])
    for head in (
        b"GET /x HTTP/1.1",
        b"GET http://a@b/ HTTP/1.1",
        b"CONNECT a:0 HTTP/1.1",
        b"GET http://a/ HTTP/1.1\r\nA: b\nC: d",
    ):
        with pytest.raises(InvalidInput):
            destination(head)


def test_the_example_prints_all_three_reports(place):
    command = [sys.executable, "-m", "examples.hardened", "--no-wait", "use-a-cache", "publish-outside"]
    shown = " ".join(subprocess.check_output(command, text=True, cwd=ROOT).split())
    for words in (
        "lower bounds",
        "stubborn high 2 2 0.0 -100.0",
        "use-a-cache high affected",
        "publish-outside high blocked by design",
    ):
        assert words in shown
