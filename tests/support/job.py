"""A test's own folders and environment: runs programs in them, and reads what iolens recorded."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from support import process, tools
from support.mpi import ENVIRONMENT, Mpi
from support.process import TIMEOUT, Argument, Process, Result
from support.workloads import Workloads

if TYPE_CHECKING:
    from support.darshan_log import DarshanLog

# All that a job inherits. A scheduler's or a launcher's variables would change what iolens records.
_INHERITED = ("PATH", "LD_LIBRARY_PATH")


class Job:
    """Commands run in `data`, with `env`, which a test may change."""

    def __init__(self, root: Path, build: Workloads) -> None:
        self.root = root
        self.data, self.logs, self.spool = root / "data", root / "logs", root / "spool"
        self.build = build
        for folder in (self.data, self.spool, root / "home", root / "tmp"):
            folder.mkdir(parents=True)
        self.env = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **ENVIRONMENT,
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "tmp"),
            "LC_ALL": "C",
            "IOLENS_LOG_DIR": str(self.logs),
            "IOLENS_SPOOL_DIR": str(self.spool),
            "IOLENS_SYSTEM_ROOT": str(build.diskless_system),
        }

    def _environment(self, preload: bool, extra: Mapping[str, str] | None) -> dict[str, str]:
        ours = {"LD_PRELOAD": str(tools.library())} if preload else {}
        return {**self.env, **ours, **(extra or {})}

    def start(
        self,
        argv: Sequence[Argument],
        *,
        preload: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Start a command, for a `with` block that signals it or looks on while it runs."""
        return Process(argv, self._environment(preload, env), self.data)

    def run(
        self,
        argv: Sequence[Argument],
        *,
        preload: bool = True,
        env: Mapping[str, str] | None = None,
        status: int | None = 0,
        may_warn: bool = False,
        timeout: float = TIMEOUT,
        stdin: bytes = b"",
    ) -> Result:
        """Run a command, which must end with `status`, and without a warning from iolens."""
        environment = self._environment(preload, env)
        result = process.run(
            argv, environment, self.data, status=status, timeout=timeout, stdin=stdin
        )
        assert may_warn or not result.warnings, str(result)
        return result

    def calls(self, *script: str, mpi: Mpi | None = None, ranks: int = 1, **options: Any) -> Result:
        """Run a script of calls (see workloads/calls/main.c), under mpirun if `mpi` is given."""
        launcher = mpi.launcher(ranks) if mpi else []
        return self.run([*launcher, self.build("calls", mpi), *script], **options)

    def iolens(self, *arguments: Argument, **options: Any) -> Result:
        """Run the iolens command, by default without the preload."""
        options = {"preload": False, "may_warn": True, **options}
        return self.run([tools.command(), *arguments], **options)

    def all_logs(self) -> list[Path]:
        """The logs in the log folder."""
        return sorted(self.logs.glob("*.iolens"))

    def log(self) -> Path:
        """The job's log, which must be the only one."""
        logs = self.all_logs()
        assert len(logs) == 1, f"logs: {logs}\nspool: {self.spool_files()}"
        return logs[0]

    def spool_files(self) -> list[Path]:
        """All that is in the spool, but for folders."""
        return sorted(path for path in self.spool.rglob("*") if not path.is_dir())

    def assert_tidy(self) -> None:
        """There is one log, and no other file in the log folder or the spool but id links."""
        files = set(self.logs.rglob("*")) - set(self.logs.glob(".launches-*/*"))
        assert [path for path in files if not path.is_dir()] == [self.log()]
        assert self.spool_files() == []

    def summary(self, log: Path | None = None) -> dict[str, Any]:
        """What `iolens summary --json --files` says of a log, by default the only one."""
        output = self.iolens("summary", "--json", "--files", log or self.log()).stdout
        summary: dict[str, Any] = json.loads(output)
        return summary

    def findings(self, log: Path | None = None) -> dict[str, dict[str, Any]]:
        """The findings of a log, by default the only one, in order and by code."""
        output = self.iolens("diagnose", "--json", log or self.log()).stdout
        return {finding["code"]: finding for finding in json.loads(output)}

    def files(self, layer: str = "posix", log: Path | None = None) -> dict[str, Counter[str]]:
        """A layer's counters by file, added over ranks; one that is absent reads as zero.

        Names below `data` are relative to it. The pooled total of excluded files is left out.
        """
        files: dict[str, Counter[str]] = {}
        for record in self.summary(log)["files"]:
            if record["layer"] == layer and record["kind"] != "excluded":
                name = record["name"].removeprefix(f"{self.data}/")
                files.setdefault(name, Counter()).update(record["counters"])
        return files

    def darshan(self, log: Path | None = None) -> "DarshanLog":
        """A log, by default the only one, converted by `iolens darshan` and read by PyDarshan."""
        # The tests of a real GPU run where there is no PyDarshan.
        from support.darshan_log import DarshanLog

        converted = self.root / "converted.darshan"
        self.iolens("darshan", log or self.log(), "-o", converted)
        return DarshanLog(converted, self.data)
