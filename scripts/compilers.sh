#!/bin/sh
# After a build has failed, says whether a compiler is missing or too old: scripts/compilers.sh CARGO
# It always fails, as the build did.

wanted=$(sed -n 's/^rust-version = "1\.\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
found=$("$@" --version 2>/dev/null | sed -n 's/^cargo 1\.\([0-9]*\).*/\1/p')
if [ "${found:-0}" -lt "$wanted" ]; then
    [ -n "$found" ] && have="this is 1.$found" || have="there is no cargo on the PATH"
    echo "iolens needs Rust 1.$wanted or later, and $have: see https://rustup.rs, or conda-forge's rust" >&2
fi
if ! echo '#include <stdio.h>' | ${CC:-cc} -E - >/dev/null 2>&1; then
    echo "iolens needs a C compiler and libc's headers: sudo apt-get install gcc libc6-dev, or your system's like" >&2
fi
exit 1
