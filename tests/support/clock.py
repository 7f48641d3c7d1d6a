"""The workload's own clock, as the `clock` verb of `calls` prints it.

Tests hold iolens's times between two such readings, so they pass on a machine of any speed.
"""

from dataclasses import dataclass

from support.process import Result

# How far, in seconds, iolens's conversion of cycles to wall-clock time may stray.
SLACK = 0.002


@dataclass(frozen=True)
class Reading:
    """The wall clock, and the CPU time that the thread had used, in seconds."""

    wall: float
    cpu: float


def readings(result: Result, rank: int = 0) -> dict[str, Reading]:
    """A rank's readings, by label."""
    lines = (line.split() for line in result.stdout.splitlines() if line.startswith("clock "))
    return {
        label: Reading(float(wall), float(cpu))
        for _, label, owner, wall, cpu in lines
        if int(owner) == rank
    }


def is_between(moment: float, before: Reading, after: Reading) -> bool:
    """Whether a wall-clock moment lies between two readings."""
    return before.wall - SLACK <= moment <= after.wall + SLACK
