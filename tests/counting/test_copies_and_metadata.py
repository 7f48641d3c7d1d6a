"""Copies inside the kernel, clones, mappings, and calls that fail."""

import pytest

from support.figures import Figures, script
from support.tools import library

READ, WRITTEN = ("reads", "bytes_read", "read_extent"), ("writes", "bytes_written", "write_extent")
FILES = "a, b = open('a', O_RDONLY), create('b')\n"


@pytest.fixture(autouse=True)
def _source(job):
    (job.data / "a").write_bytes(bytes(1000))


@pytest.mark.parametrize(
    ("calls", "read", "written"),
    [
        ("copy_file_range(a, b, 600); copy_file_range(a, b, 600)", (2, 1000, 1000), None),
        ("copy_file_range(a, b, 100, 500, 700); read(a, 1)", (2, 101, 600), (1, 100, 800)),
        ("sendfile(b, a, None, 300); read(a, 10); put(b, 10)", (2, 310, 310), None),
        ("sendfile(b, a, 900, 300); read(a, 10)", (2, 110, 1000), (1, 100, 100)),
        ("r, w = pipe(); splice(a, w, 200); splice(r, b, 200)", (1, 200, 200), None),
        ("r, w = pipe(); splice(a, w, 9, 50); splice(r, b, 9, None, 70)", (1, 9, 59), (1, 9, 79)),
    ],
)
def test_a_copy_is_a_read_of_one_file_and_a_write_of_the_other(job, calls, read, written):
    script(job, FILES + calls)
    figures = Figures(job)
    assert figures.of(*READ) == {"a": read}
    assert figures.of(*WRITTEN) == {"b": written or read}


def test_a_clone_counts_its_length_and_moves_no_bytes(job):
    stand_in = job.build("pretend_clones", flags=["-shared", "-fPIC"])
    code = """
        import struct
        FICLONE, FICLONERANGE = 0x40049409, 0x4020940D
        a = open("a", O_RDONLY)
        fcntl.ioctl(create("whole"), FICLONE, a)
        fcntl.ioctl(create("range"), FICLONERANGE, struct.pack("4q", a, 100, 200, 0))
        fcntl.ioctl(create("rest"), FICLONERANGE, struct.pack("4q", a, 100, 0, 0))
    """
    script(job, code, env={"LD_PRELOAD": f"{library()} {stand_in}"})
    figures = Figures(job)
    cloned = figures.of("clones", "bytes_cloned")
    assert cloned == {"whole": (1, 1000), "range": (1, 200), "rest": (1, 900)}
    assert figures.moved() == {}


def test_a_refused_clone_is_a_failure(job):
    script(job, "assert libc.ioctl(create('b'), 0x40049409, pipe()[0]) == -1")
    assert Figures(job).of("clones", "failed_other") == {"b": (0, 1)}


def test_mappings_of_files_count_their_length(job):
    code = "import mmap\na = create('a'); mmap.mmap(a, 1000); mmap.mmap(a, 10); mmap.mmap(-1, 77)"
    script(job, code)
    assert Figures(job).of("mmaps", "bytes_mapped") == {"a": (2, 1010)}
    assert job.summary()["layers"]["mmap"]["bytes_mapped"] == 1000


def test_failed_look_ups_count_by_name_with_their_time(job):
    code = """
        room = ctypes.create_string_buffer(512)
        libc.open(b"gone", 0), libc.access(b"gone", 0), libc.unlink(b"gone")
        libc.lstat(b"a/below", room), libc.opendir(b"no/folder"), libc.rename(b"old", b"new")
        libc.fopen(b"no stream", b"r"), libc.mkdir(b"a", 0o700)
    """
    script(job, code)
    figures = Figures(job)
    assert figures.of("failed_lookups") == {"gone": 3, "a/below": 1, "no/folder": 1, "old": 1}
    assert figures.of("failed_lookups", layer="stdio") == {"no stream": 1}
    assert figures.of("failed_other") == {"a": 1}
    assert figures.of("opens", "stats", "accesses", "unlinks", "mkdirs") == {}
    gone = figures.posix["gone"]
    assert gone["failed_lookup_time_s"] == gone["meta_time_s"] > 0


def test_ever_new_missing_names_are_all_counted_but_not_all_kept(job):
    script(job, "mkdir('d')\nfor n in range(20000): access(f'd/{n}', 0)")
    failed = Figures(job).of("failed_lookups")
    assert sum(failed.values()) == 20_000
    assert len(failed) <= 1025


def test_failed_transfers_count_apart(job):
    code = """
        libc.write(open("a", O_RDONLY), b"x", 1), libc.read(open("a", O_WRONLY), b"x", 1)
        libc.fputc(120, libc.fopen(b"a", b"r"))
    """
    script(job, code)
    figures = Figures(job)
    assert figures.of("reads", "writes", "failed_reads", "failed_writes") == {"a": (0, 0, 1, 1)}
    assert figures.of("writes", "failed_writes", layer="stdio") == {"a": (0, 1)}
