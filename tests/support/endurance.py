"""Runs workloads/endure under the preload, and checks it for hangs, growth and wrong totals."""

import contextlib
import json
import math
import shutil
import signal
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support.expected import KIB
from support.job import Job
from support.life import spool_bytes
from support.process import TIMEOUT, Process, group_members

# Small, so that a budget which is charged and not refunded runs out, and the files pool.
BUDGET = "32M"
# By then each long-lived thread has met every file, size and stride.
WARM_ROUNDS = 60
# How far each figure may rise after that, besides the time bins. A handler that first interrupts a
# thread's update gets a shard of its own, with its records, and that may happen at any time.
# So may a moment in which more threads than ever are still on their way out.
SLACK = {"resident KiB": 1536, "mapped KiB": 1536, "mappings": 40, "descriptors": 6}
SPOOL_SLACK = {"KiB": 2048, "files": 12}

Ledger = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """The figures of the long-lived processes and the spool, by subject and unit, at one time."""

    age: float
    figures: dict[tuple[str, str], int]


@dataclass
class Outcome:
    """What a run did, and what is wrong with it."""

    samples: list[Sample] = field(default_factory=list)
    ledger: Ledger = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_ledger(job: Job) -> Ledger:
    """The workload's own counts, and where its threads are."""
    ledger: Ledger = json.loads(job.run([job.build("endure"), "look"], preload=False).stdout)
    return ledger


def measure(pid: int) -> dict[str, int]:
    """What a process holds."""
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    # The pages of programs come and go with the machine's load, so only the segment's are added.
    mappings = (folder / "maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in mappings if "/iolens-" in line]
    segment = sum(int(end, 16) - int(start, 16) for start, end in ranges) // KIB
    return {
        "resident KiB": int(status["RssAnon"].split()[0]) + segment,
        "mapped KiB": int(status["VmSize"].split()[0]),
        "mappings": len(mappings),
        "descriptors": len(list((folder / "fd").iterdir())),
    }


def sample(job: Job, root: int, ledger: Ledger, age: float) -> Sample:
    """Measures the root, the residents and the spool."""
    residents = dict.fromkeys(worker["crew"][0][0] for worker in ledger["workers"])
    subjects = {"root": root} | {f"resident {n}": pid for n, pid in enumerate(residents)}
    figures = {
        (subject, unit): value
        for subject, pid in subjects.items()
        for unit, value in measure(pid).items()
    }
    figures["spool", "KiB"] = spool_bytes(job) // KIB
    figures["spool", "files"] = len(job.spool_files())
    return Sample(age, figures)


def time_bins_kib(age: float) -> float:
    """What a process's time series take by then. Each has 1,024 bins of 0.1 s, and then 512 for
    each doubling of its age until they are 12.8 s wide. The job has nine, of 8.5 bytes a bin."""
    level = min(7, max(0, math.ceil(math.log2(max(age, 1) / 102.4))))
    bins = 512 * level + age / math.ldexp(0.1, level)
    return 9 * bins * 8.5 / KIB


def growth(samples: list[Sample]) -> Iterator[tuple[str, bool]]:
    """Compares the run's last fifth with its second. Peaks pass, but a leak raises the floor."""
    fifth = len(samples) // 5
    early, late = samples[fifth : 2 * fifth], samples[-fifth:]
    bins = time_bins_kib(late[-1].age) - time_bins_kib(early[0].age)
    for subject, unit in samples[0].figures:
        before = statistics.median_low(one.figures[subject, unit] for one in early)
        after = min(one.figures[subject, unit] for one in late)
        peak = max(one.figures[subject, unit] for one in samples)
        slack = (SPOOL_SLACK if subject == "spool" else SLACK)[unit]
        # The spool has both residents' series, and those of the compacted visitors.
        series = 3 if subject == "spool" else 1
        limit = before + slack + (math.ceil(series * bins) if unit.endswith("KiB") else 0)
        yield f"{subject}, {unit}: {before} to {after} (limit {limit}, peak {peak})", after <= limit


def compare(job: Job, ledger: Ledger) -> Iterator[tuple[str, bool]]:
    """Compares the log with the ledger."""
    layers = {layer: job.files(layer) for layer in ("posix", "stdio")}
    certain, doubtful = Counter[str](), Counter[str]()
    for name, layer, counter, done, begun in ledger["counts"]:
        counters = layers[layer].get(name, Counter())
        logged = counters[counter] + (counters["dups"] if counter == "opens" else 0)
        kind = name.partition(".")[0]
        if not done <= logged <= (done if kind == "kept" else begun):
            yield f"{name}, {layer} {counter}: log {logged}, ledger {done} to {begun}", False
        if not counter.startswith("bytes"):
            certain[kind] += done
            doubtful[kind] += begun - done
    for kind, calls in certain.items():
        yield f"{kind} files: {calls} calls returned, {doubtful[kind]} in doubt", calls > 0

    # One that is killed before its first call or after its last is not among the log's.
    kills = [ledger["events"][f"kills_at_{phase}"] for phase in ("start", "work", "end")]
    processes = job.summary()["processes"]
    killed, lost = processes["killed_processes"], processes["lost_calls"]
    yield (
        f"killed processes: log {killed}, ledger {kills[1]} to {sum(kills)}",
        (kills[1] <= killed <= sum(kills)),
    )
    yield f"lost calls: {lost}", lost == 0
    yield f"files left in the spool: {len(job.spool_files())}", not job.spool_files()


def whereabouts(group: int, ledger: Ledger) -> str:
    """What each of the job's threads last said that it was doing, and where it is."""
    said = {tid: what for worker in ledger["workers"] for _, tid, what in worker["crew"]}
    lines = []
    for pid in group_members(group):
        with contextlib.suppress(OSError):
            for task in Path(f"/proc/{pid}/task").iterdir():
                state = (task / "stat").read_text().rpartition(")")[2].split()[0]
                doing = said.get(int(task.name), "waiting for the others")
                lines.append(f"process {pid}, thread {task.name}, state {state}: {doing}")
        if gdb := shutil.which("gdb"):
            argv = [gdb, "-nx", "-batch", "-p", str(pid), "-ex", "thread apply all backtrace 12"]
            with contextlib.suppress(subprocess.TimeoutExpired):
                stacks = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT)
                lines += [line for line in stacks.stdout.splitlines() if line[:1] in ("#", "T")]
    return "\n".join(lines)


