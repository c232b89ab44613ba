import numpy as np
import pytest

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Strength
from dumpscope.heap.lookup import FEW_WORDS, Lookup
from dumpscope.support import compiled


def random_blocks(choice):
    """From one block to thousands, tiny and huge, side by side and terabytes apart."""
    count = choice.choice([1, 2, 40, 3000])
    size = choice.choice([8, 24, 4096, 1 << 27], count, p=[0.5, 0.4, 0.09, 0.01])
    gap = choice.choice([0, 8, 1 << 20, 1 << 40], count, p=[0.6, 0.38, 0.01, 0.01])
    return Allocations(4096 + np.cumsum(size + gap) - size, size)


@pytest.mark.parametrize("seed", range(40))
def test_the_compiled_search_finds_the_blocks_that_a_binary_search_does(seed):
    pytest.importorskip("numba")
    choice = np.random.default_rng(seed)
    blocks = random_blocks(choice)
    ends = blocks.start + blocks.size
    near = np.concatenate([blocks.start - 1, blocks.start, blocks.start + 9, ends - 1, ends, ends + 5000])
    words = choice.permutation(np.r_[near, 0, -1, np.iinfo(np.int64).min, np.iinfo(np.int64).max])
    words = np.r_[words, np.zeros(FEW_WORDS, np.int64)]
    found = Lookup(blocks, 8, compiled.COMPILE_ABOVE_STEPS + 1).pointers(0, words)
    rows = blocks.index(words)
    places = np.flatnonzero(rows >= 0)
    assert (found.address.tolist(), found.target.tolist()) == ((8 * places).tolist(), rows[places].tolist())
    assert np.array_equal(found.strength == Strength.INTERIOR, words[places] - blocks.start[rows[places]] > 8)
