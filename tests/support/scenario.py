"""Running the workloads that are sets of scenarios (see workloads/requests.h)."""

from collections.abc import Sequence
from pathlib import Path

import pytest

from support.job import Job
from support.life import UNSUPPORTED
from support.process import Result
from support.tools import lacking


def need_header(name: str) -> None:
    """Skip the test unless a library's header is installed."""
    if not Path("/usr/include", name).exists():
        lacking(f"{name} is not installed")


def play(
    job: Job, workload: str, *arguments: object, flags: Sequence[str] = (), status: int = 0
) -> Result:
    """Run a scenario. The test is skipped if the kernel refuses what it needs."""
    result = job.run([job.build(workload, flags=flags), *map(str, arguments)], status=None)
    if result.status == UNSUPPORTED:
        pytest.skip(result.stderr.strip())
    assert result.status == status, str(result)
    return result


def counted(job: Job, *counters: str) -> dict[str, tuple[int, ...]]:
    """These POSIX counters of each file that has any of them."""
    picked = {name: tuple(found[one] for one in counters) for name, found in job.files().items()}
    return {name: values for name, values in picked.items() if any(values)}


def written(job: Job) -> dict[str, tuple[int, ...]]:
    """The writes and bytes written of each file."""
    return counted(job, "writes", "bytes_written")


def gaps(job: Job) -> tuple[bool, int]:
    """Whether the log says that it is incomplete, and how many rings it says went unseen."""
    summary = job.summary()
    return not summary["job"]["complete"], summary["unseen"]["rings"]
