"""The MPIs of this machine, and how to launch a job that stays on it."""

import functools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from support import process
from support.tools import ROOT, conda, lacking

# Each MPI's name, which is also the suffix of its commands on Debian, and what its mpirun
# prints for --version.
SIGNS = {"openmpi": ("Open MPI", "OpenRTE"), "mpich": ("HYDRA",)}
# Those from conda-forge, and the environment that has each.
_CONDA = {"openmpi5": "openmpi5", "mpich5": "mpich5", "standard-abi": "mpich5"}
EVERY_MPI = [*SIGNS, *_CONDA]
# Their wrappers would otherwise look for conda-forge's compilers.
CONDA_COMPILERS = {"OMPI_CC": "cc", "OMPI_FC": "gfortran", "MPICH_CC": "cc", "MPICH_FC": "gfortran"}

# Each form of MPI_File_read and MPI_File_write, and Darshan's counter that it belongs to.
FORMS = {
    "{}": "INDEP",
    "{}_at": "INDEP",
    "{}_shared": "INDEP",
    "{}_all": "COLL",
    "{}_at_all": "COLL",
    "{}_ordered": "COLL",
    "{}_all_begin": "SPLIT",
    "{}_at_all_begin": "SPLIT",
    "{}_ordered_begin": "SPLIT",
    "i{}": "NB",
    "i{}_at": "NB",
    "i{}_shared": "NB",
    "i{}_all": "NB",
    "i{}_at_all": "NB",
}

_LINES = Path(__file__).with_name("mpi.env").read_text().splitlines()
ENVIRONMENT = dict(line.split("=", 1) for line in _LINES if line and not line.startswith("#"))


@dataclass(frozen=True)
class Mpi:
    """An installed MPI."""

    name: str
    suffix: str
    prefix: Path | None = None
    """Its conda environment, if it is not the system's."""

    def tool(self, name: str) -> str:
        """The name of its `mpicc`, `mpicxx`, `mpifort` or `mpirun`."""
        if not self.prefix:
            return name + self.suffix
        return str(self.prefix / "bin" / (name if name == "mpirun" else name + self.suffix))

    def launcher(self, ranks: int) -> list[str]:
        """The start of a command line that runs `ranks` ranks."""
        return [self.tool("mpirun"), "-n", str(ranks)]


@functools.cache
def _installed(name: str) -> Mpi | None:
    if name in _CONDA:
        return Mpi(name, "_abi" if name == "standard-abi" else "", conda(_CONDA[name]))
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
