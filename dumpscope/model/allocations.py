from dataclasses import dataclass
from typing import Any

import numpy as np

from dumpscope.model.ranges import Array, Ranges, signed


@dataclass(frozen=True, eq=False)
class Allocations:
    """The blocks that malloc has handed out and not got back, mmapped ones included, sorted by address."""

    start: Array  # int64: the pointer that malloc returned
    size: Array  # the usable bytes from there: int32, unless their sum is too large for that

    def __len__(self) -> int:
        return len(self.start)

    def index(self, addresses: Array) -> Array:
        """The block that holds each address, or -1."""
        if not len(self):
            return np.full(len(addresses), -1)
        row = np.searchsorted(self.start, addresses, "right") - 1
        return np.where(addresses - self.start[row] < self.size[row], row, -1)


@dataclass(frozen=True, eq=False)
class Freed:
    """The chunks that malloc has got back. Their union would be as large again, so they stay apart."""

    in_bins: Ranges
    cached: Ranges

    def __contains__(self, address: int) -> bool:
        return bool(self.holds(np.array([signed(address)]))[0])

    def holds(self, addresses: Array) -> Array:
        return (self.in_bins.index(addresses) >= 0) | (self.cached.index(addresses) >= 0)


NOTHING_FREED = Freed(Ranges.of(), Ranges.of())


def narrowest(most: int) -> type[np.signedinteger[Any]]:
    """The type for a long column of values up to `most`. Heaps of many blocks are mostly heaps of small ones."""
    return np.int32 if most < 2**31 - 2**20 else np.int64
