"""Runs CPython's own tests with and without the preload. Each case must end the same way."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from common import fresh_run, parser

# The slowest first. Most of their time is spent asleep.
MODULES = [
    "multiprocessing_spawn",
    "multiprocessing_forkserver",
    "multiprocessing_fork",
    "subprocess",
    "signal",
    "io",
    "threading",
    "os",
    "posix",
    "file",
    "fileio",
    "shutil",
    "tempfile",
    "mmap",
    "fcntl",
]
WORKERS = 4
TIMEOUT_S = 1800
# Some cases depend on timing. One that differs is run again on both sides, this often at most.
RETRIES = 2

Outcomes = dict[str, str]


def find_python() -> str:
    """A Python that has its test suite, which Debian packages apart."""
    for python in (sys.executable, "/usr/bin/python3"):
        probe = [python, "-c", "import test.test_multiprocessing_spawn"]
        if Path(python).exists() and not subprocess.run(probe, capture_output=True).returncode:
            return python
    sys.exit("no Python here has its own tests: on Debian 12, install libpython3.11-testsuite")


def run(python: str, folder: Path, library: Path | None, selection: Sequence[str]) -> Outcomes:
    """Runs the tests, and returns how each case ended."""
    place = fresh_run(folder, library)
    report = folder / "report.xml"
    options = [f"-j{WORKERS}", f"--timeout={TIMEOUT_S}", f"--junit-xml={report}"]
    with (folder / "output.txt").open("w") as output:
        subprocess.run(
            [python, "-m", "test", *options, *selection],
            cwd=folder,
            env=place.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    if not report.exists():
        sys.exit(f"the tests did not finish; see {output.name}")
    if library and not place.logs():
        sys.exit(f"the tests left no log, so they were not profiled; see {output.name}")
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        ends = [child.tag for child in case if child.tag in ("skipped", "failure", "error")]
        outcomes[case.get("name", "")] = ends[0] if ends else "passed"
    outcomes.pop("", None)
    return outcomes


def compare(python: str, folder: Path, library: Path, selection: Sequence[str]) -> list[Outcomes]:
    """The outcomes without and with the preload."""
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(run, python, folder / "plain", None, selection)
        profiled = pool.submit(run, python, folder / "profiled", library, selection)
        return [plain.result(), profiled.result()]


def differing(plain: Outcomes, profiled: Outcomes) -> list[str]:
    """The cases that ended differently, or ran on one side only."""
    return sorted(name for name in plain | profiled if plain.get(name) != profiled.get(name))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("modules", nargs="*", default=MODULES, help="such as os or signal")
    options = arguments.parse_args()
    # A shell ignores SIGINT in a background job. Its children would too, and their tests fail.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    python, modules = find_python(), [f"test_{module}" for module in options.modules]
    plain, profiled = compare(python, options.dir / "cpython", options.library, modules)
    for side, outcomes in (("without", plain), ("with", profiled)):
        print(f"CPython {side} iolens: {len(outcomes)} cases, {dict(Counter(outcomes.values()))}")
    absent = set(modules) - {name.split(".")[1] for name in plain if name.startswith("test.")}
    if absent:
        sys.exit(f"no case ran of {', '.join(sorted(absent))}")
    for retry in range(1, RETRIES + 1):
        if not (names := differing(plain, profiled)):
            break
        print(f"running again: {', '.join(names)}", flush=True)
        selection = [*(f"--match={name}" for name in names), *modules]
        again = compare(python, options.dir / f"cpython-retry{retry}", options.library, selection)
        plain, profiled = plain | again[0], profiled | again[1]
    names = differing(plain, profiled)
    for name in names:
        print(f"{name}: {plain.get(name)} without iolens, {profiled.get(name)} with it")
    print(f"{len(names)} cases differ")
    sys.exit(bool(names))


if __name__ == "__main__":
    main()
