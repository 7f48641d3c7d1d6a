"""What a node asks of the log folder, in a step without MPI on 64 to 4,096 nodes.

Every node is a real process under the library (support/step.py). A few are traced, and a row has
the most that one of them took. Rank 0's node, which comes last and joins all, has a row of its own.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scale_kit import MIB, Setup, fail, measured, print_row

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.step import SIZE, Command, Cost, Step

COUNTS = (64, 512, 4096)


def wave(step: Step, act: Callable[[int, Command | None], None]) -> tuple[Cost, Cost]:
    """Has all nodes act. Returns the costs of rank 0's, which comes last, and of another."""

    def traced(node: int) -> Cost:
        act(node, [])
        return step.cost()

    half, costs = step.nodes // 2, []
    for first, probe in ((1, half), (half + 1, step.nodes - 1)):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda node: act(node, None), range(first, probe)))
        costs.append(traced(probe))
    return traced(0), Cost(max(it.calls for it in costs), max(it.bytes for it in costs))


def samples(step: Step) -> Cost:
    """The helper's delivery of its samples, once the job has a log of all nodes."""
    node = step.nodes // 2
    line = step.on(node, [step.iolens, "sample", "--remote", "--run=0"], [])
    with step.running(node):
        helper = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert helper.stdout
        assert helper.stdout.readline()
        time.sleep(1.5)
    helper.communicate()
    return step.cost()


def join(step: Step, logs: Path, reads: int, complete: bool) -> str:
    """Has `recover` join what is in `logs`, checks the log, and returns what that took."""
    env = {"IOLENS_LOG_DIR": str(logs), "IOLENS_SPOOL_DIR": str(step.root / "no-spool")}
    usage = measured([step.iolens, "recover"], env)
    summary = json.loads(measured([step.iolens, "summary", "--json"], env).output)
    found = summary["layers"]["posix"]["bytes_read"], summary["job"]["complete"]
    if found != (reads * SIZE, complete) or list(logs.glob(".*.parts")):
        fail(f"the log of {step.nodes} nodes has {found}, or parts are left beside it")
    return f"{usage.cpu_seconds:.2f} s, {usage.peak_bytes / MIB:.0f} MiB"


def measure(step: Step) -> Iterator[tuple[str, str | Cost]]:
    # A node that listed the log folder would pay for these.
    for number in range(step.nodes):
        (step.logs / f"of-another-job-{number}").touch()
    yield "a save", wave(step, step.save_and_die)[1]
    silent = shutil.copytree(step.logs, step.root / "silent", symlinks=True)
    for save in silent.glob(".*/*.save"):
        os.utime(save, (0, 0))
    waiting = step.root / "waiting"

    def deliver(node: int, strace: Command | None) -> None:
        if node == 0:
            shutil.copytree(step.logs, waiting, symlinks=True)
        step.run(node, None, strace)

    first, other = wave(step, deliver)
    yield "a node's part", other
    yield "the last node's part and its join", first
    for save in waiting.glob(".*/*.save"):
        save.unlink()
    joined = join(step, waiting, step.nodes - 1, complete=False)
    join(step, step.logs, step.nodes, complete=True)
    cost = samples(step)
    join(step, step.logs, step.nodes + 1, complete=True)
    if not cost.bytes:
        fail("the helper delivered no samples")
    yield "the helper's samples", cost
    yield "`recover` joins all parts", joined
    yield "`recover` joins all saves", join(step, silent, step.nodes, complete=False)


def run(setup: Setup) -> None:
    counts = sorted({max(COUNTS[0], round(count * setup.size)) for count in COUNTS})
    steps = [Step(setup.iolens, setup.library, setup.folder / str(n), n) for n in counts]
    columns = [dict(measure(step)) for step in steps]
    print("System calls and bytes in the log folder; a join's CPU time and memory")
    print_row("nodes", *counts, width=20)
    for title in columns[0]:
        cells = (column[title] for column in columns)
        shown = (f"{it.calls}, {it.bytes} B" if isinstance(it, Cost) else it for it in cells)
        print_row(title, *shown, width=20)
