"""A large arena is walked from its start and from its middle at once. Here small ones are, beside the plain walk."""

import pytest

from dumpscope.allocators.glibc import walk
from tests.glibc.test_damage import Copy
from tests.support.reports import opened


def walked(core):
    result = opened(core).allocators["glibc"]
    return result.summary, result.chunks.allocations.start.tolist()


@pytest.fixture
def in_halves(monkeypatch):
    """Walks a core so, and also tells for each guessed middle whether it was given up."""

    def walk_in_halves(core):
        halve, in_vain = walk.Walker._in_halves, []

        def noting(walker, *arguments):
            legs = halve(walker, *arguments)
            in_vain.append(walker._walked_in_vain)
            return legs

        with monkeypatch.context() as patch:
            for name, value in {"SAMPLE_STEPS": 100, "INTERPRETED_STEPS": 0, "WORTH_HALVING": 50_000}.items():
                patch.setattr(walk, name, value)
            patch.setattr(walk.Walker, "_in_halves", noting)
            return walked(core), in_vain

    return walk_in_halves


def test_the_halves_make_the_same_heap(workloads, in_halves):
    core = workloads.glibc_heap("linked").kernel
    assert in_halves(core) == (walked(core), [False])


def test_a_middle_that_only_looks_like_a_chunk_is_given_up(workloads, in_halves, monkeypatch):
    core, find = workloads.glibc_heap("linked").kernel, walk.Walker._first_chained
    expected = walked(core)
    monkeypatch.setattr(walk.Walker, "_first_chained", lambda *arguments: find(*arguments) + 16)
    assert in_halves(core) == (expected, [True])


@pytest.mark.parametrize(("places", "in_vain"), [([0.1, 0.2, 0.3], [True]), ([0.7], [False]), ([0.5], [True])])
def test_damage_in_either_half_is_found_as_before(workloads, tmp_path, in_halves, places, in_vain):
    copy = Copy(workloads.glibc_heap("linked").kernel, tmp_path)
    blocks = copy.chunks.allocations.start
    for place in places:
        copy.write(blocks[int(place * len(blocks))] - 8, 0x4141414141414141)
    expected = walked(copy.path)
    assert len(expected[0].damage) == len(places)
    assert in_halves(copy.path) == (expected, in_vain)
