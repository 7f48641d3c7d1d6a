"""Measures by how much a preload slows whole programs, from their start to their log.

A disk's speed and a virtual machine's wander by far more than one percent, and from one second to
the next. So the copies of a program run in the same seconds: each is let go for a few milliseconds
in turn while the others are stopped, and its time is the sum of its turns. One copy is a second
bare one, which shows what the method makes of no difference at all.
"""

import contextlib
import json
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
TURN_SECONDS = 0.005
MIB = 1 << 20
FILE_BYTES = 64 * MIB
SAMPLES, CLASSES, PIXELS = 4000, 20, 48 << 10
PHOTOS = 500


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    title: str
    block: int = 0
    """The bytes of each of fio's calls; zero for the loader."""
    calls: int = 0
    work: str = "read"
    """Or `mix` for fio, with as many writes as reads; or `decode` or `images` for the loader; or
    `train` for PyTorch, which the helper then watches with all its samplers."""
    cached: bool = False


CASES = [
    Case("program: fio 4 KiB, disk", 4096, 16_384, "mix"),
    Case("program: fio 2 MiB, disk", 2 * MIB, 2048),
    Case("program: loader, JPEGs, disk", work="images"),
    Case("program: loader, disk", work="decode"),
    Case("program: loader, reads only, disk"),
    Case("program: fio 4 KiB, cached", 4096, 196_608, cached=True),
    Case("program: loader, cached", work="decode", cached=True),
    Case("program: training, with helper", work="train", cached=True),
]


def take_turns(argvs: Sequence[Sequence[str]], envs: Sequence[Mapping[str, str]]) -> list[float]:
    """Runs commands to their ends, one at a time in short turns, and returns each one's seconds."""
    # The shell stops itself before the program starts, and the preload is for the program alone.
    wait = ["sh", "-c", 'kill -STOP $$; LD_PRELOAD=$PRELOAD exec "$@"', "sh"]
    children = [
        subprocess.Popen([*wait, *argv], env=env, stdout=subprocess.DEVNULL)
        for argv, env in zip(argvs, envs, strict=True)
    ]
    seconds = [0.0] * len(children)
    running = {at: os.pidfd_open(child.pid) for at, child in enumerate(children)}
    # One core for all, since a virtual machine's cores need not be equally fast.
    core = {max(os.sched_getaffinity(0))}
    try:
        for child in children:
            os.sched_setaffinity(child.pid, core)
            os.waitid(os.P_PID, child.pid, os.WSTOPPED)
        while running:
            for at in random.sample(list(running), len(running)):
                pid, start = children[at].pid, time.perf_counter()
                os.kill(pid, signal.SIGCONT)
                if not select.select([running[at]], [], [], TURN_SECONDS)[0]:
                    os.kill(pid, signal.SIGSTOP)
                # A call to the disk ends before its thread stops, and so within its turn.
                change = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                seconds[at] += time.perf_counter() - start
                if change and change.si_code != os.CLD_STOPPED:
                    os.close(running.pop(at))
                    if children[at].wait() != 0:
                        sys.exit(f"bench: {argvs[at][0]} failed")
    finally:
        for at in running:
            children[at].kill()
    return seconds


