"""Reading arrays of words in steps, beside reading them one by one. The memory is made up, with gaps in it."""

import numpy as np
import pytest

from dumpscope.process.memory import AddressSpace
from dumpscope.runtimes.cpython import slots
from dumpscope.runtimes.cpython.slots import Slots, filled_slots


@pytest.mark.parametrize("is_compiling", [False, True])
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_every_word_above_zero_comes_once_and_in_order(monkeypatch, is_compiling, step):
    monkeypatch.setattr(slots, "is_compiling", lambda: is_compiling)
    monkeypatch.setattr(slots, "MANY_ADDRESSES", 0)
    monkeypatch.setattr(slots, "WORDS_PER_STEP", step)
    choice = np.random.default_rng(step)
    words = choice.integers(-2, 9, 120)
    memory = AddressSpace(words.tobytes(), [4096, 4424, 4800], [320] * 3, [640, 0, 320])
    for count in choice.integers(0, 12, 60).tolist():
        start = np.where(choice.random(count) < 0.9, 8 * choice.integers(500, 650, count), (1 << 63) - 4096)
        start += choice.random(count) < 0.03  # as in a damaged dump
        some = Slots(np.arange(count) + 5, start, choice.integers(0, 30, count), choice.choice([8, 16, 24], count))
        expected = [
            (row, value)
            for row, first, length, stride in zip(*(column.tolist() for column in some), strict=True)
            for (value,) in (memory.unpack("q", first + place * stride) or (0,) for place in range(length))
            if value > 0
        ]
        parts = list(filled_slots(memory, some))
        assert all(len(part.row) <= step for part in parts)
        assert [pair for part in parts for pair in zip(*part, strict=True)] == expected
