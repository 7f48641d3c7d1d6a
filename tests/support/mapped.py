"""Files whose page faults are known by construction, for the tests of mapped files."""

import ctypes
import mmap
import os
import platform
import resource
import struct
import tempfile
from pathlib import Path

import pytest

from support.job import Job

PAGE = mmap.PAGESIZE


def drop(path: Path) -> None:
    """Take one file out of the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make(path: Path, pages: int, *, cold: bool = True) -> None:
    """Write a file of so many pages."""
    path.write_bytes(b"x" * (pages * PAGE))
    if cold:
        drop(path)


def need_major_faults(folder: Path) -> None:
    """Skip the test unless a dropped page of a file in `folder` is fetched by one major fault."""
    make(probe := folder / "probe", 16)
    with probe.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        view.madvise(mmap.MADV_RANDOM)
        before = resource.getrusage(resource.RUSAGE_THREAD)
        assert view[0] + view[8 * PAGE] > 0
        after = resource.getrusage(resource.RUSAGE_THREAD)
    probe.unlink()
    fetched = 512 * (after.ru_inblock - before.ru_inblock)
    if after.ru_majflt - before.ru_majflt < 2 or not 2 * PAGE <= fetched < 8 * PAGE:
        pytest.skip(f"the file system of {folder}, like tmpfs, has no major faults of one page")


def spool_in_memory(job: Job) -> "tempfile.TemporaryDirectory[str]":
    """Move the job's spool to tmpfs, as at a site. On a disk it takes major faults itself."""
    folder = tempfile.TemporaryDirectory(dir="/dev/shm")
    job.spool = Path(folder.name)
    job.env["IOLENS_SPOOL_DIR"] = folder.name
    return folder


def need_events() -> None:
    """Skip the test unless this user may open page-fault events."""
    size = 128
    attributes = bytearray(size)
    # A software event that counts major faults, outside the kernel.
    struct.pack_into("IIQ", attributes, 0, 1, size, 6)
    struct.pack_into("Q", attributes, 40, 1 << 5)
    number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
    buffer = (ctypes.c_char * size).from_buffer(attributes)
    descriptor = ctypes.CDLL(None).syscall(number, buffer, 0, -1, -1, 0)
    if descriptor < 0:
        pytest.skip("perf_event_open is forbidden here")
    os.close(descriptor)
