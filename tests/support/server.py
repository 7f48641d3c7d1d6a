"""A file system whose server notes every request, and kernels that have no `statx`."""

import os
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence

import pytest

from support.figures import PRELUDE
from support.job import Job
from support.process import Argument
from support.scenario import need_header
from support.tools import library, need

UNSHARE = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def python(code: str) -> list[str]:
    """The command line of `figures.script`."""
    return [sys.executable, "-ISB", "-c", PRELUDE + textwrap.dedent(code)]


def profiled(job: Job, kernel: str = "new") -> list[Argument]:
    """The start of a command line that is profiled, on a `new` or an `old` kernel."""
    old = [job.build("old_kernel")] if kernel == "old" else []
    return [*old, "env", f"LD_PRELOAD={library()}"]


def requests(job: Job, argv: Sequence[Argument]) -> Counter[str]:
    """Run a command with a copy of `root/store` served at `data/far`, and count the requests."""
    need_header("fuse3/fuse.h")
    need("unshare")
    server = job.build("counting_fuse", flags=["-lfuse3"])
    copy, notes = job.root / "copy", job.root / "requests"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(job.root / "store", copy, symlinks=True)
    (job.data / "far").mkdir(exist_ok=True)
    line = [*UNSHARE, server, copy, job.data / "far", notes, *argv]
    result = job.run(line, preload=False, status=None)
    if result.status == 77 or result.stderr.startswith("unshare"):
        pytest.skip(f"FUSE cannot be mounted here: {result.stderr}")
    assert result.status == 0, str(result)
    return Counter(notes.read_text().splitlines())
