"""Reading the phases of a job's log."""

from pathlib import Path
from typing import Any

from support.job import Job
from support.workloads import SOURCES

SCRIPTS = SOURCES / "python"


def phases(job: Job) -> dict[str, dict[str, Any]]:
    """The phases of the job's only log, by name."""
    return {phase["name"]: phase for phase in job.summary()["phases"]}


def where(source: Path, text: str) -> str:
    """The first line of a source file that has this text, as a log names it."""
    lines = enumerate(source.read_text().splitlines(), 1)
    return f"{source}:{next(number for number, line in lines if text in line)}"
