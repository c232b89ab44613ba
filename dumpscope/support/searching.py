"""Searches of sorted arrays, mostly for hot loops."""

import numpy as np

from dumpscope.support.compiled import compiles, hot_loop
from dumpscope.support.ranges import Array


@hot_loop
def last_at_most(values: Array, low: int, count: int, wanted: int) -> int:
    """Among `count` sorted values from `low` on, the last that is at most `wanted`. If none is, it gives `low`."""
    while count > 1:
        half = count >> 1
        low = low + half if values[low + half] <= wanted else low
        count -= half
    return low


@hot_loop
def last_near(values: Array, wanted: int, near: int) -> int:
    """The same among all the values. It is quick where the answer is close to `near`, as a neighbour's is."""
    low, high, step = near, near + 1, 1
    while low > 0 and values[low] > wanted:
        low, high, step = max(low - step, 0), low, step * 4
    while high < len(values) and values[high] <= wanted:
        low, high, step = high, min(high + step, len(values)), step * 4
    return last_at_most(values, low, high - low, wanted)


def count_at_most(values: Array, ascending: Array) -> Array:
    """As `np.searchsorted(values, ascending, "right")`, which starts nearly afresh for each."""
    if not (len(values) and compiles(steps := len(values) + len(ascending))):
        return np.searchsorted(values, ascending, "right")
    counts = np.empty(len(ascending), np.int64)
    _count_at_most.run(steps, values, ascending, counts)
    return counts


def count_below(values: Array, ascending: Array) -> Array:
    return count_at_most(values, ascending - 1)


@hot_loop
def _count_at_most(values: Array, ascending: Array, counts: Array) -> None:
    row = 0
    for place in range(len(ascending)):
        row = last_near(values, ascending[place], row)
        counts[place] = row + (values[row] <= ascending[place])
