#!/bin/bash
# workers.snapshot: a Python process and its forked workers. Needs dumpscope on the PATH.
. "$(dirname "$0")/common.sh"
env -i HOME=/nonexistent PYTHONDONTWRITEBYTECODE=1 TRUTH="$work/truth.json" /usr/bin/python3 python/forked_workers.py --workers 6 &
pid=$!
disown
until [ -e truth.json ] && grep -q 'T (stopped)' /proc/$pid/status; do sleep 0.1; done
dumpscope snapshot $pid --tree -o workers.snapshot
kill -KILL $pid
install -m 644 workers.snapshot "$samples"
