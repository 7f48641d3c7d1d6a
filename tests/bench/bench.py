"""Prints the nanoseconds that iolens adds to a call, beside the floor and another preload.

percall.c takes each measurement, and floor.c is the least that any profiler adds. The rows
with two threads need two idle cores: threads that take turns on one never contend for a lock.

Copies go to driver.c. After a copy, iolens asks the driver what its two ends are, and after an
asynchronous one, whether its stream is being captured. Those queries cost what the driver makes
them cost, so the rows "less queries" have them on the bare side too, and show iolens's own part.

The last rows, from readers.py, are the time that it takes to read a log.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import helper
import readers
import short

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    title: str
    call: str
    threads: int = 1
    files: str = "own"
    less_queries: bool = False
    traced: bool = False


CASES = [
    Case("pread", "pread"),
    Case("write", "write"),
    Case("buffered fread", "fread"),
    Case("open + close", "open"),
    Case("pread, 2 threads", "pread", 2),
    Case("fread, 2 threads", "fread", 2),
    Case("pread, 2 threads, 1 file", "pread", 2, "shared"),
    Case("fread, 2 threads, 1 file", "fread", 2, "shared"),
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
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            data, logs = Path(name, "data"), Path(name, "logs")
            data.mkdir()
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
        *path, counter = COUNTERS[case.call]
        for key in path:
            section = section.get(key, {})
        counted = section.get(counter, 0)
        # Each thread's file is also opened once beforehand.
        expected = calls + (case.threads if case.call == "open" else 0)
        if counted != expected:
            sys.exit(f"bench: {case.title}: iolens counted {counted} {counter} of {expected}")


def with_range(values: Sequence[float], digits: int) -> str:
    low, middle, high = (f"{n:.{digits}f}" for n in (min(values), median(values), max(values)))
    return f"{middle} ({low}..{high})"


def row(title: str, bare: str, cells: Sequence[str]) -> str:
    return f"{title:<25}{bare:>6}" + "".join(f"{cell:>24}" for cell in cells)


def measure_row(bench: Bench, case: Case, repeats: int) -> str:
    added: dict[str, list[float]] = {preload: [] for preload in bench.preloads}
    bare, untraced = [], []
    # The preloads take turns, so that a slow spell of the machine falls on all of them.
    for _ in range(repeats):
        for preload in bench.preloads:
            sample = bench.measure(case, preload)
            added[preload].append(sample.added)
            if preload == "floor":
                bare.append(sample.bare)
            elif preload == "iolens" and case.traced:
                untraced.append(bench.measure(replace(case, traced=False), preload).added)
    cells = [with_range(values, 1) for values in added.values()]
    if "peer" in added:
        pairs = list(zip(added["iolens"], added["peer"], strict=True))
        measurable = all(theirs >= 1 for _, theirs in pairs)
        cells.append(with_range([a / b for a, b in pairs], 3) if measurable else "-")
    rows = [row(case.title, f"{median(bare):.0f}", cells)]
    if untraced:
        ratios = [a / b for a, b in zip(added["iolens"], untraced, strict=True)]
        rows.append(row("  traced / untraced", "", ["", with_range(ratios, 2)]))
    return "\n".join(rows)


def print_calls(arguments: argparse.Namespace, cases: Sequence[Case], folder: Path) -> None:
    peer = arguments.peer and arguments.peer.resolve()
    bench = Bench(arguments.iolens, peer, folder)
    print(f"Nanoseconds added to a call: median (least..most) of {arguments.repeats} runs")
    print(row("", "bare", [*bench.preloads, *(["iolens / peer"] if peer else [])]))
    for case in cases:
        print(measure_row(bench, case, arguments.repeats), flush=True)


def print_readers(arguments: argparse.Namespace, titles: Sequence[str], folder: Path) -> None:
    package = readers.pydarshan_folder(arguments.python)
    log = arguments.log or (package and package / readers.SAMPLE)
    if not log:
        print(f"Readers skipped: {arguments.python} has no PyDarshan to take a log from; use --log")
        return
    races = readers.races(arguments.iolens, log, arguments.darshan_parser, arguments.python, folder)
    print(f"Milliseconds to read {log.name}: median (least..most) of {arguments.repeats} runs")
    print(row("", "", ["iolens", "Darshan", "iolens / Darshan"]))
    for title in titles:
        race = races[title]
        if race.theirs is None:
            print(f"{title:<25}skipped: {race.lacking}")
            continue
        pairs = readers.measure(race.ours, race.theirs, arguments.repeats)
        cells = [with_range(times, 0) for times in zip(*pairs, strict=True)]
        print(row(title, "", [*cells, with_range([a / b for a, b in pairs], 3)]), flush=True)


def print_short(arguments: argparse.Namespace, cases: Sequence[short.Case], folder: Path) -> None:
    peer = arguments.peer and arguments.peer.resolve()
    bench = short.Short(arguments.iolens.resolve(), peer, folder)
    print(f"\nMicroseconds added to a process: median (least..most) of {arguments.repeats} runs")
    print(row("", "bare", [*bench.preloads, *(["iolens / peer"] if peer else [])]))
    for case in cases:
        bare, added = zip(*(bench.measure(case) for _ in range(arguments.repeats)), strict=True)
        cells = [with_range([run[name] for run in added], 0) for name in bench.preloads]
        if peer:
            cells.append(with_range([run["iolens"] / run["peer"] for run in added], 3))
        print(row(case.title, f"{median(bare):.0f}", cells), flush=True)


def print_helper(arguments: argparse.Namespace, folder: Path) -> None:
    runs = range(min(arguments.repeats, 3))
    shares = [100 * helper.share_of_a_core(arguments.iolens.resolve(), folder) for _ in runs]
    print(f"\nPercent of a core, beside {helper.PROCESSES} processes for {helper.SECONDS} s")
    print(row(helper.TITLE, "", [with_range(shares, 2)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iolens", type=Path, required=True, help="the iolens command")
    parser.add_argument("--peer", type=Path, help="another preload, such as libdarshan.so")
    parser.add_argument("--dir", type=Path, required=True, help="where the files are made")
    parser.add_argument("--repeats", type=int, default=5, help="runs for each figure")
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    parser.add_argument("--log", type=Path, help="a Darshan log, in place of PyDarshan's sample")
    parser.add_argument("--darshan-parser", default="darshan-parser", help="where that is")
    venv = HERE.parents[1] / ".venv/bin/python"
    parser.add_argument("--python", type=Path, default=venv, help="one that has PyDarshan")
    arguments = parser.parse_args()
    cases = [case for case in CASES if arguments.only in case.title]
    titles = [title for title in readers.TITLES if arguments.only in title]
    with_helper = arguments.only in helper.TITLE
    shorts = [case for case in short.CASES if arguments.only in case.title]
    if not cases and not shorts and not titles and not with_helper:
        parser.error(f"no row's title has {arguments.only!r}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.peer and not arguments.peer.is_file():
        parser.error(f"the peer {arguments.peer} is not a file")

    arguments.dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
        if cases:
            print_calls(arguments, cases, Path(folder).resolve())
        if shorts:
            print_short(arguments, shorts, Path(folder).resolve())
        if titles:
            print_readers(arguments, titles, Path(folder).resolve())
        if with_helper:
            print_helper(arguments, Path(folder).resolve())


if __name__ == "__main__":
    main()
