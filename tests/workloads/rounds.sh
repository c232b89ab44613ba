#!/bin/bash
# Dumps one process at several moments: rounds.sh OUTDIR ROUND... -- COMMAND [ARG...]
#
# The workload writes its truth and stops itself after each round, as cache_leak.py does. For each ROUND,
# OUTDIR/ROUND/ gets truth.json, proc/ and gcore.core.
set -eu
mkdir -p "$1" && out=$(cd "$1" && pwd)
shift
wanted=()
while [ "$1" != -- ]; do wanted+=("$1"); shift; done
shift
ulimit -f $((8 * 1024 * 1024))
(cd "$out" && exec env -i HOME=/nonexistent PATH=/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1 TRUTH="$out/truth.json" "$@") &
pid=$!
disown
trap 'kill -KILL $pid' EXIT

for round in $(seq "${wanted[-1]}"); do
    until [ -e "$out/truth.json" ] && grep -q 'T (stopped)' "/proc/$pid/status"; do kill -0 $pid; sleep 0.05; done
    if [[ " ${wanted[*]} " == *" $round "* ]]; then
        mkdir -p "$out/$round/proc"
        cp "$out/truth.json" "$out/$round/"
        for name in maps smaps smaps_rollup status; do cat "/proc/$pid/$name" > "$out/$round/proc/$name"; done
        DEBUGINFOD_URLS= flock /tmp/dumpscope-writer.lock timeout 300 gcore -o "$out/core" $pid > /dev/null 2>&1
        mv "$out/core.$pid" "$out/$round/gcore.core"
    fi
    rm "$out/truth.json"
    kill -CONT $pid
done
