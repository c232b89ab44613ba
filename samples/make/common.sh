# Sourced by the scripts that make the samples. They work in a neutral folder, because its path ends up in the dump.
set -euo pipefail
samples=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=/tmp/dumpscope-sample
mkdir "$work"
trap 'rm -rf "$work"' EXIT
cp -r "$samples/../tests/workloads/." "$work"
cd "$work"

keep() { xz -9 --stdout "$1" > "$samples/$2.xz"; } # FILE NAME
