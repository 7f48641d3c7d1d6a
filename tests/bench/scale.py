"""Measures iolens at the sizes that the tests cannot afford, and checks what it counted there.

Each subject is a module whose `run` takes a `Setup`, prints a table, and fails on a wrong count.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import scale_files
import scale_finalize
import scale_nodes
import scale_ranks
import scale_site
from scale_kit import Setup, measured

SUBJECTS: dict[str, Callable[[Setup], None]] = {
    "files": scale_files.run,
    "tenfold": scale_files.run_tenfold,
    "finalize": scale_finalize.run,
    "ranks": scale_ranks.run,
    "training": scale_ranks.run_long,
    "nodes": scale_nodes.run,
    "site": scale_site.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iolens", type=Path, required=True, help="the iolens command")
    parser.add_argument("--peer", type=Path, help="libdarshan.so, to compare with")
    parser.add_argument("--dir", type=Path, required=True, help="where the files are made")
    parser.add_argument("--only", action="append", choices=SUBJECTS, help="only this subject")
    parser.add_argument("--size", type=float, default=1, help="a share of the full size, as 0.1")
    parser.add_argument("--repeats", type=int, default=5, help="runs for each repeated figure")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.size <= 0:
        parser.error("--repeats and --size must be above zero")
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"the peer {arguments.peer} is not a file")

    iolens, peer = arguments.iolens.resolve(), arguments.peer and arguments.peer.resolve()
    library = Path(measured([iolens, "libpath"]).output.strip())
    arguments.dir.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or SUBJECTS:
        with tempfile.TemporaryDirectory(dir=arguments.dir) as made:
            folder = Path(made).resolve()
            SUBJECTS[name](Setup(iolens, library, peer, folder, arguments.size, arguments.repeats))
        print()


if __name__ == "__main__":
    main()
