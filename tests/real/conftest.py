import shutil
from functools import cache

import pytest

from tests.real.captures import capture
from tests.real.programs import PROGRAMS


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Captures each program once."""
    folder = tmp_path_factory.mktemp("real")
    yield cache(lambda name, *arguments: capture(PROGRAMS[name], folder / "".join((name, *arguments)), *arguments))
    shutil.rmtree(folder)
