"""A Slurm step on many nodes, imitated by real processes: each node has a host name and a spool of
its own, and one task, which reads a file. The benchmarks use it too, so it does without pytest."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SIZE = 100
UNSHARE = ["unshare", "--uts", *(["--map-root-user"] if os.geteuid() else [])]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """What a node asked of the log folder's file system."""

    calls: int
    bytes: int
    """Of files and of listings, read or written."""


@dataclass(frozen=True)
class Step:
    """The step, which keeps all its files in `root`."""

    iolens: Path
    library: Path
    root: Path
    nodes: int
    says_nodes: bool = True
    """Whether the launcher tells the tasks how many nodes there are."""

    def __post_init__(self) -> None:
        self.logs.mkdir(parents=True)
        (self.root / "input").write_bytes(bytes(SIZE))

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def trace(self) -> Path:
        return self.root / "trace"

    def spool(self, node: int) -> Path:
        return self.root / "spools" / str(node)

    def on(self, node: int, argv: Command, strace: Command | None = None) -> list[str | Path]:
        """The line that runs a command on a node. With `strace`, which has further options for
        that, it leaves a `trace`."""
        variables = {
            "PATH": os.environ["PATH"],
            "USER": "ada",
            "IOLENS_LOG_DIR": self.logs,
            "IOLENS_SPOOL_DIR": self.spool(node),
            "SLURM_JOB_ID": 7,
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": self.nodes,
            "SLURM_PROCID": node,
            **({"SLURM_STEP_NUM_NODES": self.nodes} if self.says_nodes else {}),
        }
        line: list[str | Path] = [*UNSHARE, "sh", "-c", 'hostname "$0" && exec "$@"', f"n{node}"]
        line += [] if strace is None else ["strace", "-fqqy", "-s0", "-o", self.trace, *strace]
        return [*line, "env", "-i", *(f"{n}={value}" for n, value in variables.items()), *argv]

    @property
    def task(self) -> Command:
        """It reads the file, and ends when its input does."""
        return ["env", f"LD_PRELOAD={self.library}", "cat", self.root / "input", "-"]

    def run(self, node: int, argv: Command | None = None, strace: Command | None = None) -> None:
        """Runs a command on a node, by default the task."""
        line = self.on(node, argv or self.task, strace)
        result = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True)
        assert (result.returncode, result.stderr) == (0, b""), result

    @contextmanager
    def running(self, node: int) -> Iterator[subprocess.Popen[bytes]]:
        """A node's task, once it has counted its read."""
        pipe = subprocess.PIPE
        with subprocess.Popen(self.on(node, self.task), stdin=pipe, stdout=pipe) as task:
            assert task.stdout
            assert task.stdout.read(SIZE) == bytes(SIZE)
            yield task

    def save(self, node: int, strace: Command | None = None) -> None:
        """Saves what a node has of the step."""
        self.run(node, [self.iolens, "snapshot", "--node"], strace)

    def save_and_die(self, node: int, strace: Command | None = None) -> None:
        """A node saves its running task, and is then lost with its spool."""
        with self.running(node) as task:
            self.save(node, strace)
            task.kill()
        shutil.rmtree(self.spool(node))

    def cost(self) -> Cost:
        """That of the last traced command."""
        lines = self.trace.read_text().splitlines()
        lines = [line for line in lines if str(self.logs) in line and "execve" not in line]
        moved = (re.match(r"\d+ +(?:read|write|getdents64)\(.* = (\d+)$", it) for it in lines)
        return Cost(len(lines), sum(int(match[1]) for match in moved if match))
