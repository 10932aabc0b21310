"""A log, a server and the command line, as tests drive them."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import cache

import httpx2
import msgspec
import psycopg
from pydantic import TypeAdapter

from counterfoil.analytics.answers import Rows
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.catalog import OPERATIONS, perform
from counterfoil.api.service.core import Service
from counterfoil.api.service.forensics.operations import Tabular
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.service.operation import Download
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.format.packing import unpack
from counterfoil.ledger.format.times import system_clock
from counterfoil.ledger.verify.sources import StoreSource

ORIGIN = "test.example.com/log"
CALL = {"agent_id": "bot", "task_id": "job", "action": "repo.read", "resource": "repo:acme/api@main"}
TASK = {"agent_id": "bot", "allowed_actions": ["repo.read"], "scope": {"repo": "acme/api"}, "ttl_seconds": 3600}


@cache
def answer_type(kind):
    return TypeAdapter(Rows if issubclass(kind, Tabular) else kind.ANSWER)


def checked_call(service, caller, operation, fields):
    """Every answer that a test gets must be of its operation's type, with no member that the type lacks."""
    kind = OPERATIONS[operation]
    answer = perform(service, caller, parse_request(kind, fields))
    if not isinstance(answer, Download):
        answer_type(kind).validate_json(msgspec.json.encode(answer), strict=True, extra="forbid")
    return answer


class FakeClock:
    """Starts some days ago and stands still until it is moved."""

    def __init__(self, days_ago=10):
        self.now = system_clock().replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=days_ago)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)


class Log:
    def __init__(self, settings, made, clock=system_clock):
        self.settings, self.made, self.clock = settings, made, clock
        self.admin_key, self.vkey = made["admin_key"], made["verifier_key"]
        self._service = None

    @classmethod
    def create(cls, settings, clock=system_clock, origin=ORIGIN, **options):
        return cls(settings, issuing.init(settings, origin, clock=clock, **options), clock)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def service(self):
        self._service = self._service or Service(self.settings, clock=self.clock, deadline_seconds=30)
        return self._service

    def close(self):
        """The next use opens it again, as a restart would."""
        if self._service:
            self._service.close()
            self._service = None

    def elsewhere(self, home):
        """The same log as another machine has it: the same keys in a home of its own."""
        shutil.copytree(self.settings.home / "keys", home / "keys")
        shutil.copy(self.settings.home / "log.vkey", home)
        return Log(replace(self.settings, home=home), self.made, self.clock)

    def call(self, operation, key=None, idempotency_key=None, **fields):
        caller = Caller.with_key(key or self.admin_key, idempotency_key)
        return checked_call(self.service, caller, operation, fields)

    def agent(self, agent_id="bot"):
        return self.call("register_agent", agent_id=agent_id)["api_key"]

    def task(self, task_id="job", **fields):
        return self.call("issue_task", task_id=task_id, **{**TASK, **fields})

    def ask(self, key=None, **fields):
        return self.call("authorize", key, **{**CALL, **fields})

    def populate(self, decisions=0):
        """Agent `bot` with task `job`, in events 3 to 5. Returns the agent's key."""
        key = self.agent()
        self.task()
        for number in range(decisions):
            self.ask(key, action="repo.write" if number % 3 == 2 else "repo.read", context={"n": number})
        return key

    def entries(self):
        return [unpack(bytes(entry)) for (entry,) in self.sql("SELECT entry FROM entries ORDER BY seq")]

    def events(self, kind=None):
        events = [json.loads(entry)["event"] for entry in self.entries()]
        return [event for event in events if kind in (None, event["type"])]

    def checkpoint(self):
        return self.service.store.head().checkpoint()

    def verify(self, deep=False, held=()):
        return verify_log(StoreSource(self.service.store), [VerifierKey.parse(self.vkey)], held, deep)

    def rows(self, sql, **fields):
        return self.call("query", sql=sql, limit=10_000, **fields)["rows"]

    def sql(self, statement, parameters=()):
        """Straight to the database, as its owner."""
        if self.settings.database_url:
            with psycopg.connect(self.settings.database_url, autocommit=True) as connection:
                cursor = connection.execute(statement.replace("?", "%s"), parameters or None)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.settings.home / "ledger.sqlite3", isolation_level=None)) as connection:
            return connection.execute(statement, parameters).fetchall()

    @property
    def environment(self):
        database = {"COUNTERFOIL_DATABASE_URL": self.settings.database_url} if self.settings.database_url else {}
        cold = {"COUNTERFOIL_ARCHIVE_URL": self.settings.archive_url} if self.settings.archive_url else {}
        return {"COUNTERFOIL_HOME": str(self.settings.home), **database, **cold}

    def cli(self, *arguments, **options):
        return cli(*arguments, env={**self.environment, **options.pop("env", {})}, **options)


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def cli(*arguments, env=None, expect=0, cwd=None):
    command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return Result(command, done.returncode, done.stdout, done.stderr)


class Server:
    def __init__(self, log, env=None, port=0, verify=True, **options):
        self.log = log
        self.output = log.settings.home.parent / f"server-{time.monotonic_ns()}.log"
        with self.output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "counterfoil", "serve", "--port", str(port)],
                env={**os.environ, **log.environment, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
                text=True,
                **options,
            )
        line = self.process.stdout.readline()
        assert "://" in line, self.output.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False, verify=verify)

    def request(self, method, path, key=None, headers=(), **options):
        authorization = {} if key is False else {"Authorization": f"Bearer {key or self.log.admin_key}"}
        return self.http.request(method, path, headers={**authorization, **dict(headers)}, **options)

    def get(self, path, key=None, **options):
        return self.request("GET", path, key, **options)

    def post(self, path, body=None, key=None, **options):
        return self.request("POST", path, key, json=body, **options)

    def ask(self, key=None, **fields):
        return self.post("/v1/authorize", {**CALL, **fields}, key)

    def cli(self, *arguments, key=None, **options):
        """From a folder with no home, as someone with only an API key."""
        remote = {"COUNTERFOIL_URL": self.url, "COUNTERFOIL_API_KEY": key or self.log.admin_key}
        return cli(*arguments, env={**remote, "COUNTERFOIL_HOME": "/nonexistent"}, **options)

    def stop(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(30)
        self.process.stdout.close()


class Running:
    """A command that goes on until it is stopped."""

    def __init__(self, folder, arguments, env):
        self._output = folder / f"{arguments[0]}-{time.monotonic_ns()}.log"
        with self._output.open("wb") as output:
            command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
            environment = {**os.environ, **(env or {})}
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    @property
    def output(self):
        return self._output.read_text()

    def said(self, pattern):
        def found():
            ended, match = self.process.poll() is not None, re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return eventually(found)

    @property
    def url(self):
        return self.said(r" on (https?://\S+)")[1]

    def get(self, path, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx2.get(self.url + path, headers=headers, trust_env=False, timeout=30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        status = self.process.wait(30)
        assert "Traceback" not in self.output, self.output
        return status


def metric(response, name):
    found = re.search(rf"^counterfoil_{re.escape(name)} (\S+)$", response.text, re.M)
    return found and float(found[1])


def copy_of(home):
    """The embedded store in another home, such as a mirror's."""
    return Log(Settings(home), {"admin_key": None, "verifier_key": None})


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.05)
    return result
