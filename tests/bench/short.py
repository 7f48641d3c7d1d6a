"""Measures the time that a preload adds to a whole short process, its log included.

short.c spawns each command bare and under each preload in turns. short_floor.c gives two floors: an
empty library, and one that only maps a file in /dev/shm and leaves a small log. All settings are
the defaults, but for the log folder.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
SIZE, CHILDREN = 4000, 24


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    title: str
    command: Sequence[str]
    rounds: int
    processes: int = 1
    """The time of a run is divided among so many."""
    printed: int = 0
    """The bytes that a run prints."""
    read: int = 0
    """The bytes of the file that its log must show. With none, it must leave no log."""


LOOP = f'for n in {" ".join("x" * CHILDREN)}; do cat "$0" >/dev/null; done'
CASES = [
    Case("short: cat", ["cat", "{file}"], 100, printed=SIZE, read=SIZE),
    Case("short: cat in a job", ["sh", "-c", LOOP, "{file}"], 7, CHILDREN, read=CHILDREN * SIZE),
    Case("short: true", ["true"], 50),
    Case("short: fork + exit", ["{short}", "forks", str(CHILDREN), "{file}"], 7, CHILDREN, 0, SIZE),
]


class Short:
    """The built programs, and a folder to run them in."""

    def __init__(self, iolens: Path, peer: Path | None, folder: Path) -> None:
        self.iolens, self.folder, self.runs = iolens, folder, 0
        # Not in `folder`, which may lie where the tools pass over files by default.
        self.data = tempfile.TemporaryDirectory()
        self.spool = tempfile.TemporaryDirectory(dir="/dev/shm")
        self.driver, self.file = folder / "short", Path(self.data.name, "small")
        self.file.write_bytes(b"x" * SIZE)
        cc = [os.environ.get("CC", "cc"), "-O2", "-Wall"]
        subprocess.run([*cc, HERE / "short.c", "-o", self.driver], check=True)
        self.preloads = {name: folder / f"short-{name}.so" for name in ("empty", "floor")}
        for name, path in self.preloads.items():
            options = ["-shared", "-fPIC", f"-D{name.upper()}"]
            subprocess.run([*cc, HERE / "short_floor.c", "-o", path, *options], check=True)
        self.preloads["iolens"] = Path(
            subprocess.check_output([iolens, "libpath"], text=True).strip()
        )
        if peer:
            self.preloads["peer"] = peer

    def measure(self, case: Case) -> tuple[float, Mapping[str, float]]:
        """The bare microseconds, and those that each preload adds: medians over the rounds."""
        # The logs stay to the end: ext4 is slow to make files where many were just removed.
        self.runs += 1
        logs = {name: self.folder / f"short-{self.runs}" / name for name in self.preloads}
        for folder in logs.values():
            folder.mkdir(parents=True)
        # A scheduler's variables would put all runs into one log.
        env = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        env |= {
            "USER": os.environ.get("USER", "user"),
            "IOLENS_LOG_DIR": str(logs["iolens"]),
            "FLOOR_SPOOL": self.spool.name,
            "FLOOR_LOGS": str(logs["floor"]),
            "DARSHAN_LOGPATH": str(logs.get("peer")),
            "DARSHAN_ENABLE_NONMPI": "1",
        }
        program, *rest = (word.format(file=self.file, short=self.driver) for word in case.command)
        argv = [self.driver, case.rounds, case.printed, "", *self.preloads.values(), "--"]
        argv += [shutil.which(program), *rest]
        output = subprocess.check_output([str(word) for word in argv], env=env, text=True)
        self.verify(case, logs)
        rounds = [[int(n) / 1e3 / case.processes for n in it.split()] for it in output.splitlines()]
        columns = enumerate(self.preloads, 1)
        added = {name: median(one[at] - one[0] for one in rounds) for at, name in columns}
        return median(one[0] for one in rounds), added

    def verify(self, case: Case, logs: Mapping[str, Path]) -> None:
        """A fast library that left no log has shown nothing."""
        ours = list(logs["iolens"].iterdir())
        if len(ours) != (case.rounds if case.read else 0):
            sys.exit(f"bench: {case.title}: iolens left {len(ours)} files for {case.rounds} runs")
        for log in ours:
            summary = json.loads(subprocess.check_output([self.iolens, "summary", "--json", log]))
            read = summary["layers"]["posix"]["bytes_read"]
            if read != case.read or not summary["job"]["complete"]:
                sys.exit(
                    f"bench: {case.title}: a log has {read} bytes of {case.read}, or is partial"
                )
        is_darshan = "darshan" in str(self.preloads.get("peer"))
        if is_darshan and case.read and len(list(logs["peer"].glob("*.darshan"))) < case.rounds:
            sys.exit(f"bench: {case.title}: Darshan left too few logs; was it recording?")
