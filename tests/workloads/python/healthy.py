#!/usr/bin/env python3
"""A control in which no finding may fire, alone or in a diff of two rounds.

It looks alarming to a careless rule: 4 GiB reserved and never touched, a 64 MiB malloc
reservation per thread, a big live array of zeros, and a full cache whose entries are all
replaced every round. Rounds and SIGCONT work as in cache_leak.py.
"""

import argparse
import collections
import mmap
import os
import threading

import numpy as np
import truth

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mib", nargs="?", type=int, default=200, help="rough MiB of live data")
parser.add_argument("--rounds", type=int, default=1)
args = parser.parse_args()
quarter = args.mib * truth.MIB // 4


class Row:
    def __init__(self, number):
        self.key = "row-%09d" % number
        self.values = np.full(1024, number + 1, np.float32)


def idle_worker(ready):
    scratch = bytearray(50000)
    ready.release()
    threading.Event().wait()
    return scratch


reserved = mmap.mmap(-1, 4 << 30, flags=mmap.MAP_PRIVATE, prot=0)
weights = np.arange(quarter * 2 // 8, dtype=np.float64)
gradients = np.full(quarter // 8, 0.0)
cache = collections.deque(maxlen=quarter // 4096)
ready = threading.Semaphore(0)
for _ in range(4):
    threading.Thread(target=idle_worker, args=(ready,), daemon=True).start()
    ready.acquire()

done = 0
while done < args.rounds or os.environ.get("TRUTH"):
    cache.extend(Row(done * cache.maxlen + i) for i in range(cache.maxlen))
    done += 1
    if done >= args.rounds:
        truth.stop(
            "healthy",
            [],
            round=done,
            reserved_untouched=len(reserved),
            array_bytes=weights.nbytes + gradients.nbytes + len(cache) * 4096,
            created={"Row": len(cache), "numpy.ndarray": len(cache) + 2},
        )
