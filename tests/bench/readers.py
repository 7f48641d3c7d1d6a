"""The rows that time the commands that read a log, each beside Darshan's tool for the same job."""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

# A log of 2,048 ranks, in PyDarshan's package.
SAMPLE = "examples/example_logs/sample-badost.darshan"
TITLES = ["parse, darshan-parser", "summary, darshan-parser", "report, PyDarshan"]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Race:
    """Two commands on the same log. Without the second, `lacking` says why."""

    ours: Command
    theirs: Command | None
    lacking: str


def pydarshan_folder(python: Path) -> Path | None:
    """Where this interpreter has PyDarshan, if it has."""
    script = "import importlib.util as u; print(u.find_spec('darshan').origin)"
    if not shutil.which(python):
        return None
    found = subprocess.run([python, "-c", script], capture_output=True, text=True, check=False)
    return Path(found.stdout.strip()).parent if found.returncode == 0 else None


def races(iolens: Path, log: Path, parser: str, python: Path, folder: Path) -> dict[str, Race]:
    """The race of each of `TITLES`."""
    summary = Race(
        [iolens, "summary", log],
        [parser, "--show-incomplete", log] if shutil.which(parser) else None,
        f"{parser} was not found; put it on the PATH, or name it with --darshan-parser",
    )
    pydarshan: Command = [python, "-m", "darshan", "summary", log, "--output", folder / "py.html"]
    report = Race(
        [iolens, "report", log, "-o", folder / "iolens.html"],
        pydarshan if pydarshan_folder(python) else None,
        f"{python} has no PyDarshan; run `make test` once, or name another with --python",
    )
    return dict(
        zip(TITLES, [replace(summary, ours=[iolens, "parse", log]), summary, report], strict=True)
    )


def milliseconds(argv: Command) -> float:
    """The wall time of a command, whose output is thrown away."""
    start = time.perf_counter()
    result = subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    elapsed = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(f"bench: {argv[0]} ended with status {result.returncode}:\n{result.stderr!r}")
    return 1000 * elapsed


def measure(ours: Command, theirs: Command, repeats: int) -> list[tuple[float, float]]:
    """Pairs of times. The first round, which fills the page cache and Python's, is left out."""
    return [(milliseconds(ours), milliseconds(theirs)) for _ in range(repeats + 1)][1:]
