"""Each fault does its harm, lets it last a while, and takes it away."""

import json
import resource
import signal
import time
from contextlib import suppress
from functools import partial

import psutil
import psycopg

from infra.postgres import Cluster
from tests.soak.deployment import Stuck, until
from tests.support.standby import cut_off, make_synchronous

RESUME_SECONDS = 5


def linger(chance):
    """Sometimes past a request's deadline, Postgres's idle limit or the store's own timeout."""
    time.sleep(chance.choice([0.2, 0.2, 0.7, 0.7, 2, 3.5, 6]))


def kill(part, deployment, chance):
    part.kill()
    part.start()


def pause(part, deployment, chance):
    part.signal_all(signal.SIGSTOP)
    linger(chance)
    part.signal_all(signal.SIGCONT)


def fill_disk(part, deployment, chance):
    process = part.process
    process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    linger(chance)
    with suppress(psutil.NoSuchProcess):
        for one in (process, *process.children()):
            one.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    deployment.must_drain = True  # what it spooled meanwhile is in memory alone


def cut(server, deployment, chance):
    server.wire.refusing = True
    server.wire.cut()
    linger(chance)
    server.wire.refusing = False


def stall(server, deployment, chance):
    server.wire.flowing.clear()
    linger(chance)
    server.wire.flowing.set()


def _after_commit(server, trap):
    server.wire.sprung.clear()
    server.wire.trap = trap
    until(server.wire.sprung.is_set, f"{server.name} commits")


def cut_after_commit(server, deployment, chance):
    _after_commit(server, server.wire.cut)


def stall_after_commit(server, deployment, chance):
    _after_commit(server, server.wire.flowing.clear)
    stall(server, deployment, chance)


def kill_after_commit(server, deployment, chance):
    _after_commit(server, partial(server.signal_all, signal.SIGKILL))
    kill(server, deployment, chance)


def jump_clock(server, deployment, chance):
    server.skew_clock(chance.choice([-86_400, -60, -4, 4, 60, 86_400]))
    linger(chance)
    server.skew_clock(0)


def kill_relay(server, deployment, chance):
    for child in set(server.process.children()) - set(_workers(server, "")):
        with suppress(psutil.NoSuchProcess):
            child.kill()


def _workers(server, kind):
    found = []
    for child in server.process.children():
        with suppress(psutil.NoSuchProcess):
            found += [child] * (f".workers.{kind}" in " ".join(child.cmdline()))
    return found


def strike_workers(kind, number, server, deployment, chance):
    """One of them or all. Half of the time it is just after a commit was sent, while answers are owed."""
    workers = until(partial(_workers, server, kind), f"{server.name} has a {kind} process")
    struck = chance.sample(workers, chance.randint(1, len(workers)))

    def strike(number=number):
        for worker in struck:
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(number)

    _after_commit(server, strike) if chance.random() < 0.5 else strike()
    linger(chance)
    strike(signal.SIGCONT)


def kill_postgres(deployment, chance):
    deployment.cluster.kill()
    deployment.cluster.start()


def start_without_postgres(deployment, chance):
    """It knows only the keys in its snapshot, and counts the other callers."""
    server = chance.choice(deployment.servers)
    deployment.cluster.kill()
    kill(server, deployment, chance)
    until(lambda: deployment.request(server, "GET", "/healthz"), f"{server.name} has started")
    linger(chance)
    deployment.cluster.start()
    if server.process.poll() is not None:
        raise Stuck(f"{server.name} ended while Postgres was away.")
    deployment.work_a_while()
    deployment.drain_spools()
    time.sleep(1.5)  # for its count, which is in memory alone


def hold_snapshot(deployment, chance):
    """As pg_dump does."""
    with psycopg.connect(deployment.database) as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"), dump.execute("SELECT count(*) FROM entries")
        linger(chance)
        deployment.work_a_while()


def kill_pooler(deployment, chance):
    deployment.pooler.kill()
    deployment.pooler.start()


def pause_pooler(deployment, chance):
    deployment.pooler.send_signal(signal.SIGSTOP)
    linger(chance)
    deployment.pooler.send_signal(signal.SIGCONT)


