#!/bin/bash
# fragmentation.core.xz: a Python loop that keeps small arrays in a deque, between large temporaries.
# Needs Debian's python3-numpy.
. "$(dirname "$0")/common.sh"
CORES=kernel bash capture.sh out deque -- env HOME=/nonexistent /usr/bin/python3 "$work/python/deque_tensors.py"
keep out/deque/kernel.core fragmentation.core
