"""Sets of addresses, as sorted arrays.

Address arrays are int64 everywhere outside the region table, because numpy and numba turn a mix of uint64 and int64
into floats. The few mappings above 2**63 (the vsyscall page) lose their top bit there, and so still sort last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
LOW_63_BITS = (1 << 63) - 1


def signed(address: int) -> int:
    """The form that an address has in an int64 array."""
    return (int(address) + (1 << 63)) % (1 << 64) - (1 << 63)


def hex_address(address: int) -> str:
    """The form that an address has in a Report."""
    return hex(int(address) % (1 << 64))


def sorted_set(values: Array) -> Array:
    """As `np.unique`, which hashes and is up to twenty times slower on addresses."""
    values = np.sort(values, axis=None)
    return values[np.r_[True, values[1:] != values[:-1]][: len(values)]]


def selected(columns: Iterable[Array], rows: Array | slice) -> list[Array]:
    """Those rows of each column. A mask becomes indexes first: numpy applies those several times as fast."""
    if isinstance(rows, slice):
        return [column[rows] for column in columns]
    indexes = np.flatnonzero(rows) if rows.dtype == bool else rows
    return [column.take(indexes) for column in columns]


def positions(count: Array) -> tuple[Array, Array]:
    """For rows of the given lengths laid end to end: each element's row, and its place in that row."""
    row = np.repeat(np.arange(len(count)), count)
    return row, np.arange(len(row)) - (np.cumsum(count) - count)[row]


def positions_in_steps(count: Array, step: int = 1 << 18) -> Iterator[tuple[Array, Array]]:
    """The same, for at most `step` elements at a time."""
    end = np.cumsum(count)
    for first in range(0, int(end[-1]) if len(end) else 0, step):
        rows = slice(int(np.searchsorted(end, first, "right")), int(np.searchsorted(end, first + step)) + 1)
        skipped = np.maximum(first - (end[rows] - count[rows]), 0)
        row, place = positions(count[rows] - skipped - np.maximum(end[rows] - (first + step), 0))
        yield rows.start + row, place + skipped[row]


def row_holding(start: Array, addresses: Array, end_of: Callable[[Array], Array]) -> Array:
    """In a table sorted by `start`, the row that holds each address, or -1. `end_of` tells where some rows end."""
    if not len(start):
        return np.full(np.shape(addresses), -1)
    row = np.searchsorted(start, addresses, "right") - 1
    return np.where(addresses < end_of(row), row, -1)


def row_at(start: Array, addresses: Array) -> Array:
    """The row that starts exactly at each address, or -1."""
    return row_holding(start, addresses, lambda row: start[row] + 1)


@dataclass(frozen=True, eq=False)
class Ranges:
    """Half-open ranges that are sorted and do not overlap. `Ranges.of` makes that true of any input."""

    start: Array
    end: Array

    @staticmethod
    def of(start: ArrayLike = (), end: ArrayLike = ()) -> Ranges:
        """The union of the given ranges, with neighbours joined."""
        starts, ends = np.asarray(start, np.int64), np.asarray(end, np.int64)
        kept = ends > starts
        starts, ends = starts[kept], ends[kept]
        if not len(starts):
            return Ranges(starts, ends)
        # There is a gap wherever as many ranges have ended as have begun, so the two need not stay in pairs.
        starts.sort(kind="stable")
        ends.sort(kind="stable")
        gap = starts[1:] > ends[:-1]
        return Ranges(starts[np.r_[True, gap]], ends[np.r_[gap, True]])

    @staticmethod
    def span(start: int, size: int) -> Ranges:
        return Ranges.of([signed(start)], [signed(start + size)])

    @staticmethod
    def union(parts: Iterable[Ranges]) -> Ranges:
        every = [Ranges.of(), *parts]
        return Ranges.of(np.concatenate([r.start for r in every]), np.concatenate([r.end for r in every]))

    def __len__(self) -> int:
        return len(self.start)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.start.tolist(), self.end.tolist(), strict=True)

    def __getitem__(self, rows: Array | slice) -> Ranges:
        return Ranges(self.start[rows], self.end[rows])

    def __and__(self, other: Ranges) -> Ranges:
        first = np.searchsorted(other.end, self.start, "right")
        count = np.maximum(np.searchsorted(other.start, self.end) - first, 0)
        mine = np.repeat(np.arange(len(self)), count)
        theirs = np.arange(len(mine)) + np.repeat(first - (np.cumsum(count) - count), count)
        return Ranges(np.maximum(self.start[mine], other.start[theirs]), np.minimum(self.end[mine], other.end[theirs]))

    def __sub__(self, other: Ranges) -> Ranges:
        limits = np.iinfo(np.int64)
        return self & Ranges.of(np.r_[limits.min, other.end], np.r_[other.start, limits.max])

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())

    def index(self, addresses: Array) -> Array:
        """The row that holds each address, or -1."""
        return row_holding(self.start, addresses, self.end.__getitem__)

    def rows_outside(self, addresses: Array) -> Array:
        """The rows of a long, sorted column of addresses that lie in none of our ranges."""
        first, end = np.searchsorted(addresses, self.end), np.searchsorted(addresses, self.start)
        first, end = np.r_[0, first], np.r_[end, len(addresses)]
        gap, place = positions(end - first)
        return first[gap] + place

    def row_of(self, address: int) -> int | None:
        row = int(self.index(np.array([signed(address)]))[0])
        return row if row >= 0 else None

    def overlap(self, start: Array, end: Array) -> Array:
        """How many of our bytes lie in each of the given ranges, which may be in any order."""
        return self._bytes_below(end) - self._bytes_below(start)

    def common_bytes(self, other: Ranges) -> int:
        few, many = sorted((self, other), key=len)
        return int(many.overlap(few.start, few.end).sum())

    def _bytes_below(self, addresses: Array) -> Array:
        if not len(self):
            return np.zeros(len(addresses), np.int64)
        row = np.maximum(np.searchsorted(self.start, addresses, "right") - 1, 0)
        return self._running_total[row] - (self.end[row] - np.clip(addresses, self.start[row], self.end[row]))

    @cached_property
    def _running_total(self) -> Array:
        return np.cumsum(self.end - self.start)
