from contextlib import closing

import pytest

from counterfoil.analytics.archive.folder import Archive
from counterfoil.analytics.engines.duck import Engine
from counterfoil.api.settings import Settings
from tests.support.harness import FakeClock, Log
from tests.support.histories import random_steps


@pytest.fixture
def past(tmp_path):
    """A new log whose clock moves only when told to."""
    with Log.create(Settings(tmp_path / "home"), FakeClock()) as made:
        yield made


@pytest.fixture(scope="session")
def tangle(tmp_path_factory):
    """A random history, long enough for one archive segment. Tests only read it."""
    with Log.create(Settings(tmp_path_factory.mktemp("tangle") / "home"), FakeClock()) as made:
        list(random_steps(made, seed=7, steps=1_500))
        yield made


@pytest.fixture
def engine_on():
    """An engine in this process, for tests that ask too many questions to start a worker for each."""

    def start(log, at=None):
        return closing(Engine(Archive(log.service.store, log.service.home).update(), at))

    return start
