"""Finds, among some words, those that point into a block in use."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.directory import Directory, directory_of, likely_row, locate
from dumpscope.heap.edges import Strength
from dumpscope.support.compiled import compiles, tight_loop
from dumpscope.support.prefetch import AHEAD, NEXT_PAGE, prefetch
from dumpscope.support.ranges import Array, Ranges, positions, selected

FEW_WORDS = 4096  # numpy is done with so many before a compiled loop has started
FAR_ROWS = 1000
SIEVE_PAGES, _PAGE_BITS = 1 << 19, 12
_POINTER, _INTERIOR = int(Strength.POINTER), int(Strength.INTERIOR)


class Pointers(NamedTuple):
    address: Array  # of the word
    target: Array
    strength: Array

    def where(self, rows: Array | slice) -> "Pointers":
        return Pointers(*selected(self, rows))


NO_POINTERS = Pointers(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.uint8))


class Lookup:
    """A pointer one word into a block counts as one to its start: many libraries keep a size or a count there."""

    def __init__(self, blocks: Allocations, word_size: int, steps: int) -> None:
        self._blocks, self._word, self._steps = blocks, word_size, steps

    def pointers(self, address: int, words: Array) -> Pointers:
        """Their targets are rows of the blocks. They may be views of arrays as long as `words`: copy them to keep."""
        blocks = self._blocks
        if not len(blocks):
            return NO_POINTERS
        if len(words) > FEW_WORDS and compiles(self._steps):
            found = Pointers(*(np.empty(len(words), column.dtype) for column in NO_POINTERS))
            tables = blocks.start, blocks.size, self._directory, self._sieve
            return found.where(slice(_find.run(self._steps, address, words, *tables, self._word, found)))
        places = np.flatnonzero((words >= blocks.start[0]) & (words < blocks.start[-1] + blocks.size[-1]))
        rows = blocks.index(words[places].astype(np.int64, copy=False))
        places, rows = places[rows >= 0], rows[rows >= 0]
        strength = np.where(words[places] - blocks.start[rows] <= self._word, _POINTER, _INTERIOR)
        return Pointers(address + places * words.itemsize, rows.astype(np.int32), strength.astype(np.uint8))

    @cached_property
    def _directory(self) -> Directory:
        return directory_of(self._blocks.start, self._steps)

    @cached_property
    def _sieve(self) -> Array:
        """By page, modulo its length: whether a block may lie there. Empty where nearly all of it would be true.

        Beside a runtime, most pointers lead to its objects, which are no targets. This spares their look-ups.
        """
        blocks = self._blocks
        if len(blocks) > 4 * SIEVE_PAGES or blocks.size.sum() > SIEVE_PAGES << _PAGE_BITS:
            return np.zeros(0, bool)
        pages = Ranges.of(blocks.start >> _PAGE_BITS, ((blocks.start + blocks.size - 1) >> _PAGE_BITS) + 1)
        (row, place), sieve = positions(pages.end - pages.start), np.zeros(SIEVE_PAGES, bool)
        sieve[(pages.start[row] + place) % SIEVE_PAGES] = True
        return sieve


@tight_loop
def _find(
    address: int,
    words: Array,
    start: Array,
    size: Array,
    directory: Directory,
    sieve: Array,
    word: int,
    found: Pointers,
) -> int:
    places, targets, strength = found
    lowest, candidates = start[0], 0
    span = max(start[len(start) - 1] + size[len(start) - 1] - lowest, 0)  # so that two comparisons compile to one
    for place in range(len(words)):
        prefetch(words, place + NEXT_PAGE)
        places[candidates] = place
        candidates += (words[place] - lowest >= 0) & (words[place] - lowest < span)
    if len(sieve):
        unsifted, candidates = candidates, 0
        for place in places[:unsifted]:
            places[candidates] = place
            candidates += sieve[(words[place] >> _PAGE_BITS) & (SIEVE_PAGES - 1)]
    row = count = 0
    for candidate in range(candidates):
        place = places[candidate]
        value = words[place]
        row = min(row + 1, len(start) - 1)  # arrays and lists mostly point to blocks in the order of their making
        if not 0 <= value - start[row] < size[row]:
            before, row = row, locate(directory, start, value)
            if value - start[row] >= size[row]:
                continue
            if abs(row - before) > FAR_ROWS:  # where one pointer leads far away, later ones will too
                ahead = likely_row(directory, words[places[min(candidate + AHEAD, candidates - 1)]])
                prefetch(start, ahead)
                prefetch(size, ahead)
        places[count], targets[count] = address + place * word, row
        strength[count] = _POINTER if value - start[row] <= word else _INTERIOR
        count += 1
    return count
