"""The root service at a site whose users' programs and libraries they can all reach."""

import contextlib
import json
import os
import re
import shutil
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from support import tools
from support.process import Argument, Process, wait_until
from support.site import Site, as_user

ADA, BO, CY = 4101, 4102, 4103
# Debian's own Python. That of the tests may lie in a folder that only root can enter.
PYTHON = "/usr/bin/python3"

Labels = frozenset[tuple[str, str]]


def prometheus(program: str) -> Path:
    """One of the programs that scripts/setup.sh unpacks from Debian's packages."""
    path = tools.ROOT / ".venv/prometheus/usr/bin" / program
    if not path.exists():
        pytest.skip(f"{program} is not unpacked; run scripts/setup.sh test on Debian")
    return path.resolve()


def share(site: Site, file: Path) -> Path:
    """A copy of a program or library that all users can run."""
    return Path(shutil.copy(file, site.prefix / "bin"))


def start_job(site: Site, uid: int, *argv: Argument, **variables: object) -> Process:
    """A user's command under a plain preload."""
    words = (f"{name}={it}" for name, it in {"LD_PRELOAD": site.library, **variables}.items())
    return site.job.start([*as_user(uid), "env", *words, *argv], preload=False)


@contextlib.contextmanager
def running(
    site: Site, *options: Argument, before: Sequence[Argument] = (), **variables: str
) -> Iterator[Process]:
    """The service, which is stopped after the block unless the test has done that."""
    if os.geteuid() != 0:
        pytest.skip("only root can run the service")
    if site.job.env["IOLENS_SYSTEM_ROOT"] == str(system := site.job.build.diskless_system):
        # That lies in one of pytest's folders, which only root can enter.
        copy = shutil.copytree(system, site.job.root / "diskless", symlinks=True)
        site.job.env["IOLENS_SYSTEM_ROOT"] = str(copy)
    line = [*before, site.command, "sample", *options]
    with site.job.start(line, preload=False, env=variables) as service:
        yield service


def stop(service: Process) -> list[str]:
    """End the service as systemd does, and return its warnings."""
    service.signal(signal.SIGTERM)
    result = service.wait()
    assert (result.status, result.stdout) == (0, ""), str(result)
    return result.warnings


def children(pid: int) -> list[int]:
    """The processes that any thread of a process has started."""
    found: list[int] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def helper_of(service: Process, uid: int) -> int:
    """The id of a user's helper, once it runs as that user."""

    def find() -> int:
        for pid in children(service.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/environ").stat().st_uid == uid:
                    return pid
        return 0

    return wait_until(find)


def logs_of(site: Site, uid: int) -> list[Path]:
    """The logs that belong to a user."""
    return [log for log in site.job.all_logs() if log.stat().st_uid == uid]


def summary(site: Site, log: Path) -> dict[str, Any]:
    """What the installed command says of a log."""
    found: dict[str, Any] = json.loads(site.iolens("summary", "--json", "--files", log).stdout)
    return found


def series(file: Path, name: str, **labels: object) -> dict[Labels, float]:
    """The series of a metric in a metrics file that have these labels."""
    text, wanted = (
        file.read_text() if file.exists() else "",
        {(k, str(v)) for k, v in labels.items()},
    )
    lines = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", text, re.MULTILINE)
    found = {frozenset(re.findall(r'(\w+)="([^"]*)"', own)): float(it) for own, it in lines}
    return {own: value for own, value in found.items() if wanted <= own}


def total(file: Path, name: str, **labels: object) -> float:
    """Their sum."""
    return sum(series(file, name, **labels).values())
