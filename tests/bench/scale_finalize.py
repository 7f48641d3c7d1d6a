"""The real reduction: what MPI_Init, MPI_Finalize and the exit take with no preload, with iolens
and with Darshan, and how large the logs are. finalize.c is the job.

A time runs from when the last rank enters a stage until the last has left it. With more ranks than
cores it is mostly the ranks' processor time, so the sum of that is given too.
"""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from scale_kit import Setup, fail, measured, print_row

HERE = Path(__file__).resolve().parent
RANKS, SIZE = 128, 4096
# Darshan's own list, less /opt and /var, where the job's folder may be, and with MPI's files.
NOT_THE_JOBS = "/etc/,/dev/,/usr/,/bin/,/boot/,/lib/,/sbin/,/sys/,/proc/,/run/"


@dataclass(frozen=True)
class Case:
    """A job: each rank makes `writes` writes, `pause` milliseconds apart."""

    title: str
    files: str
    writes: int = 16
    pause: int = 0


CASES = [Case("shared file", "shared"), Case("file per rank", "own")]
# Time series make up most of such a job's log. It runs once, for the sizes.
STEADY = [
    Case("shared file, 20 s of writes", "shared", 400, 50),
    Case("file per rank, 20 s of writes", "own", 400, 50),
]


def tool(name: str) -> str | None:
    return shutil.which(f"{name}.openmpi") or shutil.which(name)


def run_once(setup: Setup, case: Case, ranks: int, preload: Path | None) -> dict[str, float]:
    lines = (HERE.parent / "support/mpi.env").read_text().splitlines()
    settings = dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
    with tempfile.TemporaryDirectory(dir=setup.folder) as name:
        data, logs, mpis = folders = [Path(name, part) for part in ("data", "logs", "tmp")]
        for folder in folders:
            folder.mkdir()
        env = {
            **os.environ,
            **settings,
            "TMPDIR": str(mpis),
            "IOLENS_LOG_DIR": str(logs),
            "IOLENS_INCLUDE": str(data),
            "DARSHAN_LOGPATH": str(logs),
            "DARSHAN_EXCLUDE_DIRS": f"{NOT_THE_JOBS},{mpis}/",
        }
        job = [setup.folder / "finalize", preload or "", data, case.files, case.writes, case.pause]
        output = measured([str(word) for word in [tool("mpirun"), "-n", ranks, *job]], env).output
        last: dict[str, float] = defaultdict(float)
        cpu: dict[str, float] = defaultdict(float)
        for event, wall, used in map(str.split, output.splitlines()):
            last[event] = max(last[event], 1000 * float(wall))
            cpu[event] += 1000 * float(used)
        return {
            "MPI_Init, ms": last["ready"] - last["init"],
            "MPI_Finalize, ms": last["done"] - last["finalize"],
            "with the exit, ms": last["exited"] - last["finalize"],
            "with the exit, CPU ms": cpu["exited"] - cpu["finalize"],
            "log, bytes": checked_size(setup, case, ranks, logs) if preload else 0,
        }


def checked_size(setup: Setup, case: Case, ranks: int, logs: Path) -> int:
    """The size of the log, be it ours or Darshan's, which must have the job's files and no more."""
    found = list(logs.glob("[!.]*"))
    if len(found) != 1:
        fail(f"{case.title}: the log folder has {found}")
    summary = json.loads(measured([setup.iolens, "summary", "--json", found[0]]).output)
    posix = summary["layers"]["posix"]
    counted = summary["job"]["ranks"], posix["files"], posix["bytes_written"]
    if counted != (ranks, 1 if case.files == "shared" else ranks, ranks * case.writes * SIZE):
        fail(f"{case.title}: {found[0].name} has these ranks, files and bytes: {counted}")
    return found[0].stat().st_size


def run(setup: Setup) -> None:
    compiler, ranks = tool("mpicc"), max(2, round(RANKS * setup.size))
    if not compiler or not tool("mpirun"):
        print("MPI_Finalize skipped: no MPI is installed")
        return
    measured([compiler, "-O2", "-Wall", HERE / "finalize.c", "-o", setup.folder / "finalize"])
    preloads: dict[str, Path | None] = {"none": None, "iolens": setup.library}
    if setup.peer:
        preloads["Darshan"] = setup.peer
    print(f"{ranks} real ranks: median (least..most) of {setup.repeats} runs")
    print_row("", *preloads, width=24)
    for case in CASES:
        # The preloads take turns, so that a slow spell of the machine falls on all of them.
        rounds = [
            [run_once(setup, case, ranks, preload) for preload in preloads.values()]
            for _ in range(setup.repeats)
        ]
        print(case.title)
        for figure in rounds[0][0]:
            columns = [[one[figure] for one in runs] for runs in zip(*rounds, strict=True)]
            cells = [f"{median(of):.0f} ({min(of):.0f}..{max(of):.0f})" for of in columns]
            print_row(f"  {figure}", *cells, width=24)
    for case in STEADY:
        sizes = [of and run_once(setup, case, ranks, of)["log, bytes"] for of in preloads.values()]
        print_row(f"{case.title}: bytes", *(size or "" for size in sizes), width=24)
