"""kill -9 of each part, under load. The mirror must still reach the server's root."""

import time

import psutil
import pytest

from tests.support.harness import cli, copy_of, eventually, metric
from tests.support.kafka import Kafka
from tests.support.load import Load


@pytest.mark.parametrize("victim", ["broker", "relay", "relay inside the server", "mirror"])
def test_the_mirror_reaches_the_root_after_a_kill(postgres, broker, serve, start, tmp_path, victim):
    key, kafka, home = postgres.populate(), Kafka(broker.address), tmp_path / "mirror"
    server = serve(postgres, env=None if victim == "relay" else kafka.env)
    starters = {
        "relay": lambda: start("relay", env={**postgres.environment, **kafka.env}),
        "mirror": lambda: start("mirror", "--key", postgres.vkey, "--home", home, env=kafka.env),
    }
    running = {name: starters[name]() for name in {"mirror", victim} & set(starters)}

    def copied():
        checkpoint = home / "checkpoint"
        return checkpoint.read_text() if checkpoint.exists() else ""

    def copy_moves():
        before = copied()
        eventually(lambda: copied() != before, 90)

    with Load([server], key, clients=4) as load:
        copy_moves()
        for _ in range(1 if victim == "broker" else 2):
            copy_moves()
            if victim == "broker":
                broker.kill()
                try:
                    eventually(lambda: metric(server.get("/metrics"), "kafka_relaying") == 0, 60)
                    assert load.allowed_since(time.monotonic() - 2)
                    assert metric(server.get("/metrics"), "kafka_lag_entries") > 0
                    assert "cannot be used" in server.cli("status").stdout
                finally:
                    broker.start()
            elif victim in running:
                running[victim].kill()
                running[victim] = starters[victim]()
            else:
                for child in psutil.Process(server.process.pid).children():
                    child.kill()
            time.sleep(0.5)
            copy_moves()
    assert {one.status for one in load.exchanges} == {200}
    eventually(lambda: copied() == postgres.checkpoint().note, 90)
    load.assert_every_answer_is_in(copy_of(home).entries())
    assert running["mirror"].stop() == 0
    cli("verify", "--deep", "--key", postgres.vkey, "--home", home)
