"""Counts in long arrays, where numpy would take several passes."""

import numpy as np

from dumpscope.support.compiled import ALWAYS, is_compiling, tight_loop
from dumpscope.support.ranges import Array


def count_values(values: Array, most: int) -> Array:
    """How often each number from 0 to `most` comes. Any other counts as the nearest of them."""
    if not is_compiling():
        return np.bincount(np.clip(values, 0, most), minlength=most + 1)
    counts = np.zeros(most + 1, np.int64)
    _count_values.run(ALWAYS, values, counts)
    return counts


@tight_loop
def _count_values(values: Array, counts: Array) -> None:
    for row in range(len(values)):
        counts[min(max(values[row], 0), len(counts) - 1)] += 1
