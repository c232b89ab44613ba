"""The words that a thread is working with. Which of them are references is known only to the compiled code."""

import numpy as np

from dumpscope.process.dump import Process, Thread
from dumpscope.report.regions import region_ranges
from dumpscope.support.ranges import Array, Ranges, signed
from dumpscope.support.text import MIB

MAX_STACK_SIZE = 16 * MIB


def thread_words(process: Process, regions: Ranges, thread: Thread) -> Array:
    """Its registers, and then the live part of its stack."""
    words = [np.array([signed(value) for value in thread.registers.values()], np.int64)]
    if thread.sp and (row := regions.row_of(thread.sp)) is not None:
        start = signed(thread.sp) & -process.memory.word_size
        live = Ranges.span(start, min(int(regions.end[row]) - start, MAX_STACK_SIZE)) & process.memory.stored
        words += [process.memory.words(low, high - low).astype(np.int64) for low, high in live]
    return np.concatenate(words)


def ranges_on_stacks(process: Process, spans: Ranges) -> dict[int, list[int]]:
    """By their starts, the ends of what may be ranges: two neighbouring words that ascend, within one of the spans."""
    found: dict[int, list[int]] = {}
    regions = region_ranges(process.regions)
    for thread in process.threads:
        words = thread_words(process, regions, thread)
        span = spans.index(words[:-1])
        for place in np.flatnonzero((span >= 0) & (words[:-1] < words[1:]) & (words[1:] <= spans.end[span])).tolist():
            found.setdefault(int(words[place]), []).append(int(words[place + 1]))
    return found
