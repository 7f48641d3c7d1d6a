"""Compiles the programs in tests/workloads, each once per test run."""

import os
from collections.abc import Sequence
from pathlib import Path

from support import process
from support.mpi import CONDA_COMPILERS, Mpi
from support.tools import ROOT, need

SOURCES = ROOT / "tests" / "workloads"

# Unless a test asks otherwise, the calls in the source are the calls that are made: the compiler
# must not turn fputs into fwrite, nor read into __read_chk.
_C_FLAGS = ["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-fno-builtin"]

# By suffix: the compiler, MPI's wrapper of it, and its flags.
_LANGUAGES = {
    ".c": ("cc", "mpicc", [*_C_FLAGS, "-pthread"]),
    ".cpp": ("g++", "mpicxx", [*_C_FLAGS, "-pthread", "-DOMPI_SKIP_MPICXX"]),
    ".f90": ("gfortran", "mpifort", ["-cpp"]),
}


class Workloads:
    """Builds workloads into one folder. The `build` fixture is one of these."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._built: dict[tuple[str, ...], Path] = {}
        # The helper sees the real cores and memory here but no disk, so that parallel tests are
        # not each other's noisy neighbours.
        self.diskless_system = folder / "diskless"
        (self.diskless_system / "proc").mkdir(parents=True)
        for name in ("stat", "meminfo"):
            (self.diskless_system / "proc" / name).symlink_to(f"/proc/{name}")

    def __call__(
        self, name: str, mpi: Mpi | None = None, *, flags: Sequence[str] = (), compiler: str = ""
    ) -> Path:
        """The program made from `NAME.c`, `NAME.cpp`, `NAME.f90` or the sources in `NAME/`.

        With `mpi`, it is linked with that MPI and `WITH_MPI` is defined. `flags` come last, so
        they can name libraries (`-laio`), override ours (`-O2`) or make a library (`-shared`).
        """
        found = [*SOURCES.glob(f"{name}.*"), *SOURCES.glob(f"{name}/*")]
        sources = sorted(path for path in found if path.suffix in _LANGUAGES)
        assert sources, f"{SOURCES} has no workload named {name}"
        plain, wrapper, defaults = _LANGUAGES[sources[0].suffix]
        need(plain)
        argv = (
            need(compiler or (mpi.tool(wrapper) if mpi else plain)),
            "-g",
            *defaults,
            *(["-DWITH_MPI"] if mpi else []),
            *map(str, sources),
            # Before glibc 2.34, POSIX AIO was in librt.
            "-lrt",
            *flags,
        )
        if argv not in self._built:
            # A folder for each variant, so that the program has the workload's name in logs.
            program = self._folder / str(len(self._built)) / name
            program.parent.mkdir(exist_ok=True)
            env = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
            env |= CONDA_COMPILERS if mpi and mpi.prefix else {}
            process.run([*argv, "-o", program], env, program.parent)
            self._built[argv] = program
        return self._built[argv]
