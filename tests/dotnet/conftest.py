import functools
import shutil

import pytest

from tests.dotnet.runs import run_gc_heap


@pytest.fixture(scope="session")
def gc_heap(tmp_path_factory):
    """Each distinct request runs once."""
    folder = tmp_path_factory.mktemp("dotnet")

    @functools.cache
    def run(*arguments, **options):
        return run_gc_heap(folder / str(run.cache_info().misses), *arguments, **options)

    yield run
    shutil.rmtree(folder)
