"""Each of glibc's spellings of a call counts the same, and the library exports them all."""

import platform
import re
from collections import Counter

import pytest

from support.figures import Figures
from support.job import Job
from support.tools import library, need

GLIBC = tuple(map(int, platform.libc_ver()[1].split(".")))
LINE = "héllo wörld\n".encode()
OPENED = {"opens": 1}


def read(size, end=0, calls=1):
    return {**OPENED, "reads": calls, "bytes_read": size, "read_extent": end or size}


def wrote(size, end=0):
    return {**OPENED, "writes": 1, "bytes_written": size, "write_extent": end or size}


SCANNERS = " ".join(
    f"{prefix}{v}{f}{w}scanf"
    for prefix in ["", "__isoc99_", *["__isoc23_"] * (GLIBC >= (2, 38))]
    for v in ("", "v")
    for f in ("", "f")
    for w in ("", "w")
)
PRINTERS = " ".join(
    f"{v}{f}{w}printf __{v}{f}{w}printf_chk"
    for v in ("", "v")
    for f in ("", "f")
    for w in ("", "w")
)
NEW_STAT = GLIBC >= (2, 33)
FOLDERS = "rmdir readdir readdir64 getdents64 getdirentries scandir scandir64 scandirat scandirat64"

POSIX = {
    "open open64 __open __open64 __open_2 __open64_2 creat creat64": OPENED,
    "openat openat64 __openat_2 __openat64_2": OPENED,
    "read __read __read_chk readv": read(10),
    "pread pread64 __pread64 __pread_chk __pread64_chk": read(10, 40),
    "preadv preadv64 preadv2 preadv64v2": read(10, 40),
    "write __write writev dprintf __dprintf_chk vdprintf __vdprintf_chk": wrote(10),
    "pwrite pwrite64 __pwrite64 pwritev pwritev64 pwritev2 pwritev64v2": wrote(10, 40),
    "stat stat64 lstat lstat64 fstatat fstatat64 " * NEW_STAT + "statx": {"stats": 1},
    "__xstat __xstat64 __lxstat __lxstat64 __fxstatat __fxstatat64": {"stats": 1},
    "fstat fstat64 " * NEW_STAT + "__fxstat __fxstat64": {**OPENED, "stats": 1},
    "lseek lseek64": {**OPENED, "seeks": 1},
    "fsync": {**OPENED, "fsyncs": 1},
    "fdatasync sync_file_range": {**OPENED, "fdatasyncs": 1},
    "mmap mmap64": {**OPENED, "mmaps": 1, "bytes_mapped": 5000},
    "unlink remove rmdir unlinkat": {"unlinks": 1},
    "mkdir mkdirat": {"mkdirs": 1},
    "rename renameat renameat2": {"rename_sources": 1},
    "truncate truncate64": {"truncates": 1},
    "ftruncate ftruncate64 posix_fallocate posix_fallocate64": {**OPENED, "truncates": 1},
    "access eaccess euidaccess faccessat": {"accesses": 1},
    "chmod utimensat statfs statvfs": {"other_metadata": 1},
    "fchmod fcntl fcntl64": {**OPENED, "other_metadata": 1},
    "posix_fadvise posix_fadvise64": {**OPENED, "advice": 1},
    "readdir readdir64 getdents64 getdirentries": {**OPENED, "listings": 1},
    "scandir scandir64 scandirat scandirat64": {"listings": 1},
}
STDIO = {
    "fopen fopen64 freopen freopen64": OPENED,
    "fread fread_unlocked __fread_chk __fread_unlocked_chk": read(14),
    "fgetc getc fgetc_unlocked getc_unlocked _IO_getc __uflow getchar getchar_unlocked": read(1),
    "getw": read(4),
    "fgets fgets_unlocked __fgets_chk __fgets_unlocked_chk __gets_chk": read(14),
    "getline getdelim __getdelim": read(14),
    SCANNERS: read(6),
    "fgetwc getwc fgetwc_unlocked getwc_unlocked getwchar getwchar_unlocked": read(3, calls=2),
    "fgetws fgetws_unlocked __fgetws_chk __fgetws_unlocked_chk": read(14),
    "fwrite fwrite_unlocked fputs fputs_unlocked puts fputws fputws_unlocked": wrote(6),
    "fputc putc fputc_unlocked putc_unlocked _IO_putc __overflow": wrote(1),
    "putchar putchar_unlocked": wrote(1),
    "putw": wrote(4),
    PRINTERS: wrote(6),
    "fputwc putwc fputwc_unlocked putwc_unlocked putwchar putwchar_unlocked": wrote(3),
    "fflush fflush_unlocked": {**OPENED, "flushes": 1},
    "fseek fseeko fseeko64": {**OPENED, "seeks": 1},
    "perror": wrote(len("no: Input/output error\n")),
}
CASES = {
    name: (layer, counters)
    for layer, table in (("posix", POSIX), ("stdio", STDIO))
    for names, counters in table.items()
    for name in names.split()
}
CHECKED = {counter for _, counters in CASES.values() for counter in counters}


