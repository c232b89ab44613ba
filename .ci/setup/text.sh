#!/bin/bash
# The tools whose real output tests/text reads.
set -euo pipefail
apt-get install -y -qq --no-install-recommends procps ghc