class Watchdog:
    """Notices a worker whose rounds have stopped, and a short-lived process that stays."""

    def __init__(self, root: int, patience: float) -> None:
        self._root, self._patience = root, patience
        self._since: dict[tuple[str, int], float] = {}

    def stuck(self, ledger: Ledger, stopping: bool) -> list[str]:
        """Those that have not moved for too long. Once it is `stopping`, no process may stay."""
        workers, members = ledger["workers"], group_members(self._root)
        lasting = set() if stopping else {self._root, *(one["crew"][0][0] for one in workers)}
        states = [(f"process {pid}", 0) for pid in members if pid not in lasting]
        for worker in workers:
            _, tid, doing = worker["crew"][0]
            if doing != "done":
                states.append((f"thread {tid}", worker["rounds"]))
        now = time.monotonic()
        self._since = {state: self._since.get(state, now) for state in states}
        return [who for (who, _), since in self._since.items() if now - since > self._patience]


def _watch(
    job: Job, root: Process, outcome: Outcome, seconds: float, patience: float
) -> Iterator[Sample]:
    """Samples the job until it has run for long enough and done all its kinds of things, and then
    until it has ended. It raises if the job hangs or fails."""
    start, watchdog, stopping = time.monotonic(), Watchdog(root.pid, patience), False
    while members := group_members(root.pid):
        outcome.ledger = ledger = read_ledger(job)
        if stuck := watchdog.stuck(ledger, stopping):
            where = whereabouts(root.pid, ledger)
            raise TimeoutError(f"no progress for {patience:g} s in {', '.join(stuck)}\n{where}")
        if root.pid not in members:
            return
        age, rounds = time.monotonic() - start, [one["rounds"] for one in ledger["workers"]]
        if not stopping and min(rounds) >= WARM_ROUNDS:
            with contextlib.suppress(OSError, KeyError):
                yield sample(job, root.pid, ledger, age)
            if age >= seconds and len(outcome.samples) >= 30 and all(ledger["events"].values()):
                stopping = True
                root.close_input()
        time.sleep(min(2, seconds / 60))


def endure(
    job: Job,
    seconds: float,
    seed: int,
    *,
    library: Path,
    rest_ms: float = 1,
    patience: float = TIMEOUT,
    on_sample: Callable[[Outcome], None] = lambda _: None,
) -> Outcome:
    """Runs the workload for at least `seconds`, pausing about `rest_ms` after each round."""
    outcome, argv = Outcome(), (job.build("endure"), "run", seed, round(rest_ms * 1000))
    with job.start(argv, env={"IOLENS_MEMORY": BUDGET, "LD_PRELOAD": str(library)}) as root:
        root.read_line()
        try:
            for one in _watch(job, root, outcome, seconds, patience):
                outcome.samples.append(one)
                on_sample(outcome)
        except TimeoutError as hang:
            outcome.faults.append(str(hang))
        root.signal_group(signal.SIGKILL)
        result = root.wait()
    if result.status != 0 or result.stderr:
        outcome.faults.append(str(result))
    if not outcome.faults:
        outcome.ledger = read_ledger(job)
        for line, is_right in (*growth(outcome.samples), *compare(job, outcome.ledger)):
            (outcome.notes if is_right else outcome.faults).append(line)
    return outcome
