#!/usr/bin/env python3
"""Prints preload/startup.txt: the library's functions that some short commands run. Needs valgrind.

scripts/startup.py target/preload/libiolens.so >preload/startup.txt
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADER = """\
# Written by scripts/startup.py. The linker puts these functions side by side, so that a short
# process maps few of the library's pages. A name that is missing or stale only costs time.
"""
# What only a later command runs lies further on.
# valgrind's own launcher would be the root of the job under LD_PRELOAD, and so do its start.
COMMANDS = (
    "ld.so --preload $IOLENS /bin/cat small",
    "env LD_PRELOAD=$IOLENS sh -c 'cat small >copy; (true); /bin/true'",
)
# valgrind hides the vDSO.
UNSEEN = (
    "rustix::backend::param::*",
    "rustix::backend::vdso::*",
    "rustix::backend::vdso_wrappers::*",
)


def functions_run(library: Path, command: str) -> Iterator[str]:
    """The demangled names of the library's functions that the command's processes run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "small").write_text("x\n" * 2000)
        callgrind = "valgrind -q --tool=callgrind --trace-children=yes --compress-strings=no"
        subprocess.run(
            f"{callgrind} --callgrind-out-file={folder}/.run.%p {command}",
            shell=True,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "IOLENS": str(library), "IOLENS_LOG_DIR": folder}
            | {"USER": "user", "LANG": "C.UTF-8"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        for profile in Path(folder).glob(".run.*"):
            is_ours = False
            for line in profile.read_text().splitlines():
                if line.startswith("ob="):
                    is_ours = line.endswith(library.name)
                elif is_ours and line.startswith("fn="):
                    yield line.removeprefix("fn=")


def outline(name: str) -> str:
    """A function's path, with `*` for what each way of mangling spells differently."""
    name = re.sub(r"'\d+$|::\{\{?closure.*", "", name)
    # A method goes by its type, or by its trait if the type has no path.
    name = re.sub(r"^<(?:&mut )?(\w+::[\w:]+)", r"\1<", name.replace("->", ""))
    name = re.sub(r"^<.* as ([\w:]+)>", r"\1<>", name)
    while re.search(r"<[^<>]*>", name):
        name = re.sub(r"<[^<>]*>", "::*", name)
    return re.sub(r"(::+\*)+", "::*", name)


def main() -> None:
    """Prints the list."""
    library = Path(sys.argv[1]).resolve()
    seen: set[str] = set()
    print(HEADER, *UNSEEN, sep="\n")
    for command in COMMANDS:
        names = {outline(name) for name in functions_run(library, command)}
        new = {name for name in names if re.fullmatch(r"[A-Za-z_][\w:*.]*", name)} - seen
        print("", *sorted(new), sep="\n")
        seen |= new


if __name__ == "__main__":
    main()
