#!/bin/bash
# Builds a Windows DLL whose .nv_fatb section holds COUNT copies of a fatbin: fatbin_dll.sh FATBIN COUNT w|r OUTPUT
# "w" makes the section writable, as CUDA did before 11.7.
set -eu
printf '.section .nv_fatb,"d%s"\n.rept %d\n.balign 8\n.incbin "%s"\n.endr\n' "$3" "$2" "$1" |
    x86_64-w64-mingw32-gcc -x assembler - -shared -s -o "$4"
