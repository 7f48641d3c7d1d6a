"""Runs tests/workloads/many_files.c, and watches its memory while it ends. Tests use this too."""

import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# What the workload writes to each file.
BYTES = 100


@dataclass(frozen=True)
class Shape:
    """What the workload does."""

    files: int
    folders: int = 1000
    threads: int = 1
    layer: str = "posix"
    keeps: bool = False
    """Whether the files stay, or are removed one by one where no profiler sees it."""


@dataclass(frozen=True)
class Run:
    """What it took."""

    seconds: float
    """CPU time in making the files."""
    exit_seconds: float
    """The same from then to its end, which is when a profiler writes its log."""
    segment: int
    """The room that its segment has in the spool, used or not. It stays until the log is there."""
    own: int
    """The most that it had in private pages and page tables."""
    resident: int
    """The kernel's high-water mark, which misses no moment but misses pages that are not mapped."""

    def peak_beyond(self, bare: "Run") -> int:
        """The most memory that it took beyond the same program without a profiler."""
        return max(self.segment + self.own - bare.own, self.resident - bare.resident)


def _memory(pid: int) -> tuple[int, int]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    sizes = {line.split(":")[0]: int(line.split()[1]) << 10 for line in lines if line[-3:] == " kB"}
    return sizes.get("RssAnon", 0) + sizes.get("VmPTE", 0), sizes.get("VmHWM", 0)


def _segment(pid: int) -> int:
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    names = {line.split(maxsplit=5)[-1] for line in maps if line.endswith(".segment")}
    return sum(Path(name).stat().st_blocks * 512 for name in names)


def run(program: Path, shape: Shape, data: Path, env: Mapping[str, str]) -> Run:
    """Makes the files in `data`, which must not exist yet."""
    data.mkdir(parents=True)
    counts = map(str, (shape.files, shape.folders, shape.threads))
    argv = [str(program), str(data), *counts, shape.layer, "keep" if shape.keeps else "remove"]
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin
        assert child.stdout
        seconds = child.stdout.readline()
        segment, looks = _segment(child.pid), [_memory(child.pid)]
        child.stdin.close()
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            looks.append(_memory(child.pid))
            time.sleep(0.002)
        _, status, usage = ended
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, argv)
    own, resident = (max(sizes) for sizes in zip(*looks, strict=True))
    exit_seconds = usage.ru_utime + usage.ru_stime - float(seconds)
    return Run(float(seconds), exit_seconds, segment, own, resident)