class Programs:
    """A copy of the data for each preload, in a folder that must be on a disk."""

    def __init__(self, iolens: Path, peer: Path | None, folder: Path, python: Path) -> None:
        if not shutil.which("fio"):
            sys.exit("bench: the whole programs need fio")
        library = subprocess.check_output([iolens, "libpath"], text=True).strip()
        self.iolens, self.folder = iolens, folder / "programs"
        self.preloads = {"bare": "", "bare again": "", "iolens": library}
        if peer:
            self.preloads["peer"] = str(peer)
        self.copies = [self.folder / f"copy{number}" for number in range(len(self.preloads))]
        self.names = [f"class{n % CLASSES:02}/{n:06}.img" for n in range(SAMPLES)]
        generator = random.Random(0)
        # Pixels of four levels pack to about a quarter, as an image does.
        self.sample = zlib.compress(bytes(generator.choices(b"abcd", k=PIXELS)))
        self.python = str(python) if python.exists() else sys.executable
        maker = [self.python, str(HERE / "epoch.py"), "--photo"]
        # Empty if there is no Pillow.
        self.photo = subprocess.run(maker, capture_output=True, check=False).stdout
        self.photos = [name.replace(".img", ".jpg") for name in self.names[:PHOTOS]]
        for copy in self.copies:
            for names, content in ((self.names, self.sample), (self.photos, self.photo)):
                for name in names:
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    (copy / name).write_bytes(content)
            (copy / "photos").write_text("\n".join(self.photos))
            (copy / "list").write_text("\n".join(self.names))
            (copy / "big").write_bytes(generator.randbytes(FILE_BYTES))
        os.sync()

    def command(self, case: Case, copy: Path) -> list[str]:
        if not case.block:
            self.set_cache(copy, self.files_of(case)[0], case.cached)
            script = "torch_epoch.py" if case.work == "train" else "epoch.py"
            return [self.python, str(HERE / script), str(copy), case.work]
        options = {
            "name": "bench",
            "filename": copy / "big",
            "ioengine": "psync",
            "rw": "randrw" if case.work == "mix" else "randread",
            "bs": case.block,
            "io_size": case.block * case.calls,
            "direct": int(not case.cached),
            "invalidate": 0,
        }
        flags = ["--thread", "--norandommap", "--eta=never"]
        return ["fio", *flags, *(f"--{name}={value}" for name, value in options.items())]

    def files_of(self, case: Case) -> tuple[Sequence[str], bytes]:
        """The names that a loader reads, and what each holds."""
        return (self.photos, self.photo) if case.work == "images" else (self.names, self.sample)

    def set_cache(self, copy: Path, names: Sequence[str], cached: bool) -> None:
        for name in names:
            with open(copy / name, "rb", buffering=0) as file:
                if cached:
                    file.read()
                else:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def measure(self, case: Case, rounds: int) -> tuple[float, list[list[float]]]:
        """The bare seconds, and for each other preload the percent that it added in each round."""
        if case.cached:
            for copy in self.copies:
                (copy / "big").read_bytes()
        times = [self.run_round(case, number) for number in range(rounds)]
        others = range(1, len(self.preloads))
        added = [[100 * (one[at] / one[0] - 1) for one in times] for at in others]
        return median(one[0] for one in times), added

    def run_round(self, case: Case, number: int) -> list[float]:
        # The copies change hands, since some lie better on the disk than others.
        shift = number % len(self.copies)
        copies = self.copies[shift:] + self.copies[:shift]
        with tempfile.TemporaryDirectory(dir=self.folder) as logs:
            env = {
                **os.environ,
                "IOLENS_LOG_DIR": logs,
                "IOLENS_INCLUDE": str(self.folder),
                "DARSHAN_LOGPATH": logs,
                "DARSHAN_ENABLE_NONMPI": "1",
            }
            with self.helper(env) if case.work == "train" else contextlib.nullcontext():
                seconds = take_turns(
                    [self.command(case, copy) for copy in copies],
                    [{**env, "PRELOAD": preload} for preload in self.preloads.values()],
                )
            self.verify(case, Path(logs))
        return seconds

    @contextlib.contextmanager
    def helper(self, env: dict[str, str]) -> Iterator[None]:
        """Runs the helper for the jobs that have `env`. It keeps to a spool of their own."""
        with tempfile.TemporaryDirectory(dir="/dev/shm") as env["IOLENS_SPOOL_DIR"]:
            process = subprocess.Popen([self.iolens, "sample"], env=env)
            try:
                yield
            finally:
                process.terminate()
                process.wait()

    def verify(self, case: Case, logs: Path) -> None:
        """A fast library that did not count the bytes has shown nothing."""
        (log,) = logs.glob("*.iolens")
        summary = json.loads(subprocess.check_output([self.iolens, "summary", "--json", log]))
        moved = sum(summary["layers"]["posix"][way] for way in ("bytes_read", "bytes_written"))
        if case.work == "train" and not (summary["phases"] and summary.get("node")):
            sys.exit(f"bench: {case.title}: the helper did not sample the job")
        names, content = self.files_of(case)
        expected = case.block * case.calls or len(names) * len(content)
        if moved < expected:
            sys.exit(f"bench: {case.title}: iolens counted {moved} bytes of {expected}")
