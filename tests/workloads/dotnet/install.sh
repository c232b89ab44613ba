#!/bin/bash
# Installs the C# compiler and the given .NET runtimes from conda-forge, where make.sh looks for them.
# Usage: install.sh VERSION...   (3.1, 5, 6, 7, 8, 9 or 10; with PLATFORM=win-64, for make_windows.sh)
set -euo pipefail
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/dotnet
platform=${PLATFORM:-linux-64}

install() { # FOLDER ARGUMENT...
    [ -x "$tools/$1/lib/dotnet/dotnet" ] || [ -f "$tools/$1/dotnet/dotnet.exe" ] ||
        micromamba create -q -y -r "$tools/mamba" -p "$tools/$1" --override-channels -c conda-forge "${@:2}"
}
install sdk dotnet-sdk=10.0
for version in "$@"; do
    install "$platform-$version" --platform "$platform" --no-deps "dotnet-runtime=$version"
    [ "$platform" != linux-64 ] || chmod +x "$tools/linux-64-$version"/lib/dotnet/shared/*/*/createdump
done
