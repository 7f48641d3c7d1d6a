"""What the subjects of scale.py have in common: where things are, and how a command is measured."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

MIB = 1 << 20

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Setup:
    """What a subject is given."""

    iolens: Path
    library: Path
    peer: Path | None
    """Darshan's library, if there is one to compare with."""
    folder: Path
    """An empty folder, which is removed afterwards."""
    size: float
    """The share of its full size at which the subject runs."""
    repeats: int


@dataclass(frozen=True)
class Usage:
    """What a command took."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """The most that was resident in it, or in one of its children."""
    output: str


def fail(message: str) -> NoReturn:
    sys.exit(f"scale: {message}")


def measured(argv: Command, env: Mapping[str, str] | None = None, keep: bool = True) -> Usage:
    """Runs a command that must succeed. Unless `keep`, its output is thrown away."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        stdout = output if keep else subprocess.DEVNULL
        child = subprocess.Popen(argv, env=env, stdout=stdout, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        said = errors.read()
        # The loader only warns of a preload that it cannot load, which would then seem to be free.
        if child.returncode != 0 or "cannot be preloaded" in said:
            fail(f"{argv[0]} ended with status {child.returncode}:\n{said}")
        return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10, output.read())


def print_row(title: str, *cells: object, width: int = 16) -> None:
    print(f"{title:<40}" + "".join(f"{cell!s:>{width}}" for cell in cells), flush=True)
