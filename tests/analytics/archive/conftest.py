"""Each test gets a copy of its module's ``original`` log."""

import shutil

import pytest

from counterfoil.api.settings import Settings
from tests.support.harness import Log


@pytest.fixture
def log(original, tmp_path):
    shutil.copytree(original[0], tmp_path / "home")
    with Log(Settings(tmp_path / "home"), original[1]) as copy:
        yield copy
