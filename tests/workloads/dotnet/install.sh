#!/bin/bash
# Installs the C# compiler and the given .NET runtimes from conda-forge, where make.sh looks for them.
# Usage: install.sh VERSION...   (3.1, 5, 6, 7, 8, 9 or 10)
set -euo pipefail
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/dotnet

install() { # FOLDER ARGUMENT...
    [ -x "$tools/$1/lib/dotnet/dotnet" ] ||
        micromamba create -q -y -r "$tools/mamba" -p "$tools/$1" --override-channels -c conda-forge "${@:2}"
}
install sdk dotnet-sdk=10.0
for version in "$@"; do
    install "linux-64-$version" --no-deps "dotnet-runtime=$version"
    chmod +x "$tools/linux-64-$version"/lib/dotnet/shared/*/*/createdump
done
