"""Runs faults under load, and gathers the evidence that the checker judges."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from tests.soak.clients import Clients
from tests.soak.deployment import Deployment, Stuck, until
from tests.soak.faults import catalogue
from tests.support.harness import copy_of
from tests.support.kafka import Kafka

OVERLAP = 0.4  # how often a fault is joined by the next, if they strike different parts


def schedule(faults, chance, total):
    """Shuffled rounds of the whole catalogue, so that every kind comes up."""
    names = [name for _ in range(0, total, len(faults)) for name in chance.sample(sorted(faults), len(faults))][:total]
    while names:
        parts = {faults[name][0] for name in names[:2]}
        together = len(parts) == 2 and "all" not in parts and chance.random() < OVERLAP
        yield [names.pop(0) for _ in range(1 + together)]


def run(folder, cluster, broker, seed, total=0, steps=None, bug=None):
    """``steps`` names the faults, in place of ``total`` drawn ones. The seed fixes the faults, but not their timing."""
    chance, stuck, injected = random.Random(seed), None, []
    with ExitStack() as stack:
        deployment = Deployment(stack, folder, cluster, broker, bug)
        faults = catalogue(deployment)
        try:
            with Clients(deployment, seed) as deployment.clients, ThreadPoolExecutor() as pool:
                deployment.work_a_while()
                for names in steps or schedule(faults, chance, total):
                    began, injected = time.monotonic(), [*injected, *names]
                    print(f"{len(injected):4} {' and '.join(names)}", end="", flush=True)
                    running = [
                        pool.submit(faults[name][1], deployment, random.Random(chance.random())) for name in names
                    ]
                    for fault in running:
                        fault.result()
                    deployment.recover()
                    deployment.work_a_while()
                    if deployment.must_drain:
                        deployment.drain_spools()
                    print(f", {time.monotonic() - began:.1f} s", flush=True)
            deployment.drain_spools()
            deployment.take_entries()
            views = _settled_views(deployment)
            verified = deployment.command("verify", "--deep", "--authority", deployment.stamper.chain)
            _stand_still(deployment)
        except Stuck as error:
            stuck, views, verified = str(error), {}, None
        stuck = stuck or (verified.stdout if verified.returncode and not bug else None)
        found = {"views": views, "stuck": stuck, "faults": injected, "resumptions": deployment.resumptions}
        return _evidence(deployment) | found


def _settled_views(deployment):
    """What each part says is active, and what replay says."""
    views, first = {}, deployment.servers[0]
    replayed = deployment.request(first, "POST", "/v1/replay", {}).json()
    views["replay"] = _active(replayed["agents"], replayed["tasks"])

    def is_level():
        return (
            len({deployment.request(part, "GET", "/log/checkpoint").text for part in (first, deployment.mirror)}) == 1
        )

    until(is_level, "the mirror is level")
    for part in (*deployment.servers, deployment.mirror):
        views[part.name] = _active(*(_listing(deployment, part, name) for name in ("agents", "tasks")))
    return views


def _stand_still(deployment):
    """Servers record things unasked, such as timestamps, so the copies can be compared only once they have ended."""
    for server in deployment.servers:
        server.kill()

    def is_level():
        with psycopg.connect(deployment.database) as connection:
            [note] = connection.execute("SELECT checkpoint FROM head FOR UPDATE").fetchone()
        relayed = deployment.command("relay", "--once").returncode == 0
        return relayed and deployment.request(deployment.mirror, "GET", "/log/checkpoint").content == note

    until(is_level, "the mirror has the whole log")


def _listing(deployment, part, name):
    page = deployment.request(part, "GET", f"/v1/{name}").json()
    found = page[name]
    while page["next"]:
        page = deployment.request(part, "GET", f"/v1/{name}?after={page['next']}").json()
        found += page[name]
    return found


def _active(agents, tasks):
    ids = [one["agent_id"] for one in agents if one["status"] == "active"]
    return sorted(ids + [one["task_id"] for one in tasks if one["status"] == "active"])


def _evidence(deployment):
    topic = Kafka(deployment.broker.address)
    topic.topic = deployment.topic
    with psycopg.connect(deployment.database) as connection:
        hot = {seq: entry.decode() for seq, entry in connection.execute("SELECT seq, unpacked(entry) FROM entries")}
    earlier = {seq: entry for seq, entry in deployment.entries.items() if seq < min(hot)}
    entries = [entry for _, entry in sorted((earlier | hot).items())]
    mirrored = [entry.decode() for entry in copy_of(deployment.mirror.home).entries()]
    published = {record.value.decode() for record in topic.records() if not record.value.startswith(b"{")}
    kept = {(part.home / "checkpoint").read_text() for part in deployment.servers}
    return {
        "verifier_key": deployment.verifier_key,
        "entries": entries,
        "mirror": mirrored,
        "history": deployment.clients.history,
        "starts": {server.name: server.starts for server in deployment.servers},
        "skews": {server.name: server.skews for server in deployment.servers},
        "pauses": deployment.clients.pauses,
        "checkpoints": sorted(deployment.clients.checkpoints | published | kept),
        "sent": sorted({note for server in deployment.servers for note in server.wire.checkpoints}),
        "time": time.strftime("%Y-%m-%dT%H:%M:%S.999999Z", time.gmtime()),
    }
