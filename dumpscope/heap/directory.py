"""Finds the block at any address in a few steps, where a binary search of millions would take twenty cache misses.

stretches:  |--------------------|        |--------|      blocks with no wide gap between them
buckets:    |    |    |    |    |    |    |    |    |     equal parts of those, each with the row of its first block
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dumpscope.support.compiled import compiles, hot_loop
from dumpscope.support.parallel import in_shares, rows_where
from dumpscope.support.ranges import Array
from dumpscope.support.searching import last_at_most, last_near
from dumpscope.support.text import MIB

BLOCKS_PER_BUCKET = 32
CACHED_BUCKETS = 1 << 18  # so many fit in the processor's cache, and so a small heap can have one for each block
WIDE_GAP = 64 * MIB


class Directory(NamedTuple):
    lowest: Array  # the start of each stretch's first block
    highest: Array  # and of its last
    first_bucket: Array  # of each stretch, then their count
    row: Array  # the last block that starts at or before each bucket
    shift: int  # log2 of a bucket's size


def directory_of(start: Array, steps: int) -> Directory:
    """Of blocks that start at these sorted addresses, none of them negative."""
    start = start if len(start) else np.zeros(1, np.int64)
    last = _before_wide_gaps(start)
    lowest, highest = start[np.r_[0, last + 1]], start[np.r_[last, -1]]
    buckets = max(len(start) // BLOCKS_PER_BUCKET, min(len(start), CACHED_BUCKETS) if compiles(steps) else 1)
    shift = (int((highest - lowest).sum()) // buckets | 1).bit_length() - 1
    first = np.r_[0, np.cumsum(((highest - lowest) >> shift) + 2)]  # each bucket needs the one after it
    directory = Directory(lowest, highest, first, np.empty(first[-1], np.int32), shift)
    in_shares(partial(_fill.run, steps, start, directory), len(directory.row))
    return directory


def _before_wide_gaps(start: Array) -> Array:
    def test(rows: slice) -> Array:
        has_none = start[rows.stop] - start[rows.start] <= WIDE_GAP
        return np.zeros(0, bool) if has_none else start[1:][rows] - start[rows] > WIDE_GAP

    return rows_where(test, len(start) - 1)


@hot_loop
def _fill(start: Array, directory: Directory, first_bucket: int, end_bucket: int) -> None:
    lowest, highest, first, rows, shift = directory
    row = 0
    for stretch in range(len(lowest)):
        for bucket in range(max(first[stretch], first_bucket), min(first[stretch + 1], end_bucket)):
            address = min(lowest[stretch] + ((bucket - first[stretch]) << shift), highest[stretch])
            row = rows[bucket] = last_near(start, address, row)


@hot_loop
def likely_row(directory: Directory, address: int) -> int:
    """Guesses the row of the block at an address, as if all those in its bucket had one size."""
    lowest, highest, first, rows, shift = directory
    stretch = last_at_most(lowest, 0, len(lowest), address)
    offset = min(max(address, lowest[stretch]), highest[stretch]) - lowest[stretch]
    bucket, inside = first[stretch] + (offset >> shift), offset & ((1 << shift) - 1)
    return int(rows[bucket] + (inside * (rows[bucket + 1] - rows[bucket]) >> shift))


@hot_loop
def locate(directory: Directory, start: Array, address: int) -> int:
    """The last block that starts at or before an address. If none does, the first."""
    return last_near(start, address, likely_row(directory, address))
