#!/usr/bin/env python3
"""Large buffers, all freed, each between two small bytes objects that survive."""

import truth

COUNT = 500
buffers, SURVIVORS = [None] * COUNT, [None] * COUNT
for number in range(COUNT):
    buffers[number] = b"\1" * (100_000 + number % 2)  # under the mmap threshold
    SURVIVORS[number] = b"\2" * (8000 + number % 2)  # too large for the gaps that start-up left
del buffers
truth.stop("pinned_holes", ["glibc-fragmentation"], survivors=COUNT)
