"""An installed iolens with a settings file, in folders that several users can reach."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from support import tools
from support.job import Job
from support.process import Argument, Result
from support.workloads import Workloads


class Site:
    """A prefix below the job's root. The job's environment names no log folder and no spool."""

    def __init__(self, job: Job) -> None:
        self.job, self.prefix = job, job.root / "prefix"
        self.library = self.prefix / "lib/libiolens.so"
        self.command = self.prefix / "bin/iolens"
        self.file = self.prefix / "etc/iolens.conf"
        for path in (self.library, self.command, self.file):
            path.parent.mkdir(parents=True)
        shutil.copy(tools.library(), self.library)
        shutil.copy(tools.command(), self.command)
        del job.env["IOLENS_LOG_DIR"], job.env["IOLENS_SPOOL_DIR"]
        self.configure()

    def configure(self, *lines: str) -> None:
        """Write the file: the job's folders on lines 1 and 2, and then `lines`."""
        folders = [f"IOLENS_LOG_DIR={self.job.logs}", f"IOLENS_SPOOL_DIR={self.job.spool}"]
        self.file.write_text("\n".join([*folders, *lines, ""]))

    def run(self, *argv: Argument, user: list[str] | None = None, **options: Any) -> Result:
        """Run a command under the installed library, perhaps after `as_user`."""
        line = [*(user or []), "env", f"LD_PRELOAD={self.library}", *argv]
        return self.job.run(line, preload=False, **options)

    def iolens(self, *argv: Argument, user: list[str] | None = None, **options: Any) -> Result:
        """Run the installed command."""
        line = [*(user or []), self.command, *argv]
        return self.job.run(line, preload=False, may_warn=True, **options)


@contextlib.contextmanager
def open_site(build: Workloads) -> Iterator[Site]:
    """A site that all users can use; pytest's own folders are private."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job = Job(Path(folder).resolve(), build)
        job.root.chmod(0o755)
        job.logs.mkdir()
        for shared in (job.data, job.spool, job.logs, job.root / "tmp"):
            shared.chmod(0o1777)
        yield Site(job)


def as_user(uid: int, *groups: int, umask: str = "022") -> list[str]:
    """The start of a command line that acts as a user whose own group has the same number."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    others = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    become = [tools.need("setpriv"), f"--reuid={uid}", f"--regid={uid}", others]
    return [*become, "env", f"USER=u{uid}", "sh", "-c", f'umask {umask}; exec "$@"', "sh"]


def default_acl(folder: Path) -> None:
    """Do as `setfacl -d -m u::rwx,g::rwx,o::rwx`, in the kernel's own form of an ACL."""
    entries = b"".join(bytes([tag, 0, 7, 0]) + b"\xff" * 4 for tag in (0x01, 0x04, 0x20))
    try:
        os.setxattr(folder, "system.posix_acl_default", b"\x02\0\0\0" + entries)
    except OSError as error:
        pytest.skip(f"this file system has no ACLs: {error}")
