"""Measures the nanoseconds that iolens adds to a call, beside the floor and another preload.

percall.c takes each measurement, and floor.c is the least that any profiler adds. The rows
with two threads need two idle cores: threads that take turns on one never contend for a lock.

Copies go to driver.c. After a copy, iolens asks the driver what its two ends are, and after an
asynchronous one, whether its stream is being captured. Those queries cost what the driver makes
them cost, so the rows "less queries" have them on the bare side too, and show iolens's own part.

A traced row, and one with a million files known, is also paired with the same row without that.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from table import row, with_range

HERE = Path(__file__).resolve().parent
MILLION = 1_000_000
# Each such run takes seconds to get to know its files.
MOST_CROWDED_RUNS = 3


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    title: str
    call: str
    threads: int = 1
    files: str = "own"
    less_queries: bool = False
    traced: bool = False
    crowd: int = 0
    """The other files that the preload has seen before."""
    in_memory: bool = False


CASES = [
    Case("pread", "pread"),
    Case("write", "write"),
    Case("write, tmpfs", "write", in_memory=True),
    Case("buffered fread", "fread"),
    Case("open + close", "open"),
    Case("pread, scattered", "scattered"),
    Case("open + close, 1000 in turn", "open-in-turn"),
    Case("pread, 2 threads", "pread", 2),
    Case("fread, 2 threads", "fread", 2),
    Case("pread, 2 threads, 1 file", "pread", 2, "shared"),
    Case("fread, 2 threads, 1 file", "fread", 2, "shared"),
    Case("pread, million known", "pread", crowd=MILLION),
    Case("fread, million known", "fread", crowd=MILLION),
    Case("open + close, million known", "open", crowd=MILLION),
    Case("1000 in turn, million known", "open-in-turn", crowd=MILLION),
    Case("pread, traced", "pread", traced=True),
    Case("write, traced", "write", traced=True),
    Case("buffered fread, traced", "fread", traced=True),
    Case("copy, traced", "copy", traced=True),
    Case("copy", "copy"),
    Case("copy, less queries", "copy", less_queries=True),
    Case("async copy", "enqueue"),
    Case("async copy, less queries", "enqueue", less_queries=True),
    Case("dlsym", "dlsym"),
    Case("dlsym of a CUDA copy", "dlsym-of-copy"),
]

# Where in the summary iolens must have counted each call. A dlsym is not counted.
COUNTERS = {
    "pread": ("layers", "posix", "reads"),
    "scattered": ("layers", "posix", "reads"),
    "open-in-turn": ("layers", "posix", "opens"),
    "write": ("layers", "posix", "writes"),
    "fread": ("layers", "stdio", "reads"),
    "open": ("layers", "posix", "opens"),
    "copy": ("transfers", "cuda", "host_to_device", "pageable_calls"),
    "enqueue": ("transfers", "cuda", "host_to_device", "async_calls"),
}


@dataclass(frozen=True)
class Sample:
    """What one run of percall found, in nanoseconds per call."""

    added: float
    bare: float


def output_of(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=600)
    # The loader only warns of a preload that it cannot load, which would then seem to be free.
    if result.returncode != 0 or "cannot be preloaded" in result.stderr:
        sys.exit(f"bench: {argv[0]} ended with status {result.returncode}:\n{result.stderr}")
    return result.stdout


class Bench:
    """The built programs, and a folder to run them in."""

    def __init__(self, iolens: Path, peer: Path | None, folder: Path) -> None:
        self.iolens = iolens
        self.folder = folder
        self.percall = folder / "percall"
        floor = folder / "floor.so"
        cc: list[str | Path] = [os.environ.get("CC", "cc"), "-O2", "-Wall", "-U_FORTIFY_SOURCE"]
        driver = folder / "libcuda.so.1"
        shared = ["-shared", "-fPIC"]
        output_of([*cc, HERE / "driver.c", "-o", driver, *shared, f"-Wl,-soname,{driver.name}"])
        # An RPATH, unlike a RUNPATH, comes before a real driver in LD_LIBRARY_PATH.
        libraries = [str(driver), "-Wl,--disable-new-dtags,-rpath,$ORIGIN", "-pthread", "-ldl"]
        output_of([*cc, HERE / "percall.c", "-o", self.percall, *libraries])
        output_of([*cc, HERE / "floor.c", "-o", floor, *shared, "-ldl"])
        self.preloads = {"floor": floor, "iolens": Path(output_of([iolens, "libpath"]).strip())}
        if peer:
            self.preloads["peer"] = peer

    def measure(self, case: Case, preload: str) -> Sample:
        with tempfile.TemporaryDirectory(dir="/dev/shm" if case.in_memory else self.folder) as name:
            data = self.folder / "crowd" if case.crowd else Path(name, "data")
            logs = Path(name, "logs")
            data.mkdir(exist_ok=True)
            logs.mkdir()
            env = {
                **os.environ,
                "LD_PRELOAD": str(self.preloads[preload]),
                "IOLENS_LOG_DIR": str(logs),
                "DARSHAN_LOGPATH": str(logs),
                "DARSHAN_ENABLE_NONMPI": "1",
                # Both tools pass over some folders, and would then seem to cost almost nothing.
                "IOLENS_INCLUDE": str(data),
                "DARSHAN_EXCLUDE_DIRS": "none",
                "PERCALL_CROWD": str(case.crowd),
            }
            if case.traced:
                env |= {"IOLENS_TRACE": "1", "DXT_ENABLE_IO_TRACE": "1"}
            if case.less_queries and preload == "iolens":
                env["PERCALL_QUERIES"] = "1"
            argv: list[str | Path] = [self.percall, case.call, str(case.threads), case.files, data]
            added, bare, calls = output_of(argv, env).split()
            if preload == "iolens" and case.call in COUNTERS:
                self.verify(case, logs, int(calls))
            elif preload == "peer" and "darshan" in env["LD_PRELOAD"] and not any(logs.iterdir()):
                sys.exit("bench: Darshan left no log in DARSHAN_LOGPATH; was it recording?")
        return Sample(float(added), float(bare))

    def verify(self, case: Case, logs: Path, calls: int) -> None:
        """A fast library that did not count the calls has shown nothing."""
        found = list(logs.glob("*.iolens"))
        if len(found) != 1:
            sys.exit(f"bench: {case.title}: iolens left {len(found)} logs instead of one")
        section = json.loads(output_of([self.iolens, "summary", "--json", found[0]]))
        if section["processes"].get("dropped_events"):
            sys.exit(f"bench: {case.title}: the trace was full, and so cost less than it should")
        if case.crowd and section["layers"]["posix"]["files"] < case.crowd:
            sys.exit(f"bench: {case.title}: iolens did not keep all of the other files")
        *path, counter = COUNTERS[case.call]
        for key in path:
            section = section.get(key, {})
        counted = section.get(counter, 0)
        # Each thread's file is also opened once beforehand.
        expected = calls + (case.threads + case.crowd if counter == "opens" else 0)
        if counted != expected:
            sys.exit(f"bench: {case.title}: iolens counted {counted} {counter} of {expected}")


def measure_row(bench: Bench, case: Case, repeats: int) -> str:
    # Darshan keeps 1,024 files, and so would not record those that are measured after a crowd.
    preloads = ["iolens"] if case.crowd else list(bench.preloads)
    added: dict[str, list[float]] = {preload: [] for preload in preloads}
    plain = replace(case, traced=False, crowd=0)
    bare, without = [], []
    # The preloads take turns, so that a slow spell of the machine falls on all of them.
    for _ in range(min(repeats, MOST_CROWDED_RUNS) if case.crowd else repeats):
        for preload in preloads:
            sample = bench.measure(case, preload)
            added[preload].append(sample.added)
            if preload == preloads[0]:
                bare.append(sample.bare)
            if preload == "iolens" and case != plain:
                without.append(bench.measure(plain, preload).added)
    cells = [with_range(added[name], 1) if name in added else "" for name in bench.preloads]
    if "peer" in added:
        pairs = list(zip(added["iolens"], added["peer"], strict=True))
        measurable = all(theirs >= 1 for _, theirs in pairs)
        cells.append(with_range([a / b for a, b in pairs], 3) if measurable else "-")
    rows = [row(case.title, f"{median(bare):.0f}", cells)]
    if without:
        ratios = [a / b for a, b in zip(added["iolens"], without, strict=True)]
        rows.append(row("  with / without", "", ["", with_range(ratios, 2)]))
    return "\n".join(rows)
