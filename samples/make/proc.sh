#!/bin/bash
# python.smaps.xz: status and smaps of a healthy Python process. Needs Debian's python3-numpy.
. "$(dirname "$0")/common.sh"
CORES=none ./capture.sh out healthy -- /usr/bin/python3 "$work/python/healthy.py"
cat out/healthy/proc/{status,smaps} > both
keep both python.smaps
