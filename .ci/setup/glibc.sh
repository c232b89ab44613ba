#!/bin/bash
# Other builds of glibc, other processors and other allocators, for tests/glibc and tests/retention.
set -euo pipefail
builds=${DUMPSCOPE_TEST_TOOLS:-/var/tmp/dumpscope-tools}/glibc
mkdir -p "$builds"

apt-get install -y -qq --no-install-recommends g++ gcc-i686-linux-gnu libc6-dev-i386-cross gcc-aarch64-linux-gnu \
    libc6-dev-arm64-cross qemu-user musl-tools libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0

for version in 2.12 2.28; do
    [ -d "$builds/$version" ] || micromamba create -q -y -p "$builds/$version" -c conda-forge "sysroot_linux-64=$version"
done

# The newest glibc is unpacked from Debian unstable, with apt's state kept apart so that nothing is installed.
if [ ! -d "$builds/unstable" ]; then
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    mkdir -p "$state/lists/partial"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" > "$state/sources.list"
    apart=(-qq -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State::lists="$state/lists"
        -o Dir::Cache="$state" -o APT::Sandbox::User=root)
    apt-get "${apart[@]}" update
    (cd "$state" && apt-get "${apart[@]}" download libc6/unstable libc6-i386/unstable)
    for package in "$state"/*.deb; do dpkg -x "$package" "$state/root"; done
    mv "$state/root" "$builds/unstable"
fi
