"""Runs a command on a pseudo-terminal, as a user at a shell would."""

import fcntl
import os
import select
import struct
import subprocess
import termios
from collections.abc import Sequence
from typing import Self

import pytest

from support.job import Job
from support.process import TIMEOUT, Argument


class Terminal:
    """A command whose three streams are one terminal, which is its controlling one."""

    def __init__(self, job: Job, argv: Sequence[Argument], rows: int = 24) -> None:
        self._ours, self._theirs = os.openpty()
        self.resize(rows)
        self.output = b""
        self.modes_at_start = self.modes()
        # setsid gives it the terminal, which Popen cannot do safely beside other threads.
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)],
            env={**job.env, "TERM": "xterm"},
            cwd=job.data,
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._theirs)

    def modes(self) -> object:
        """Echo, line editing and so on."""
        return termios.tcgetattr(self._theirs)

    def resize(self, rows: int) -> None:
        """Give the window another height."""
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, 250, 0, 0))

    def type(self, keys: bytes) -> None:
        """Press keys."""
        os.write(self._ours, keys)

    def hang_up(self) -> None:
        """Close the window."""
        if self._ours >= 0:
            os.close(self._ours)
            self._ours = -1

    def await_output(self, text: bytes) -> None:
        """Wait until `text` has been shown."""
        while text not in self.output:
            if not select.select([self._ours], [], [], TIMEOUT)[0] or len(self.output) > 1 << 20:
                pytest.fail(f"{text!r} was not shown in {self.output[-4000:]!r}")
            self.output += os.read(self._ours, 1 << 16)

    def wait(self) -> int:
        """Wait for the command's end, with all its output, and return its status."""
        for _ in range(int(TIMEOUT * 20)):
            status = self.process.poll()
            if self._ours >= 0 and select.select([self._ours], [], [], 0.05)[0]:
                self.output += os.read(self._ours, 1 << 16)
            elif status is not None:
                return status
            elif self._ours < 0:
                return self.process.wait(TIMEOUT)
        pytest.fail(f"still running: {self.output[-4000:]!r}")
