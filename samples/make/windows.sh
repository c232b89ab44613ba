#!/bin/bash
# windows.dmp.xz: a full minidump of a Windows program, written by Wine's dbghelp. Needs mingw-w64 and Wine.
. "$(dirname "$0")/common.sh"
x86_64-w64-mingw32-gcc -O1 -s windows/memory.c -o memory.exe
DUMPSCOPE_TEST_TOOLS=$work windows/wine.sh memory.exe windows.dmp 802
keep windows.dmp windows.dmp
