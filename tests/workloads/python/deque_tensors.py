#!/usr/bin/env python3
"""Small arrays kept in a deque, between big aligned temporaries.

Every step strands one 3.4 MiB hole in the glibc heap. Engine "aligned" makes the
posix_memalign(64) call that torch makes, without torch. Engine "numpy" uses plain
malloc and does not grow.
"""

import argparse
import collections
import ctypes

import numpy as np
import truth

FRAME, BATCH = (4, 84, 84), (32, 4, 84, 84)
BATCH_BYTES = 32 * 4 * 84 * 84 * 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mib", nargs="?", type=int, default=250, help="MiB of temporaries in all")
parser.add_argument("--engine", choices=["aligned", "torch", "numpy"], default="aligned")
parser.add_argument("--remedy", choices=["none", "trim", "trim-each", "ring", "nocopy"], default="none")
args = parser.parse_args()
if args.engine == "torch":
    import torch

steps = args.mib * truth.MIB // BATCH_BYTES
replay = collections.deque(maxlen=steps)
ring = np.zeros((steps, *FRAME), np.uint8) if args.remedy == "ring" else None


def step(i):
    frame = np.full(FRAME, i % 251 + 1, np.uint8)
    if ring is None:
        replay.append(frame)
        if args.engine == "aligned":
            # Aligning leaves slivers beside each temporary, and a kept array's own small
            # allocations pin them only if the sizes happen to match. Keep one of every size.
            for size in range(24, 136, 16):
                truth.libc.malloc(size)
    else:
        ring[i] = frame
    batch = np.zeros(BATCH, np.float32)
    if args.remedy == "nocopy":
        return torch.from_numpy(batch) if args.engine == "torch" else batch
    if args.engine == "torch":
        return torch.tensor(batch)
    if args.engine == "numpy":
        return batch.copy()
    block = ctypes.c_void_p()
    if truth.libc.posix_memalign(ctypes.byref(block), 64, BATCH_BYTES):
        raise MemoryError
    ctypes.memmove(block, batch.ctypes.data, BATCH_BYTES)
    truth.libc.free(block)
    return None


rss_before = truth.rollup()["Rss"]
for i in range(steps):
    step(i)
    if args.remedy == "trim-each":
        truth.libc.malloc_trim(0)
if args.remedy == "trim":
    truth.libc.malloc_trim(0)

# Whether the holes form depends on the heap's layout, so the verdict is measured.
stranded = truth.mallinfo()["fordblks"] > steps * BATCH_BYTES // 2
resident = truth.rollup()["Rss"] - rss_before > steps * BATCH_BYTES // 2
truth.stop(
    "deque_tensors",
    ["glibc-fragmentation"] if stranded and resident else [],
    engine=args.engine,
    remedy=args.remedy,
    steps=steps,
    rss_before=rss_before,
    holes_formed=stranded,
    temporary_bytes=BATCH_BYTES,
    kept_bytes=steps * 4 * 84 * 84,
)
