#!/bin/bash
# leak-before.core.xz and leak-after.core.xz: one Python process after one round of leaking, and after three.
# Needs Debian's python3-numpy, and gdb.
. "$(dirname "$0")/common.sh"
./rounds.sh out 1 3 -- /usr/bin/python3 "$work/python/cache_leak.py" 32
keep out/1/gcore.core leak-before.core
keep out/3/gcore.core leak-after.core