def symbols(job, path, which):
    listing = job.run([need("nm"), "--dynamic", which, path], preload=False).stdout
    return {line.split()[-1].split("@")[0] for line in listing.splitlines()}


@pytest.fixture(scope="module")
def spelled(tmp_path_factory, build):
    """One run of all spellings: the job, its figures, and what the workload imports."""
    job = Job(tmp_path_factory.mktemp("spellings").resolve(), build)
    for name in CASES.keys() - {"mkdir", "mkdirat"}:
        if name in FOLDERS.split():
            (job.data / name).mkdir()
        else:
            (job.data / name).write_bytes(LINE * 500)
    program = build("spellings")
    job.run([program])
    return job, Figures(job), symbols(job, program, "--undefined-only")


@pytest.mark.parametrize("name", CASES)
def test_a_spelling_counts_exactly(spelled, name):
    job, figures, imports = spelled
    layer, expected = CASES[name]
    assert name in imports
    counted = getattr(figures, layer)[name]
    assert {key: counted[key] for key in CHECKED if counted[key]} == expected
    assert counted["meta_time_s"] > 0
    assert name not in (figures.stdio if layer == "posix" else figures.posix)
    if layer == "stdio" and "writes" in expected:
        assert (job.data / name).stat().st_size == expected["bytes_written"]


def test_no_other_file_is_counted(spelled):
    targets = {f"{name}.new": 1 for name in ("rename", "renameat", "renameat2")}
    figures = spelled[1]
    assert figures.of("rename_targets") == targets
    assert Counter([*figures.posix, *figures.stdio]) == Counter([*CASES, *targets])


@pytest.fixture
def exports(job):
    """What the library exports, and what the C library does."""
    libc = job.run([need("cc"), "-print-file-name=libc.so.6"], preload=False).stdout.strip()
    return symbols(job, library(), "--defined-only"), symbols(job, libc, "--defined-only")


def test_each_of_glibcs_variants_of_a_hooked_call_is_hooked(exports):
    ours, glibcs = exports
    forms = ["{}64", "{}_unlocked", "__{}_chk", "__{}64_chk", "__{}_unlocked_chk", "__{}_2"]
    forms += ["__{}64_2", "__isoc99_{}", "__isoc23_{}"]
    variants = {form.format(name) for name in ours for form in forms}
    assert (variants & glibcs) - ours == set()
    assert CASES.keys() <= ours


def test_the_library_exports_nothing_but_hooks(exports):
    ours, glibcs = exports
    # Those that some releases of glibc lack or keep elsewhere, musl's, the call from `_init`, and
    # the function by which the library takes the loader's lock.
    others = r"dl|__isoc23_|pidfd_|posix_close$|posix_getdents$|__gmon_start__$|__iolens_locked$"
    marks = {f"iolens_phase_{name}" for name in ("begin", "begin_at", "end", "end_named")}
    assert marks <= ours
    assert [name for name in ours - glibcs - marks if not re.match(others, name)] == []
    assert ours.isdisjoint({"malloc", "calloc", "free", "memcpy", "error", "warn"})
