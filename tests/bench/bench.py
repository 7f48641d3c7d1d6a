"""Prints what iolens costs, beside a floor and another preload: per call (calls.py), per short
process (short.py) and per whole program (programs.py), and the time of its readers and its helper,
and what it adds to loading libraries.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import calls
import helper
import loading
import programs
import readers
import short
from table import row, with_interval, with_range

HERE = Path(__file__).resolve().parent


def print_calls(arguments: argparse.Namespace, cases: Sequence[calls.Case], folder: Path) -> None:
    peer = arguments.peer and arguments.peer.resolve()
    bench = calls.Bench(arguments.iolens, peer, folder)
    print(f"Nanoseconds added to a call: median (least..most) of {arguments.repeats} runs")
    print(row("", "bare", [*bench.preloads, *(["iolens / peer"] if peer else [])]))
    for case in cases:
        print(calls.measure_row(bench, case, arguments.repeats), flush=True)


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
            print(f"{title:<34}skipped: {race.lacking}")
            continue
        pairs = readers.measure(race.ours, race.theirs, arguments.repeats)
        cells = [with_range(times, 1) for times in zip(*pairs, strict=True)]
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


def print_programs(
    arguments: argparse.Namespace, cases: Sequence[programs.Case], folder: Path
) -> None:
    peer = arguments.peer and arguments.peer.resolve()
    bench = programs.Programs(arguments.iolens.resolve(), peer, folder, arguments.python)
    rounds = max(8, 4 * arguments.repeats)
    print(f"\nPercent added to a program: median (95% interval) of {rounds} rounds")
    print(row("", "bare s", [*bench.preloads][1:]))
    for case in cases:
        if case.work == "images" and not bench.photo:
            print(f"{case.title:<34}skipped: {bench.python} has no Pillow")
            continue
        if case.work == "train" and not loading.has_torch(arguments.python):
            print(f"{case.title:<34}skipped: {arguments.python} has no PyTorch; use --python")
            continue
        bare, added = bench.measure(case, rounds)
        print(row(case.title, f"{bare:.2f}", [with_interval(it) for it in added]), flush=True)


def print_helper(arguments: argparse.Namespace, folder: Path) -> None:
    runs = range(min(arguments.repeats, 3))
    shares = [100 * helper.share_of_a_core(arguments.iolens.resolve(), folder) for _ in runs]
    print(f"\nPercent of a core, beside {helper.PROCESSES} processes for {helper.SECONDS} s")
    print(row(helper.TITLE, "", [with_range(shares, 2)]))


def print_loading(arguments: argparse.Namespace, folder: Path) -> None:
    if not loading.has_torch(arguments.python):
        print(f"\n{loading.TITLE:<34}skipped: {arguments.python} has no PyTorch; use --python")
        return
    runs = loading.measure(arguments.iolens.resolve(), arguments.python, folder, arguments.repeats)
    print(f"\nAdded to loading libraries: median (least..most) of {arguments.repeats} runs")
    print(row("", "ms", ["libraries", "ms added", "% of the import"]))
    added = [1e3 * run.added_seconds for run in runs]
    shares = [100 * run.added_seconds / run.seconds for run in runs]
    cells = [str(runs[0].libraries), with_range(added, 2), with_range(shares, 2)]
    print(row(loading.TITLE, f"{1e3 * median(run.seconds for run in runs):.0f}", cells))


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
    parser.add_argument(
        "--python", type=Path, default=venv, help="one with PyDarshan, Pillow, torch"
    )
    arguments = parser.parse_args()
    cases = [case for case in calls.CASES if arguments.only in case.title]
    titles = [title for title in readers.TITLES if arguments.only in title]
    with_helper = arguments.only in helper.TITLE
    with_loading = arguments.only in loading.TITLE
    shorts = [case for case in short.CASES if arguments.only in case.title]
    wholes = [case for case in programs.CASES if arguments.only in case.title]
    if not (cases or shorts or wholes or titles or with_helper or with_loading):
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
        if wholes:
            print_programs(arguments, wholes, Path(folder).resolve())
        if with_loading:
            print_loading(arguments, Path(folder).resolve())
        if titles:
            print_readers(arguments, titles, Path(folder).resolve())
        if with_helper:
            print_helper(arguments, Path(folder).resolve())


if __name__ == "__main__":
    main()
