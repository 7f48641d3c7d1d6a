"""Prints each integer counter that differs between two Darshan logs and does not depend on timing.

Records are matched by module, name and rank. Exits with 0 if none differs, 1 if one does, and 2 if
there was nothing to compare.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from support.darshan_log import PREFIXES, TIMING_DEPENDENT, DarshanLog, Record

Key = tuple[str, str, int]
# What Darshan stores for a counter that it was built without, such as POSIX_MMAPS.
NOT_MONITORED = -1


def index(path: Path, under: str) -> dict[Key, Record]:
    records = DarshanLog(path).all_records
    return {(one.module, one.name, one.rank): one for one in records if one.name.startswith(under)}


def differences(first: dict[Key, Record], second: dict[Key, Record]) -> Iterator[str]:
    for key in sorted(first.keys() | second.keys()):
        module, name, rank = key
        where = f"{name!r} rank {rank}"
        if key not in first or key not in second:
            yield f"{where}: {module} record only in {'A' if key in first else 'B'}"
            continue
        if first[key].id != second[key].id:
            yield f"{where}: {module} record id A={first[key].id} B={second[key].id}"
        for counter, a in first[key].counters.items():
            b = second[key][counter]
            if a != b and counter not in TIMING_DEPENDENT and NOT_MONITORED not in (a, b):
                yield f"{where}: {PREFIXES[module]}{counter} A={a} B={b}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("a", metavar="A.darshan", type=Path)
    parser.add_argument("b", metavar="B.darshan", type=Path)
    parser.add_argument("--under", default="", help="compare only the names with this prefix")
    arguments = parser.parse_args()
    try:
        first, second = index(arguments.a, arguments.under), index(arguments.b, arguments.under)
    except ValueError as error:
        parser.error(str(error))
    if not first and not second:
        parser.error("neither log has a record to compare")
    lines = list(differences(first, second))
    summary = f"{len(lines)} differences; {len(first.keys() & second.keys())} records are in both"
    print(*lines, summary, sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