def pause_postgres(deployment, chance):
    deployment.cluster.signal_all(signal.SIGSTOP)
    linger(chance)
    deployment.cluster.signal_all(signal.SIGCONT)


def fill_postgres_disk(deployment, chance):
    """Postgres panics when it cannot write its WAL, so it has to be started again."""
    deployment.cluster.limit_file_size("0")
    linger(chance)
    kill_postgres(deployment, chance)


def fail_over(deployment, chance):
    """The primary gets a synchronous standby, and is killed under load."""
    primary = deployment.cluster
    standby = deployment.stack.enter_context(Cluster(standby_of=primary))
    make_synchronous(primary)
    deployment.work_a_while()
    time.sleep(chance.random())
    primary.kill()
    linger(chance)
    standby.ask("SELECT pg_promote()")
    promoted = time.monotonic()
    deployment.move_to(standby)
    deployment.work_a_while()
    deployment.resumptions.append(time.monotonic() - promoted)
    if deployment.resumptions[-1] > RESUME_SECONDS:
        raise Stuck(f"Deciding resumed only {deployment.resumptions[-1]:.1f} s after a promotion.")
    primary.close()


def fail_over_with_loss(deployment, chance):
    """An asynchronous standby takes over without the last commits, of which one server never heard."""
    primary, (blind, seeing) = deployment.cluster, chance.sample(deployment.servers, 2)
    standby = deployment.stack.enter_context(Cluster(standby_of=primary))
    _cut_off(blind)
    cut_off(primary, standby)
    moment = time.monotonic()
    until(lambda: deployment.clients.allowed_since(moment, seeing), f"{seeing.name} allows a call")
    _cut_off(seeing)
    until(lambda: deployment.command("relay", "--once").returncode == 0, "all is in Kafka")
    primary.kill()
    standby.ask("SELECT pg_promote()")
    deployment.move_to(standby)
    for server in (blind, seeing):
        server.wire.refusing = False
        time.sleep(chance.choice([1, 3]))
    _restore(deployment)
    primary.close()


def _cut_off(server):
    server.wire.refusing = True
    server.wire.cut()


def _restore(deployment):
    done = deployment.command("restore", "--key", deployment.verifier_key, "--json")
    if done.returncode or not json.loads(done.stdout)["restored"]:
        raise Stuck(f"The restore failed: {done.stdout}")


def kill_kafka(deployment, chance):
    deployment.broker.kill()
    deployment.broker.start()


def pause_kafka(deployment, chance):
    deployment.broker.send_signal(signal.SIGSTOP)
    linger(chance)
    deployment.broker.send_signal(signal.SIGCONT)


def rotate_key(deployment, chance):
    """It is wrapped by Vault, and no file is copied."""
    server = chance.choice(deployment.servers)
    until(lambda: deployment.request(server, "POST", "/v1/signing-keys/rotate", {}), "the key is rotated")


def pause_kms(deployment, chance):
    """Sometimes just after a rotation. Both servers must go on meanwhile."""
    if chance.random() < 0.5:
        rotate_key(deployment, chance)
    deployment.vault.send_signal(signal.SIGSTOP)
    linger(chance)
    deployment.work_a_while()
    deployment.vault.send_signal(signal.SIGCONT)


def lose_hsm(deployment, chance):
    away = (tokens := deployment.folder / "hsm/tokens").rename(deployment.folder / "hsm/away")
    linger(chance)
    deployment.work_a_while()
    away.rename(tokens)


def stall_stamper(deployment, chance):
    stamper = deployment.stamper
    stamper.answer = lambda request: time.sleep(3) or (500, b"")
    linger(chance)
    deployment.work_a_while()
    stamper.answer = stamper.reply


def lose_issuer(deployment, chance):
    """It comes back with a new key, which signs from then on."""
    deployment.issuer.is_away = True
    deployment.issuer.rotate()
    linger(chance)
    deployment.issuer.is_away = False


