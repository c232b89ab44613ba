from dataclasses import dataclass

import numpy as np

from dumpscope.model.ranges import Array


@dataclass(frozen=True, eq=False)
class Allocations:
    """The blocks that malloc has handed out and not got back, mmapped ones included, sorted by address."""

    start: Array  # int64: the pointer that malloc returned
    size: Array  # int64: the usable bytes from there

    def __len__(self) -> int:
        return len(self.start)

    def index(self, addresses: Array) -> Array:
        """The block that holds each address, or -1."""
        if not len(self):
            return np.full(len(addresses), -1)
        row = np.searchsorted(self.start, addresses, "right") - 1
        return np.where(addresses - self.start[row] < self.size[row], row, -1)
