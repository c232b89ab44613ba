#!/bin/bash
# Runs GcHeap.cs on a Windows runtime under Wine, and leaves full.dmp and truth.json in OUTDIR.
# Usage: flock /tmp/dumpscope-writer.lock timeout 120 make_windows.sh OUTDIR VERSION workstation|server
#   VERSION  a runtime that `PLATFORM=win-64 install.sh` has installed
# Wine's dump writer can read memory that was only reserved. So the heap has a limit, the runtime's 2 TiB mapping for
# W^X is off, and a watchdog ends the processes if they grow. Keep this out of CI.
set -euo pipefail
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/dotnet
root=$tools/win-64-$2/dotnet
max_rss_kib=$((2500 * 1024))
full_dump=$((0x1826)) # full memory, handles, unloaded modules, memory info, thread info
mkdir -p "$1" "$tools/wine"
bash "$(dirname "$0")/build.sh" "$1" "$root"/shared/Microsoft.NETCore.App/*
cd "$1"

clean=(env -i PATH=/usr/bin:/bin HOME="$PWD" WINEPREFIX="$tools/wine" WINEDEBUG=-all WINEDLLOVERRIDES=mshtml=
    DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_TieredCompilation=0 DOTNET_EnableDiagnostics=0
    DOTNET_GCHeapHardLimit=0x20000000 DOTNET_EnableWriteXorExecute=0)
[ "$3" != server ] || clean+=(DOTNET_gcServer=1 DOTNET_GCHeapCount=2 DOTNET_GCDynamicAdaptationMode=0)

start() {
    "${clean[@]}" "$@" >> log 2>&1 &
    echo $! >> pids
}
watchdog() {
    while sleep 0.05; do
        rss=$(ps -o rss= -p "$(paste -sd, pids)" 2>/dev/null | awk '{ sum += $1 } END { print sum + 0 }') || true
        [ "$rss" -lt $max_rss_kib ] || xargs kill -9 < pids || true
    done
}

ulimit -f $((1536 * 1024)) -c 0
: > pids
watchdog &
trap "kill $!; \"\${clean[@]}\" wineserver -k || true" EXIT # ends the processes of our own prefix
trap exit TERM
start wineserver --foreground --persistent
sleep 0.5
if [ ! -f "$tools/wine/system.reg" ]; then
    start env WINEDLLOVERRIDES='mscoree=;mshtml=' wine wineboot --init
    wait $!
fi
start wine "$root/dotnet.exe" GcHeap.dll .
until [ -s ready ]; do
    kill -0 $! || { cat log >&2; exit 1; }
    sleep 0.1
done
start wine "$root/dotnet.exe" GcHeap.dll --minidump "$(cat pid)" full.dmp $full_dump
wait $!
