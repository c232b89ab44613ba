#!/bin/bash
# windows.dmp.xz: a full minidump of a program that has loaded our own kernels from a writable .nv_fatb section.
# Wine's dbghelp writes it. Needs nvcc, mingw-w64 and Wine.
. "$(dirname "$0")/common.sh"
nvcc -fatbin -gencode arch=compute_80,code=sm_80 -gencode 'arch=compute_90,code=[sm_90,compute_90]' cuda/kernels.cu -o kernels.fatbin
cuda/fatbin_dll.sh kernels.fatbin 300 w kernels.dll
x86_64-w64-mingw32-gcc -O1 -s windows/memory.c -o memory.exe
DUMPSCOPE_TEST_TOOLS=$work windows/wine.sh memory.exe windows.dmp 802 kernels.dll
keep windows.dmp windows.dmp
