"""What the tests of a process's life share: expected writes, the spool's size, and plain runs."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from support.job import Job
from support.process import Argument, Result
from support.tools import lacking, library, need

# A workload's status when the machine will not let it do what it is about.
UNSUPPORTED = 77


def writes(job: Job, layer: str = "posix") -> dict[str, tuple[int, int]]:
    """The calls and bytes of each file that was written."""
    files = job.files(layer).items()
    return {name: (one["writes"], one["bytes_written"]) for name, one in files if one["writes"]}


def gaps_of(job: Job) -> dict[str, int]:
    """The reasons for which the log says that calls may be missing, each with its count."""
    return {gap["reason"]: gap["count"] for gap in job.summary()["gaps"]}


def assert_whole(job: Job, expected: Mapping[str, tuple[int, int]], **gaps: int) -> None:
    """There is one log with just these writes, complete but for `gaps`, and nothing else."""
    assert writes(job) == expected
    summary = job.summary()
    assert {gap["reason"]: gap["count"] for gap in summary["gaps"]} == gaps
    assert (summary["job"]["complete"], summary["killed"]) == (not gaps, [])
    job.assert_tidy()
    assert list(job.spool.iterdir()) == []


def spool_bytes(job: Job) -> int:
    """The room that the spool's files take, while the job may be removing some."""
    size = 0
    for path in job.spool_files():
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_blocks * 512
    return size


def empty(job: Job) -> None:
    """Remove what an earlier run left."""
    for folder in (job.data, job.spool, job.logs):
        shutil.rmtree(folder, ignore_errors=True)
    job.data.mkdir()
    job.spool.mkdir()


def unharmed(
    job: Job, argv: Sequence[Argument], *, others: str = "", first: bool = True, **options: Any
) -> Result:
    """Run a command without the library and with it. It must succeed and print the same.

    `others` is preloaded in both runs, after the library if that is `first`. With `may_warn`, the
    library may add one line.
    """
    env = options.pop("env", {})
    plain = job.run(argv, preload=False, env={**env, "LD_PRELOAD": others}, status=None)
    if plain.status == UNSUPPORTED:
        lacking(f"this machine does not allow it:\n{plain}")
    assert plain.status == 0, str(plain)
    shutil.rmtree(job.data)
    job.data.mkdir()
    both = f"{library()} {others}" if first else f"{others} {library()}"
    result = job.run(argv, env={**env, "LD_PRELOAD": both}, **options)
    assert result.stdout == plain.stdout
    assert len(result.warnings) <= 1, str(result)
    own = [line for line in result.stderr.splitlines() if line not in result.warnings]
    assert own == plain.stderr.splitlines()
    return result


def run_after_mounting(job: Job, script: str, argv: Sequence[Argument], **options: Any) -> Result:
    """Run `script` and then a command, which alone is profiled, with mounts of their own."""
    unshare = [need("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if job.run([*unshare, "true"], preload=False, status=None).status != 0:
        lacking("mount namespaces are not allowed")
    line = f'{script} && LD_PRELOAD="$0" exec "$@"'
    return job.run([*unshare, "sh", "-c", line, library(), *argv], preload=False, **options)


def operations(
    job: Job,
    line: str,
    env: Mapping[str, str],
    folder: Path | None = None,
    before: Sequence[Argument] = (),
) -> list[str]:
    """The system calls on the log folder of a shell's command line, which `$PRELOAD` profiles."""
    trace = job.root / "trace"
    strace: list[Argument] = [need("strace"), "-fqqy", "-s0", "--seccomp-bpf", "-o", trace]
    # Opening and closing a file are counted as one operation.
    calls = "read,write,pread64,pwrite64,getdents64,fchmod,fchown,fdatasync,lseek"
    argv = [*before, *strace, f"--trace=%file,%statfs,%fstat,{calls}", "sh", "-c", line]
    job.run(argv, preload=False, env={"PRELOAD": str(library()), **env})
    made = (it for it in trace.read_text().splitlines() if " execve(" not in it)
    return [it for it in made if str(folder or job.logs) in it]


def assert_eight_operations_on_average(made: Sequence[str], commands: int) -> None:
    """Chance picks one command in 64 to join, so each gets seven operations and a join gets 64."""
    joins = sum("fdatasync(" in it for it in made)
    assert len(made) <= 7 * commands + 64 * (joins + 1)
