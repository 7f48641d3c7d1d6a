#!/usr/bin/env bash
# Packs an installed tree as a tarball and a wheel beside it: packaging/dist.sh TREE BUILT SYSROOT
#
# BUILT is cargo's folder of the command. Where SYSROOT holds an old glibc, the command is first
# linked anew against that, so that it runs wherever the library does.
set -euo pipefail
tree=$(realpath "$1") built=$2 sysroot=$3
out=$(dirname "$tree") name=$(basename "$tree")
cd "$(dirname "$0")/.."

if [[ -f $sysroot/usr/lib64/crt1.o ]]; then
    # The compiler's libgcc_s is for its own glibc, but only its oldest symbols are used.
    "${RUSTC:-rustc}" tools/cli/src/main.rs --edition 2024 -o "$tree/bin/iolens" \
        --extern "iolens=$built/libiolens.rlib" -L "dependency=$built/deps" \
        -C strip=debuginfo -L "native=$sysroot/usr/lib64" \
        -C "link-arg=--sysroot=$sysroot" -C "link-arg=-B$sysroot/usr/lib64" \
        -C link-arg=-Wl,--allow-shlib-undefined
else
    echo "dist: there is no glibc in $sysroot, so the command will need this machine's;" \
        "install micromamba, or set SYSROOT" >&2
fi

python3 packaging/wheel_backend.py "$tree" "$out"
mkdir -p "$tree/share/doc/iolens"
cp -R README.md LICENSE contrib docs "$tree/share/doc/iolens"
tarball=$out/$name-linux-$(uname -m).tar.gz
tar -C "$out" --owner=0 --group=0 --mode=u+w,go-w,a+rX -czf "$tarball" "$name"
echo "$tarball"
