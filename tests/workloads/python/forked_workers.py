#!/usr/bin/env python3
"""Forked workers that only read a dataset still copy it, because reading writes refcounts.

The workers stay stopped beside the parent and die with it. --save writes the /proc
files of the whole family, one folder per pid.
"""

import argparse
import gc
import json
import os
import signal

import truth

PR_SET_PDEATHSIG = 1

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mib", nargs="?", type=int, default=80, help="rough MiB of dataset")
parser.add_argument("--workers", type=int, default=4)
parser.add_argument("--remedy", choices=["none", "freeze", "packed"], default="none")
parser.add_argument("--idle", action="store_true", help="the workers never read the dataset")
parser.add_argument("--own-mib", type=int, default=0, help="MiB that each worker allocates for itself")
parser.add_argument("--save", metavar="OUTDIR")
args = parser.parse_args()
count, WIDTH = args.mib * truth.MIB // 400, 80


def sample(i):
    return {"path": "images/%09d.jpg" % i, "label": 1000 + i, "box": [i + 0.5, i + 1.5]}


if args.remedy == "packed":
    dataset = bytearray(count * WIDTH)
    for i in range(count):
        dataset[i * WIDTH : (i + 1) * WIDTH] = json.dumps(sample(i)).encode().ljust(WIDTH)
else:
    dataset = [sample(i) for i in range(count)]
if args.remedy == "freeze":
    gc.freeze()


def epoch():
    for i in range(count):
        row = json.loads(dataset[i * WIDTH : (i + 1) * WIDTH]) if args.remedy == "packed" else dataset[i]
        len(row["path"]) + row["label"] + row["box"][0]


pids = []
for _ in range(args.workers):
    pid = os.fork()
    if pid == 0:
        truth.libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if not args.idle:
            epoch()
        own = [b"x" * size for size in [400, 1648] * (args.own_mib * 512)]
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    os.waitpid(pid, os.WUNTRACED)
    pids.append(pid)

# A census of the parent's objects would itself write refcounts and unshare the dataset.
truth.collector = lambda: None
family = {pid: truth.rollup(pid) for pid in [os.getpid(), *pids]}
if args.save:
    for pid in family:
        os.makedirs(os.path.join(args.save, str(pid)))
        for name in ("maps", "smaps", "smaps_rollup", "status"):
            with open("/proc/%d/%s" % (pid, name)) as src, open(os.path.join(args.save, str(pid), name), "w") as dst:
                dst.write(src.read())

copied = not args.idle and args.remedy != "packed"
truth.stop(
    "forked_workers",
    ["fork-copy-on-write"] if copied else [],
    remedy=args.remedy,
    samples=count,
    workers=pids,
    family=family,
    family_total={key: sum(r[key] for r in family.values()) for key in ("Rss", "Pss", "Private_Dirty")},
)
