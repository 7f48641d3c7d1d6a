"""Runs a command in a process group of its own, which is ended if it outlasts its timeout."""

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self, TypeVar

import pytest

Argument = str | bytes | int | Path

# Only a hang should reach this, even on a busy machine.
TIMEOUT = 120.0
# The time that a launcher gets to end its ranks, which are in groups of their own.
GRACE = 10.0

T = TypeVar("T")


def wait_until(condition: Callable[[], T], pause: float = 0.05) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(pause)
    return value


def remove_tree(folder: Path) -> None:
    """Remove a folder in which other processes may still be renaming and removing things."""

    def is_gone() -> bool:
        shutil.rmtree(folder, ignore_errors=True)
        return not folder.exists()

    wait_until(is_gone)


@dataclass(frozen=True)
class Result:
    """How a command ended. Its output is decoded as file names are, so no byte is lost."""

    argv: list[str]
    pid: int
    status: int
    """The exit status, or minus the signal that killed it."""
    stdout: str
    stderr: str

    @property
    def warnings(self) -> list[str]:
        """The lines that iolens wrote to stderr."""
        return [line for line in self.stderr.splitlines() if line.startswith("iolens:")]

    def __str__(self) -> str:
        return (
            f"$ {shlex.join(self.argv)[:2000]}\nstatus {self.status}\n"
            f"--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-4000:]}"
        )


class Process:
    """A running command, with pipes for its three streams. Use it in a `with` block."""

    def __init__(self, argv: Sequence[Argument], env: Mapping[str, str], cwd: Path) -> None:
        self.argv = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in argv]
        self._popen = subprocess.Popen(
            self.argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.pid = self._popen.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._popen.__exit__(None, None, None)

    def signal(self, number: int) -> None:
        """Signal the command alone."""
        os.kill(self.pid, number)

    def signal_group(self, number: int) -> None:
        """Signal the command and the descendants that are still in its process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def kill_group(self) -> None:
        """Kill them, and wait until they hold no lock. Their output closes sooner than that."""
        self.signal_group(signal.SIGKILL)
        self.wait()
        wait_until(lambda: not group_members(self.pid))

    def close_input(self) -> None:
        """End its stdin, by which a workload is told to go on, and do not wait for it."""
        assert self._popen.stdin
        self._popen.stdin.close()
        self._popen.stdin = None

    def read_line(self, timeout: float = TIMEOUT) -> str:
        """Wait for a line on stdout, by which a workload says that it has got somewhere."""
        stdout = self._popen.stdout
        assert stdout
        line = b""
        while not line.endswith(b"\n"):
            byte = _read_byte(stdout, timeout)
            if not byte:
                pytest.fail(f"it printed no line:\n{self._stop()}")
            line += byte
        return os.fsdecode(line[:-1])

    def wait(self, timeout: float = TIMEOUT, stdin: bytes = b"") -> Result:
        """Wait until it has ended and all its descendants have closed their output."""
        try:
            return self._result(*self._popen.communicate(stdin, timeout))
        except subprocess.TimeoutExpired:
            pass
        pytest.fail(f"still running after {timeout} s:\n{self._stop()}")

    def _result(self, stdout: bytes | None, stderr: bytes | None) -> Result:
        output = (os.fsdecode(stdout or b""), os.fsdecode(stderr or b""))
        return Result(self.argv, self.pid, self._popen.returncode, *output)

    def _stop(self) -> Result:
        """End the group, and return what it had printed."""
        output: tuple[bytes | None, bytes | None] = (None, None)
        # Once the command has been waited for and its pipes are closed, its id may be another's.
        if self._popen.returncode is not None:
            return self._result(*output)
        for number in (signal.SIGTERM, signal.SIGKILL):
            self.signal_group(number)
            try:
                output = self._popen.communicate(timeout=GRACE)
                break
            except subprocess.TimeoutExpired as expired:
                output = (expired.stdout, expired.stderr)
        self._popen.wait()
        return self._result(*output)


def group_members(group: int) -> list[int]:
    """A process group, but for zombies, which a container's init may never reap."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, member_of = path.read_bytes().rpartition(b")")[2].split()[:3]
            if int(member_of) == group and state != b"Z":
                members.append(int(path.parent.name))
    return members


def _read_byte(stream: IO[bytes], timeout: float) -> bytes:
    ready, _, _ = select.select([stream], [], [], timeout)
    return stream.read(1) if ready else b""


def run(
    argv: Sequence[Argument],
    env: Mapping[str, str],
    cwd: Path,
    *,
    status: int | None = 0,
    timeout: float = TIMEOUT,
    stdin: bytes = b"",
) -> Result:
    """Run a command to its end, which must be `status` unless that is None."""
    with Process(argv, env, cwd) as process:
        result = process.wait(timeout, stdin)
    if status is not None and result.status != status:
        pytest.fail(f"expected status {status}:\n{result}")
    return result
