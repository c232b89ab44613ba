#!/bin/bash
# Runs a Windows program under Wine, with an empty environment and with limits: wine.sh PROGRAM [ARG...]
#
# Wine's MiniDumpWriteDump can read address space that was only reserved, so one dump writer runs at a time,
# no file grows past 2 GiB, and the run ends after two minutes.
set -eu
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}
mkdir -p "$tools"
ulimit -f $((2 * 1024 * 1024))
ulimit -c 0
clean=(env -i PATH=/usr/bin:/bin HOME="$tools" WINEPREFIX="$tools/wine" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=;winedbg.exe=')
exec 9> /tmp/dumpscope-writer.lock
flock 9
trap '"${clean[@]}" wineserver -k 2> /dev/null || true' EXIT # ends this prefix's processes only
[ -d "$tools/wine/drive_c" ] || "${clean[@]}" timeout 120 wineboot -i > /dev/null 2>&1 9>&-
"${clean[@]}" timeout 120 wine "$@" 9>&-