def renew_certificate(deployment, chance):
    deployment.certificate.write_text("Half written")
    linger(chance)
    deployment.authority.issue("b", to=deployment.certificate)


def restore_backup(deployment, chance):
    """Both servers meet a database that has gone back, one of them freshly started, until Kafka refills it."""
    deployment.postgres("pg_dump", "--format=custom", "--compress=0", "--file=backup")
    deployment.work_a_while()
    for server in deployment.servers:
        _cut_off(server)
    until(lambda: deployment.command("relay", "--once").returncode == 0, "all is in Kafka")
    deployment.postgres("pg_restore", "--clean", "--single-transaction", "backup")
    for server in deployment.servers:
        server.wire.refusing = False
    kill(chance.choice(deployment.servers), deployment, chance)
    time.sleep(5)
    _restore(deployment)


def _killed_then_finished(deployment, chance, *arguments):
    for _ in range(2):
        deployment.command(*arguments, seconds=chance.uniform(0.7, 4))
    until(lambda: deployment.command(*arguments).returncode == 0, f"`{arguments[0]}` is done")


def kill_offload(deployment, chance):
    """The first does not wait for the witness, which in a young log may have cosigned too little for any to move."""
    quorum = ["--quorum", 0] * (not any((deployment.folder / "cold").glob("*/*/*")))
    _killed_then_finished(deployment, chance, "offload", "--keep-events", chance.choice([1, 300]), *quorum)


def kill_expiry(deployment, chance):
    """Of all that has been offloaded, once Kafka has it."""
    deployment.take_entries()
    cold = json.loads(deployment.command("retention", "show", "--json").stdout)["cold_size"]
    status = partial(deployment.request, deployment.servers[0], "GET", "/v1/status")
    until(lambda: status().json()["kafka"]["size"] >= cold, "Kafka has what is cold")
    _killed_then_finished(deployment, chance, "expire", "--before", "now", "--reason", "A drill", "--yes")


def lose_cold_tier(deployment, chance):
    """A server that has lost its snapshot too must start and decide meanwhile."""
    (cold := deployment.folder / "cold").mkdir(exist_ok=True)
    away, server = cold.rename(cold.with_name("away")), chance.choice(deployment.servers)
    server.kill()
    (server.home / "snapshot").unlink(missing_ok=True)
    deployment.recover()
    deployment.work_a_while()
    away.rename(cold)


def catalogue(deployment):
    """Name -> the part that it strikes, and the fault. Those that strike "all" overlap with no other."""
    faults = {
        "rotate_key": ("all", rotate_key),
        "restore_backup": ("all", restore_backup),
        "kill_offload": ("cold", kill_offload),
        **{fault.__name__: ("all", fault) for fault in (kill_expiry, lose_cold_tier, fail_over)},
        **{fault.__name__: ("all", fault) for fault in (fail_over_with_loss, start_without_postgres, pause_kms)},
        **{fault.__name__: ("pooler", fault) for fault in (kill_pooler, pause_pooler)},
        **{fault.__name__: ("all", fault) for fault in (lose_hsm, stall_stamper)},
        "lose_issuer": ("issuer", lose_issuer),
        "hold_snapshot": ("all", hold_snapshot),
        "renew_certificate": ("b", renew_certificate),
        **{fault.__name__: ("postgres", fault) for fault in (kill_postgres, pause_postgres, fill_postgres_disk)},
        **{fault.__name__: ("kafka", fault) for fault in (kill_kafka, pause_kafka)},
    }
    wired = (cut, stall, cut_after_commit, stall_after_commit, kill_after_commit, jump_clock, kill_relay)
    for part in (*deployment.servers, deployment.mirror):
        for fault in (kill, pause, fill_disk, *(wired if part.wire else ())):
            faults[f"{fault.__name__}:{part.name}"] = part.name, partial(fault, part)
    for kind in ("front", "signer"):
        for verb, number in {"kill": signal.SIGKILL, "pause": signal.SIGSTOP}.items():
            faults[f"{verb}_{kind}:a"] = "a", partial(strike_workers, kind, number, deployment.servers[0])
    return faults
