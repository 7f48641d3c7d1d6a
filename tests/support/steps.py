"""Launching `workloads/step.c` on a cluster, and checking the log that it leaves."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from support.job import Job
from support.process import Argument, wait_until
from support.slurm import User
from support.tools import command, library

SIX = ["-N3", "-n6", "--ntasks-per-node=2"]


def srun(*arguments: Argument) -> list[Argument]:
    """A line of `iolens srun`."""
    return [command(), "srun", *arguments]


def plain_srun(*arguments: Argument) -> list[Argument]:
    """A line of Slurm's own srun, with the library preloaded into the tasks."""
    return ["srun", f"--export=ALL,LD_PRELOAD={library()}", *arguments]


def line(words: Iterable[Argument]) -> str:
    """The words as one shell line."""
    return shlex.join(map(str, words))


def written(job: Job, log: Path | None = None) -> list[int]:
    """The bytes in each rank's own file, of which no other rank may have a record."""
    records = [one for one in job.summary(log)["files"] if "/own." in one["name"]]
    assert all(one["name"].endswith(f"/own.{one['rank']}") for one in records)
    return [one["counters"]["bytes_written"] for one in sorted(records, key=lambda r: r["rank"])]


def check(user: User, each: int, *, complete: bool, ranks: int = 6) -> dict[str, Any]:
    """There is one log with `each` bytes from every rank, and nothing is left anywhere."""
    summary = user.job.summary()
    assert written(user.job) == [each] * ranks
    assert summary["layers"]["posix"]["bytes_written"] == each * ranks
    assert (summary["missing_ranks"], summary["pending_hosts"]) == ([], [])
    assert (summary["job"]["ranks"], summary["job"]["complete"]) == (ranks, complete)
    files = [path for path in user.job.logs.rglob("*") if path.is_file()]
    assert [path for path in files if "ld.so.preload" not in path.name] == [user.job.log()]
    assert user.cluster.spool_files() == []
    return summary


def await_ranks(user: User, ranks: int = 6) -> None:
    """Wait until each rank has made its first write."""
    wait_until(lambda: len(list(user.job.data.glob("ready.*"))) == ranks)


def running_job(user: User) -> str:
    """The id of the cluster's one job."""
    return user.cluster.ask("squeue", "-h", "-o%A").strip()
