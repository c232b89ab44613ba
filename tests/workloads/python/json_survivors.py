#!/usr/bin/env python3
"""json.load of a big file, then del: a few surviving strings pin the pymalloc arenas."""

import argparse
import gc
import json
import os
import tempfile

import truth

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mib", nargs="?", type=int, default=250, help="rough MiB of parsed objects")
parser.add_argument("--keep-every", type=int, default=200, help="0 keeps nothing")
parser.add_argument("--remedy", choices=["none", "trim", "copy", "child"], default="none")
args = parser.parse_args()
records = args.mib * truth.MIB // 700


def load_and_pick(source):
    source.seek(0)
    data = json.load(source)
    kept = [row["name"] for row in data[:: args.keep_every]] if args.keep_every else []
    return kept if args.remedy in ("none", "trim") else json.dumps(kept)


with tempfile.TemporaryFile("w+") as f:
    for i in range(records):
        f.write(
            '%s{"id":%d,"name":"item-%08d","score":%d.5,"tags":["a%d","b%d"],'
            '"place":{"x":%d,"y":%d}}' % ("," if i else "[", i, i, i, i, i, i, i + 1)
        )
    f.write("]")
    file_bytes = f.tell()
    rss_before = truth.rollup()["Rss"]
    if args.remedy == "child":
        reader, writer = os.pipe()
        if os.fork() == 0:
            with open(writer, "w") as pipe:
                pipe.write(load_and_pick(f))
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            survivors = json.load(pipe)
        os.wait()
    elif args.remedy == "copy":
        survivors = json.loads(load_and_pick(f))  # rebuilt after the big tree is gone
    else:
        survivors = load_and_pick(f)

gc.collect()
if args.remedy == "trim":
    truth.libc.malloc_trim(0)

expect = []
if truth.rollup()["Rss"] - rss_before > args.mib * truth.MIB // 2:
    expect = ["pymalloc-pinned-arenas" if truth.pymalloc() else "glibc-fragmentation"]
truth.stop(
    "json_survivors",
    expect,
    remedy=args.remedy,
    records=records,
    file_bytes=file_bytes,
    rss_before=rss_before,
    survivors={"type": "str", "count": len(survivors)},
)
