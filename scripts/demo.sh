#!/usr/bin/env bash
# Profiles PROGRAM on four ranks as a user would: scripts/demo.sh IOLENS PROGRAM FOLDER
set -euo pipefail
iolens=$1 program=$2 folder=$3
mpirun=${MPIRUN:-mpirun}

set -a
# shellcheck source=/dev/null
. "$(dirname "$0")/../tests/support/mpi.env"
set +a

mkdir -p "$folder/data"
rm -f "$folder"/*.iolens
export IOLENS_LOG_DIR=$folder
# The checkout may lie in a folder that is excluded by default, such as /usr/src.
export IOLENS_INCLUDE=$folder/data

show() { printf '\n$ %s\n' "$*"; }

library=$("$iolens" libpath)
show "LD_PRELOAD=\$(iolens libpath) $mpirun -n 4 ${program##*/}"
LD_PRELOAD=$library "$mpirun" -n 4 "$program" "$folder/data"

logs=("$folder"/*.iolens)
if [[ ${#logs[@]} != 1 || ! -f ${logs[0]} ]]; then
    echo "demo: the job should have left one log in $folder" >&2
    echo "demo: if $mpirun is not from the same MPI as mpicc, set MPIRUN or MPICC" >&2
    exit 1
fi

show "iolens summary"
"$iolens" summary

show "iolens darshan ${logs[0]} -o $folder/demo.darshan"
"$iolens" darshan "${logs[0]}" -o "$folder/demo.darshan"
