#!/bin/bash
# Runs GcHeap.cs on one .NET runtime and leaves KIND.core, truth.json and GcHeap.dll in OUTDIR.
# Usage: make.sh OUTDIR VERSION workstation|server|segments [NODES [MODE [remedy]]]
#   VERSION   a runtime that install.sh has installed: 3.1, 5, 6, 7, 8, 9 or 10
#   segments  on .NET 7+ loads the standalone clrgc library, which uses segments; older runtimes always do
# Environment:
#   DUMPS       any of full heap normal (createdump's kinds), gcore and kernel (default heap)
#   HARD_LIMIT  the GC's heap limit in hexadecimal (default none; 512 MiB with gcore or kernel)
set -euo pipefail
[ $# -ge 3 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/dotnet
mkdir -p "$1"
out=$(cd "$1" && pwd) gc=$3 dumps=${DUMPS:-heap}
root=$tools/linux-64-$2/lib/dotnet
framework=$(echo "$root"/shared/Microsoft.NETCore.App/*)
exact=${framework##*/}
major=${exact%%.*}

work=$(mktemp -d -t gcheap.XXXXXX) pid=
trap '[ -z "$pid" ] || { kill -9 "$pid"; wait "$pid"; } 2>/dev/null || true; rm -rf "$work"' EXIT
clean=(env -i PATH=/usr/bin:/bin HOME="$work" DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1)
# A dump writer can read gigabytes that were only reserved, so two never run at once.
writer=(flock /tmp/dumpscope-writer.lock timeout 120 "${clean[@]}")
bash "$here/build.sh" "$work" "$framework"

# COMPlus_ is the prefix that every version reads; numbers are hexadecimal.
settings=(COMPlus_TieredCompilation=0 COMPlus_EnableDiagnostics=0)
# Without a limit the GC reserves 256 GiB, which these two writers may try to read.
case $dumps in *gcore*|*kernel*) HARD_LIMIT=${HARD_LIMIT:-0x20000000};; esac
[ -z "${HARD_LIMIT:-}" ] || settings+=(COMPlus_GCHeapHardLimit="$HARD_LIMIT")
[ "$gc" != server ] || settings+=(COMPlus_gcServer=1 COMPlus_GCHeapCount=2 COMPlus_GCDynamicAdaptationMode=0)
[ "$gc" != segments ] || [ "$major" -lt 7 ] || settings+=(COMPlus_GCName=libclrgc.so)

cd "$work"
(ulimit -c "$(ulimit -Hc)"; exec "${clean[@]}" "${settings[@]}" "$root/dotnet" GcHeap.dll . "${@:4}") &
pid=$!
for _ in $(seq 1200); do
    [ ! -s ready ] || break
    kill -0 "$pid" 2>/dev/null || { echo "the workload ended early" >&2; exit 1; }
    sleep 0.1
done
[ -s ready ] || { echo "the workload is not ready after 120 s" >&2; exit 1; }
sleep 0.2
cp truth.json GcHeap.dll "$out/"
cat "/proc/$pid/smaps" > "$out/smaps" # first, since a dump faults pages in

ulimit -f $((3 * 1024 * 1024))
for kind in $dumps; do
    case $kind in
    full|heap|normal)
        "${writer[@]}" "$framework/createdump" "--${kind/heap/withheap}" -f "$out/$kind.core" "$pid" > log 2>&1 || { cat log >&2; exit 1; };;
    gcore)
        "${writer[@]}" gcore -o gcore "$pid" > log 2>&1 || { cat log >&2; exit 1; }
        mv "gcore.$pid" "$out/gcore.core";;
    kernel) # ends the process, so name it last; the runtime handles SIGABRT and runs on
        { kill -SYS "$pid"; wait "$pid" || true; } 2>/dev/null
        pid=
        mv core* "$out/kernel.core";;
    *) echo "unknown kind of dump: $kind" >&2; exit 2;;
    esac
done
