"""Profiles the slow and the fast form of each example, checks that they agree, and times them."""

import argparse
import hashlib
import os
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
FORMS = ("slow", "fast")
# Ranks that wait for each other may spin, so each should have a core.
RANKS = 4 if len(os.sched_getaffinity(0)) >= 4 else 2

Command = Sequence[str | Path]


def call(command: Command, **settings: str) -> str:
    """The output of a command. If it fails, so does this program."""
    line = shlex.join(map(str, command))
    try:
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"examples: cannot run {line}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}examples: {line} ended with {done.returncode}")
    return done.stdout


def evict(folder: Path) -> None:
    """Drop a folder's files from the page cache, which takes no privilege."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass
class Example:
    """A prepared example."""

    command: Callable[[str], Command]
    """The command line of a form."""
    reset: Callable[[], None]
    """Undoes what a run leaves behind for the next."""
    result: Callable[[str], str]
    """What must be equal for both forms, given a run's output."""


def reader(script: Path, data: Path, size: list[str]) -> Example:
    """An example that reads. Real data would not fit in memory, so each run finds none there."""
    call([sys.executable, script, "prepare", data, *(f"--size={value}" for value in size)])
    # Only pages that have been written out can be dropped.
    call(["sync", "-f", data])
    return Example(
        command=lambda form: [sys.executable, script, form, data],
        reset=lambda: evict(data),
        result=str.strip,
    )


def writer(source: Path, data: Path, size: list[str]) -> Example:
    """An example that writes one file with MPI."""
    program, output = data / source.stem, data / "fields.bin"
    call([os.environ.get("MPICC", "mpicc"), "-O2", "-Wall", "-Wextra", source, "-o", program])
    launcher = [os.environ.get("MPIRUN", "mpirun"), "-n", str(RANKS)]

    def result(_: str) -> str:
        written = output.read_bytes()
        return f"{len(written)} bytes, checksum {hashlib.sha256(written).hexdigest()[:16]}"

    return Example(
        command=lambda form: [*launcher, program, form, output, *size],
        reset=lambda: output.unlink(missing_ok=True),
        result=result,
    )


EXAMPLES = {
    "loader": (reader, "loader/loader.py"),
    "decoding": (reader, "loader/train.py"),
    "checkpoint": (writer, "checkpoint/checkpoint.c"),
    "kv-cache": (reader, "kv-cache/kv_cache.py"),
}


def profile(example: Example, form: str, iolens: str, data: Path) -> str:
    """Print a form's findings, leave its log and report beside `data`, and return its result."""
    log, report = data.with_name(f"{form}.iolens"), data.with_name(f"{form}.html")
    example.reset()
    with tempfile.TemporaryDirectory(dir=data.parent) as logs:
        # Only the data counts, wherever it and Python's own modules lie.
        settings = {"IOLENS_LOG_DIR": logs, "IOLENS_EXCLUDE": "/", "IOLENS_INCLUDE": str(data)}
        output = call([iolens, "run", "--", *example.command(form)], **settings)
        found = list(Path(logs).glob("*.iolens"))
        if len(found) != 1:
            sys.exit(
                f"examples: the job left {len(found)} logs and not one; try `iolens doctor`, "
                "and see that MPICC and MPIRUN belong to the same MPI"
            )
        found[0].replace(log)
    call([iolens, "report", log, "-o", report])
    result = example.result(output)
    print(f"\n== {data.parent.name}, {form}: {result}\n")
    print(f"{call([iolens, 'diagnose', log])}\nReport: {report}", flush=True)
    return result


def cpu_time() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(example: Example, runs: int) -> None:
    """Time whole commands without the profiler, by turns, so that other load falls on both."""
    walls: dict[str, list[float]] = {form: [] for form in FORMS}
    cpus: dict[str, list[float]] = {form: [] for form in FORMS}
    for form in FORMS * runs:
        example.reset()
        wall, cpu = time.perf_counter(), cpu_time()
        call(example.command(form))
        walls[form].append(time.perf_counter() - wall)
        cpus[form].append(cpu_time() - cpu)

    def spread(times: list[float]) -> str:
        return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"

    print(f"\n| Form | Wall clock, median of {runs} | CPU |\n|---|---|---|")
    for form in FORMS:
        print(f"| {form} | {spread(walls[form])} | {spread(cpus[form])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXAMPLES)}")
    parser.add_argument("--iolens", default="iolens", help="the command, if not on the PATH")
    parser.add_argument("--dir", type=Path, required=True, help="for data, logs and reports")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each form")
    parser.add_argument("--size", type=int, help="how many samples, fields or prompts")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(EXAMPLES):
        parser.error(f"no example is named {min(unknown)}; there are {', '.join(EXAMPLES)}")
    if arguments.size is not None and arguments.size < 1:
        parser.error("--size must be 1 or more")
    size = [str(arguments.size)] if arguments.size else []

    for name in arguments.names or EXAMPLES:
        folder = arguments.dir.resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        data = folder / "data"
        if data.exists():
            sys.exit(f"examples: {data} is in the way; remove it, or choose another --dir")
        data.mkdir()
        try:
            prepare, source = EXAMPLES[name]
            example = prepare(HERE / source, data, size)
            slow, fast = (profile(example, form, arguments.iolens, data) for form in FORMS)
            if slow != fast:
                sys.exit(f"examples: the forms of {name} disagree: {slow}, but {fast}")
            if arguments.runs > 0:
                measure(example, arguments.runs)
        finally:
            shutil.rmtree(data)


if __name__ == "__main__":
    main()
