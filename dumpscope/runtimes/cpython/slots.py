"""Arrays of words in the dump, such as containers' items, and reading them a bounded number at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.process.memory import MANY_ADDRESSES, AddressSpace, WordSpace, word_index
from dumpscope.runtimes.cpython.layout import WORD
from dumpscope.support.compiled import ALWAYS, is_compiling, tight_loop
from dumpscope.support.prefetch import AHEAD, prefetch
from dumpscope.support.ranges import Array, positions_in_steps

WORDS_PER_STEP = 1 << 18


class Words(NamedTuple):
    row: Array  # which of the inputs each word came from
    value: Array


class Slots(NamedTuple):
    """From each `start`, `length` words that are `stride` bytes apart."""

    row: Array  # which of the inputs they belong to
    start: Array
    length: Array
    stride: Array

    @staticmethod
    def single(row: Array, address: Array) -> "Slots":
        return Slots(row, address, np.ones(len(row), np.int64), np.full(len(row), WORD))

    def among(self, rows: Array) -> "Slots":
        """Where the inputs were these rows of a larger table."""
        return self._replace(row=rows.take(self.row))


def filled_slots(memory: AddressSpace, slots: Slots) -> Iterator[Words]:
    """The words that are above zero. One list can have most of a heap's objects, so they come in steps."""
    total = int(slots.length.sum())
    if total <= MANY_ADDRESSES or not (is_compiling() and _are_in_word_space(memory, slots)):
        for run, place in positions_in_steps(slots.length, WORDS_PER_STEP):
            value = memory.gather(slots.start[run] + place * slots.stride[run])
            yield Words(slots.row[run[value > 0]], value[value > 0])
        return
    progress = np.zeros(2, np.int64)
    while progress[0] < len(slots.start):
        found = Words(*np.empty((2, min(total, WORDS_PER_STEP)), np.int64))
        count = _read_filled.run(ALWAYS, memory.word_space, slots, progress, found)
        yield Words(found.row[:count], found.value[:count])


def _are_in_word_space(memory: AddressSpace, slots: Slots) -> bool:
    """It has only aligned words, and may lack a piece of the dump."""
    return (
        len(memory.word_space.start) == len(memory.captured)
        and not ((slots.start & (WORD - 1)) * (slots.length > 0)).any()
    )


@tight_loop
def _read_filled(space: WordSpace, slots: Slots, progress: Array, found: Words) -> int:
    """Until `found` is full. `progress` has the run to go on with, and the place in it."""
    words, (rows, starts, lengths, strides), (found_row, found_value) = space.words, slots, found
    run, place, count = progress[0], progress[1], 0
    while run < len(starts) and count < len(found_row):
        some, stride = min(lengths[run] - place, len(found_row) - count), strides[run]
        if some:
            address = starts[run] + place * stride
            first = word_index(space, address, (some - 1) * stride // WORD + 1)
            prefetch(words, first + (starts[min(run + AHEAD, len(starts) - 1)] - address) // WORD)  # if in this piece
            for offset in range(0, some * stride, stride):
                index = first + offset // WORD if first >= 0 else word_index(space, address + offset, 1)
                found_row[count], found_value[count] = rows[run], words[index] if index >= 0 else 0
                count += found_value[count] > 0
        run, place = (run + 1, 0) if place + some == lengths[run] else (run, place + some)
    progress[0], progress[1] = run, place
    return count
