"""The MPIs of this machine, and how to launch a job that stays on it."""

import functools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from support import process
from support.tools import ROOT, lacking

# Each MPI's name, which is also the suffix of its commands on Debian, and what its mpirun
# prints for --version.
SIGNS = {"openmpi": ("Open MPI", "OpenRTE"), "mpich": ("HYDRA",)}

_LINES = Path(__file__).with_name("mpi.env").read_text().splitlines()
ENVIRONMENT = dict(line.split("=", 1) for line in _LINES if line and not line.startswith("#"))


@dataclass(frozen=True)
class Mpi:
    """An installed MPI."""

    name: str
    suffix: str

    def tool(self, name: str) -> str:
        """The name of its `mpicc`, `mpicxx`, `mpifort` or `mpirun`."""
        return name + self.suffix

    def launcher(self, ranks: int) -> list[str]:
        """The start of a command line that runs `ranks` ranks."""
        return [self.tool("mpirun"), "-n", str(ranks)]


@functools.cache
def _installed(name: str) -> Mpi | None:
    for mpi in (Mpi(name, f".{name}"), Mpi(name, "")):
        if shutil.which(mpi.tool("mpicc")) and shutil.which(mpi.tool("mpirun")):
            asked = [mpi.tool("mpirun"), "--version"]
            version = process.run(asked, {**os.environ, **ENVIRONMENT}, ROOT, status=None).stdout
            if any(sign in version for sign in SIGNS[name]):
                return mpi
    return None


def need_mpi(*names: str) -> Mpi:
    """The first of these MPIs that is installed."""
    return next(filter(None, map(_installed, names)), None) or lacking(
        f"{' or '.join(names)} is not installed"
    )
