#!/bin/bash
# Puts GcHeap.dll, built for one runtime, and its configuration in FOLDER.
# Usage: build.sh FOLDER FRAMEWORK   (the runtime's folder, which is named after its version)
set -euo pipefail
source=$(dirname "$0")/GcHeap.cs
tools=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/dotnet
version=${2##*/}

# Compiling against the runtime's own assemblies needs no NuGet and no reference pack.
compiled=$tools/GcHeap-$version-$(cksum < "$source" | cut -d' ' -f1).dll
if [ ! -s "$compiled" ]; then
    flags=(-nologo -noconfig -nostdlib -optimize -unsafe -nowarn:649 -deterministic -out:"$1/GcHeap.dll")
    for name in Private.CoreLib Runtime Collections; do flags+=(-r:"$2/System.$name.dll"); done
    [ "${version%%.*}" -ge 5 ] || flags+=(-define:CORE31)
    env -i DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$tools/sdk/lib/dotnet/dotnet" \
        "$tools"/sdk/lib/dotnet/sdk/*/Roslyn/bincore/csc.dll "${flags[@]}" "$source"
    mv "$1/GcHeap.dll" "$compiled"
fi
cp "$compiled" "$1/GcHeap.dll"
printf '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "%s"}}}\n' "$version" \
    > "$1/GcHeap.runtimeconfig.json"
