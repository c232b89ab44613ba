#!/bin/bash
# crash.core.xz: the kernel's core of a C program that writes through a null pointer. -rdynamic puts its function
# names in its first page, which a core keeps.
. "$(dirname "$0")/common.sh"
cc -O1 -fno-builtin -pthread -rdynamic glibc_heap.c -o crasher
CORES=kernel ./capture.sh out crash -- ./crasher segv
keep out/crash/kernel.core crash.core
