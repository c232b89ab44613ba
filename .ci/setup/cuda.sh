#!/bin/bash
# NVIDIA's own libraries for CUDA 11, 12 and 13, and cuobjdump to list them, for tests/cuda. None of it is run on a GPU.
# With "all", also CuPy's Windows modules from before and after CUDA 11.7, for the slow tests.
set -euo pipefail
wheels=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/cuda

unpack() { # FOLDER REQUIREMENT [PIP FLAG...]
    [ -d "$wheels/$1" ] || python3 -m pip install -q --no-deps --no-compile --only-binary :all: --target "$wheels/$1" "${@:2}"
}
unpack cuobjdump nvidia-cuda-cuobjdump
# CUDA 13 no longer lists the oldest architectures in CUDA 11 libraries.
[ -d "$wheels/cuobjdump-12" ] || micromamba create -q -y -p "$wheels/cuobjdump-12" -c conda-forge cuda-cuobjdump=12
unpack 11 nvidia-nvjpeg-cu11==11.9.0.86
unpack 12 nvidia-nvjpeg-cu12==12.4.0.76
unpack 13 'nvidia-nvjpeg==13.*'
unpack 12-windows nvidia-nvjpeg-cu12==12.4.0.76 --platform win_amd64
if [ "${1:-}" = all ]; then
    for cuda in 116 117; do unpack "cupy-$cuda" "cupy-cuda$cuda==10.6.0" --platform win_amd64 --python-version 3.9; done
fi
