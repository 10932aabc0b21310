"""The parts under test, each a real process. The servers have separate homes. `a` has workers, `b` TLS and a pooler."""

import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import httpx2
import psutil

from infra.certificates import Authority
from infra.custodians import Vault, soft_hsm
from infra.notaries import OpenSslAuthority
from infra.proxies import Pooler
from infra.tools import free_port
from tests import ROOT
from tests.soak.wire import Wire
from tests.support.issuer import Issuer

PATIENCE_SECONDS = 120
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}


class Stuck(Exception):
    """The deployment did not come back from a fault."""


def until(condition, what, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx2.HTTPError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise Stuck(f"After {seconds} s it is still not so that {what}.")


class Part:
    def __init__(self, name, folder, arguments, environment, tls=None):
        self.name, self.home, self.port = name, folder / name, free_port()
        self.url, self.wire, self.tls = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}", None, tls
        self._output, self._skew = folder / f"{name}.log", folder / f"{name}.skew"
        self._command = [sys.executable, "-m", "tests.soak.rigged", *arguments, "--port", str(self.port)]
        self._environment = (
            CLEAN | environment | {"COUNTERFOIL_HOME": str(self.home), "SOAK_SKEW_FILE": str(self._skew)}
        )
        self.process, self.starts, self.skews = None, [], []

    def start(self):
        self.starts.append(time.monotonic())
        with self._output.open("ab") as output:
            how = {"stdout": output, "stderr": output, "cwd": ROOT, "start_new_session": True}
            self.process = psutil.Popen(self._command, env=self._environment, **how)

    def is_ready(self):
        """It is started again if it has ended, as a supervisor would."""
        if self.process.poll() is not None:
            self.kill()
            self.start()
        return httpx2.get(f"{self.url}/readyz", trust_env=False, verify=self.tls or False).is_success

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        if self.process:
            self.signal_all(signal.SIGKILL)
            self.process.wait()

    def skew_clock(self, seconds):
        self.skews.append((time.monotonic(), seconds))
        self._skew.write_text(str(seconds))
        self.process.send_signal(signal.SIGUSR1)


class Deployment:
    def __init__(self, stack, folder, cluster, broker, bug):
        self.folder, self.cluster, self.broker, self.database = folder, cluster, broker, cluster.new_database()
        self.stack, self.resumptions = stack, []  # the seconds from each promotion until both servers allowed a call
        self.topic = f"soak-{os.urandom(4).hex()}"
        self.kafka = {"COUNTERFOIL_KAFKA": broker.address, "COUNTERFOIL_KAFKA_TOPIC": self.topic}
        self.cold = {"COUNTERFOIL_ARCHIVE_URL": (folder / "cold").as_uri()}
        self.vault, self.issuer = stack.enter_context(Vault()), stack.enter_context(Issuer())
        self.stamper, self.authority = (
            stack.enter_context(OpenSslAuthority(folder / "stamps")),
            Authority(folder / "tls"),
        )
        self.certificate, outside = self.authority.issue("b"), soft_hsm(folder / "hsm", "hsm.example.com/synthetic")
        outside |= self.vault.env | {"COUNTERFOIL_STAMP_WITH": self.stamper.url, "COUNTERFOIL_STAMP_EVERY": "2"}
        self._outside = outside
        self.witness_key = self.command("signing-key", "hsm").stdout.strip()
        stack.callback((behind := Wire(cluster.port)).close)
        self._behind_pooler, self.pooler = behind, stack.enter_context(Pooler(behind.port, backends=40))
        self.entries = {}  # by seq, as exports have shown them, since some expire
        made = json.loads(self.command("init", "--origin", "soak.example.com/synthetic", "--json").stdout)
        self.admin_key, self.verifier_key = made["admin_key"], made["verifier_key"]
        shutil.copytree(folder / "a", folder / "b")
        self.servers, self.clients, self.must_drain = [], None, False
        for name in "ab":
            stack.callback((wire := Wire(cluster.port if name == "a" else self.pooler.port)).close)
            url = self.database.replace(f":{cluster.port}/", f":{wire.port}/")
            settings = {"COUNTERFOIL_DATABASE_URL": url, "SOAK_BUG": bug or "", **self.kafka, **self.cold, **outside}
            tls = ssl.create_default_context(cafile=self.authority.path) if name == "b" else None
            settings |= {"COUNTERFOIL_TLS_CERT": str(self.certificate)} if tls else {"COUNTERFOIL_WORKERS": "2"}
            self.servers.append(Part(name, folder, ["serve"], settings, tls))
            self.servers[-1].wire = wire
        self.mirror = Part("mirror", folder, ["mirror", "--key", self.verifier_key], self.kafka)
        for part in (*self.servers, self.mirror):
            stack.callback(part.kill)
            part.start()
        self.recover()

    def command(self, *arguments, seconds=None):
        """On the first server's home, and straight to the database. After ``seconds`` it is killed."""
        settings = {"COUNTERFOIL_HOME": str(self.folder / "a"), "COUNTERFOIL_DATABASE_URL": self.database}
        command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
        environment = CLEAN | settings | self.kafka | self.cold | self._outside
        with psutil.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                said = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                for one in (*process.children(), process):
                    with suppress(psutil.NoSuchProcess):
                        one.kill()
                said = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, *said)

    def take_entries(self):
        """What was seen before is replaced, so the checker would find any change."""
        path = self.folder / "log.jsonl"
        until(lambda: self.command("export", path, "--force").returncode == 0, "the log is exported")
        lines = [line for line in path.read_text().split("\n") if line.startswith('{"event"')]
        self.entries |= {json.loads(line)["event"]["seq"]: line for line in lines}

    def move_to(self, cluster):
        """As a proxy or a floating address would."""
        self.database = self.database.replace(f":{self.cluster.port}/", f":{cluster.port}/")
        self.cluster = cluster
        for wire in (self.servers[0].wire, self._behind_pooler):
            wire.target = ("127.0.0.1", cluster.port)

    def postgres(self, program, *arguments):
        self.cluster.run(program, *arguments, "--dbname", self.database)

    def request(self, part, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.admin_key}"}
        reply = httpx2.request(
            method, part.url + path, json=body, headers=headers, trust_env=False, timeout=60, verify=part.tls or False
        )
        return reply.raise_for_status()

    def recover(self):
        for part in (*self.servers, self.mirror):
            until(part.is_ready, f"{part.name} is ready")

    def work_a_while(self):
        moment = time.monotonic()
        for server in self.servers:
            until(partial(self.clients.allowed_since, moment, server), f"{server.name} allows a call")

    def drain_spools(self):
        for server in self.servers:
            until(
                lambda server=server: (
                    "spooled_denials 0.0" in self.request(server, "GET", "/metrics").text
                    and not any((server.home / "spool").glob("*"))
                ),
                f"{server.name} has recorded its spool",
            )
        self.must_drain = False
