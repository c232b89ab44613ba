#!/bin/bash
# cuda.core.xz: a program that has copied our own kernels into its heap. Needs nvcc, and no GPU.
. "$(dirname "$0")/common.sh"
for sm in 80 90; do nvcc -cubin -arch=sm_$sm cuda/kernels.cu -o $sm.cubin; done
cc -O1 cuda/copy_code.c -o gpu_worker
CORES=kernel ./capture.sh out copy -- ./gpu_worker 48 "$work"/{80,90}.cubin
keep out/copy/kernel.core cuda.core
