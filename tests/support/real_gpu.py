"""A real GPU, for the tests that need one. No registry has that, so CI skips them too."""

import contextlib
import fcntl
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import process
from support.job import Job
from support.process import Argument
from support.workloads import SOURCES

WORKLOADS = SOURCES / "cuda" / "real"

_COUNT = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""
# Removed when the tests end.
_BUILT = tempfile.TemporaryDirectory(prefix="iolens-nvcc-")


@functools.cache
def devices() -> int:
    """How many there are. Another process asks, so that this one holds none."""
    asked = subprocess.run([sys.executable, "-c", _COUNT], capture_output=True, timeout=120)
    return int(asked.stdout or 0)


def need_gpu() -> None:
    if not devices():
        pytest.skip("this machine has no NVIDIA GPU; run `make test-gpu` on one that has")


def need_module(name: str) -> None:
    if not importlib.util.find_spec(name):
        pytest.skip(f"{sys.executable} has no {name}")


@contextlib.contextmanager
def using(job: Job, *, alone: bool = False) -> Iterator[Job]:
    """Gives a job the GPU. NVML cannot tell who keeps that busy, so some need it alone."""
    job.env.update({name: text for name, text in os.environ.items() if name.startswith("CUDA_")})
    # A data loader's socket needs a shorter path than pytest's.
    with open(__file__) as lock, tempfile.TemporaryDirectory() as job.env["TMPDIR"]:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield job


def toolkit() -> Path:
    """The folder of the CUDA whose compiler is on the path."""
    compiler = shutil.which("nvcc") or pytest.skip("nvcc is not installed")
    return Path(compiler).resolve().parents[1]


@functools.cache
def nvcc(name: str, *arguments: Argument) -> Path:
    """A program, made once from these arguments. Relative paths start at workloads/cuda."""
    output = Path(tempfile.mkdtemp(dir=_BUILT.name)) / name
    found = [f"-Xlinker=-rpath={toolkit() / folder}" for folder in ("lib64", "lib")]
    argv = [toolkit() / "bin" / "nvcc", "-D_GNU_SOURCE", *arguments, *found, "-ldl", "-o", output]
    process.run(argv, os.environ, SOURCES / "cuda")
    return output


def cufile() -> tuple[Path, Path]:
    """libcufile and its header: those of the first wheel that has them, or else the toolkit's."""
    wheels = [Path(path, "nvidia", name) for path in sys.path for name in ("cu13", "cufile")]
    for folder in (*wheels, toolkit()):
        for library in folder.glob("lib*/libcufile.so.0"):
            return library, folder / "include" / "cufile.h"
    pytest.skip("libcufile is not installed")
