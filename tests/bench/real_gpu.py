"""Prints what iolens adds to a copy and to a step of training, on a real GPU. It needs nvcc.

The step is a small model's, fed by four workers from files of 4 KiB, so it is bound by the host:
the worst case for a profiler. A process with one device is spared the query in the last column.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from calls import HERE, output_of
from table import row, with_range

STEPS, WARM_UP = 2000, 200


def printed(argv: list[str | Path], iolens: Path | None) -> tuple[str, int]:
    """A program's output and, under `iolens run`, the copies that were counted to the device."""
    if not iolens:
        return output_of(argv), 0
    with tempfile.TemporaryDirectory() as logs:
        output = output_of([iolens, "run", "--", *argv], {**os.environ, "IOLENS_LOG_DIR": logs})
        (log,) = Path(logs).glob("*.iolens")
        summary = json.loads(output_of([iolens, "summary", "--json", log]))
    return output, summary["transfers"]["cuda"]["host_to_device"]["calls"]


def verify(counted: int, made: int) -> None:
    if counted != made:
        sys.exit(f"bench: iolens counted {counted} copies of {made}")


def print_copies(iolens: Path, nvcc: Path, repeats: int) -> None:
    found = [f"-Xlinker=-rpath={nvcc.parents[1] / folder}" for folder in ("lib64", "lib")]
    flags = ["-O2", "-D_GNU_SOURCE", "-cudart=shared", "-lcuda", "-ldl", *found]
    output_of([nvcc, HERE / "real_copies.c", *flags, "-o", "copies"])
    times: dict[tuple[str, str, bool], list[float]] = defaultdict(list)
    excess: dict[tuple[str, str, bool], list[float]] = defaultdict(list)
    for profiled in [False, True] * repeats:
        output, counted = printed(["./copies"], iolens if profiled else None)
        *lines, made = output.splitlines()
        verify(counted, int(made) * profiled)
        for title, way, time, more in (line.split(":") for line in lines):
            times[title, way, profiled].append(float(time))
            excess[title, way, profiled].append(float(more))
    print(f"Nanoseconds added to a copy of 4 KiB: median (least..most) of {repeats} runs")
    print(row("", "bare", ["by the driver", "by the shared runtime", "query of a device"]))
    for title in dict.fromkeys(title for title, _, _ in times):
        cells = []
        for way in ("driver", "runtime"):
            pairs = zip(excess[title, way, True], excess[title, way, False], strict=True)
            cells.append(with_range([ours - bare for ours, bare in pairs], 0))
        cells.append(with_range(times[title, "query", False], 0))
        print(row(title, f"{median(times[title, 'driver', False]):.0f}", cells), flush=True)


def print_training(iolens: Path, repeats: int) -> None:
    Path("samples").mkdir()
    for index in range(1000):
        Path("samples", str(index)).write_bytes(os.urandom(4096))
    script = HERE.parent / "workloads/cuda/real/torch_jobs.py"
    steps: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(repeats):
        for profiled in (bool(turn % 2), not turn % 2):
            argv: list[str | Path] = [sys.executable, script, "timed", str(STEPS)]
            output, counted = printed(argv, iolens if profiled else None)
            # The model's four tensors, and the batches.
            verify(counted, (4 + STEPS) * profiled)
            steps[profiled].append(1e6 * fmean(json.loads(output)[WARM_UP:]))
            print(f"{'iolens' if profiled else 'bare'}: {steps[profiled][-1]:.0f} us", flush=True)
    ratios = [ours / bare for bare, ours in zip(*steps.values(), strict=True)]
    print(f"\nMicroseconds of the mean step of {STEPS}: median (least..most) of {repeats} runs")
    print(row("", "", ["bare", "iolens run", "iolens / bare"]))
    print(
        row("training", "", [*(with_range(of, 0) for of in steps.values()), with_range(ratios, 3)])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iolens", type=Path, required=True, help="the iolens command")
    parser.add_argument("--repeats", type=int, default=5, help="runs for each figure")
    parser.add_argument("--only", choices=["copies", "training"], help="only that table")
    arguments = parser.parse_args()
    iolens = arguments.iolens.resolve()
    nvcc = shutil.which("nvcc") or sys.exit("bench: nvcc is not installed")
    print(output_of([iolens, "--version"]).strip(), "on", output_of(["nvidia-smi", "-L"]))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if arguments.only != "training":
            print_copies(iolens, Path(nvcc).resolve(), arguments.repeats)
        if not importlib.util.find_spec("torch"):
            print(f"Training skipped: {sys.executable} has no PyTorch")
        elif arguments.only != "copies":
            print_training(iolens, arguments.repeats)


if __name__ == "__main__":
    main()
