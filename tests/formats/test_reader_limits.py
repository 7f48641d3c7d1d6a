"""A small crafted log is refused in little memory, and a login node does not stop a reader."""

import os
import struct

import pytest

from support import tools
from support.darshan_forge import SIZES, Forge
from support.log_bytes import sealed, section, sections, varint

MIB = 1 << 20
JOB = next(sections((tools.ROOT / "formats/logfile/tests/logs/version-1.iolens").read_bytes()))
# What follows the name of a record: a POSIX file of rank 0, with nothing counted.
RECORD = b"\4\0\1" + bytes(6)


def named_rows(name, count, rest):
    """Rows whose names all start with `name`, which the section has once."""
    first = varint(0) + varint(len(name)) + name + rest
    return first + b"".join(varint(len(name)) + b"\5%05d" % n + rest for n in range(count))


def many(count, size=1):
    """A list of items that are `size` zeros each."""
    return varint(count) + bytes(count * size)


def job_with(arguments=b"\0", user=b"\0"):
    return b"\0\0" + user + bytes(6) + arguments + b"\1\0\0\0"


def series_of_every_channel():
    channels = [
        bytes([layer, metric, 0, 0]) + many(65536) for layer in range(4) for metric in range(250)
    ]
    return varint(len(channels)) + b"".join(channels)


OURS = {
    "long names": lambda: (b"FILE", named_rows(b"/" + b"a" * (4 * MIB), 2000, RECORD)),
    "repeated names": lambda: (b"FILE", named_rows(b"/" + b"a" * 60000, 5000, RECORD)),
    "deep names": lambda: (b"FILE", named_rows(b"/a" * 200000, 5, RECORD)),
    "names of layouts": lambda: (b"LOVS", named_rows(b"/" + b"a" * 60000, 5000, b"\0")),
    "names of traces": lambda: (b"TRCE", named_rows(b"/" + b"a" * 60000, 5000, bytes(5))),
    "sizes": lambda: (b"FILE", b"\0\1/\4\0\1\0" + many(MIB // 2, 2) + bytes(4)),
    "events": lambda: (b"TRCE", b"\0\1/" + bytes(4) + many(12 * MIB, 5)),
    "components": lambda: (b"LOVS", b"\0\1/" + many(200_000, 8)),
    "meters": lambda: (b"NODE", b"\1a" + bytes(3) + many(MIB, 5) + b"\0"),
    "killed": lambda: (b"LOSS", many(MIB, 4) + b"\0"),
    "unfinished": lambda: (b"LOSS", b"\0" + many(MIB, 6)),
    "hosts": lambda: (b"RANK", b"\0" + many(60 * MIB) + bytes(4)),
    "parts": lambda: (b"PART", many(20 * MIB, 3)),
    "bins": lambda: (b"TIME", series_of_every_channel()),
    "folded names": lambda: (b"FOLD", many(7 * MIB)),
    "arguments": lambda: (b"JOB ", job_with(arguments=many(7 * MIB))),
    "user": lambda: (b"JOB ", job_with(user=varint(MIB) + b"u" * MIB)),
}


def limited(job, limit, *arguments, **options):
    argv = ["prlimit", limit, tools.command(), *arguments]
    return job.run(argv, preload=False, may_warn=True, **options)


def assert_refused(job, content, *readers):
    assert len(content) < 50_000
    (job.data / "log").write_bytes(content)
    for reader in readers:
        stderr = limited(job, f"--data={100 * MIB}", *reader, "log", status=1).stderr
        assert stderr.startswith(("iolens: log unpacks to far more", "iolens: log is damaged"))


@pytest.mark.parametrize("kind", OURS)
def test_a_small_log_of_ours_that_stands_for_very_much_is_refused(job, kind):
    content = sealed(section(*JOB) + section(*OURS[kind]()))
    assert_refused(job, content, ["report", "-o", "out"])


def test_the_same_shapes_in_moderation_are_read(job):
    parts = [(b"JOB ", job_with(many(3))), (b"FILE", named_rows(b"/a" * 2000, 100, RECORD))]
    (job.data / "log").write_bytes(sealed(b"".join(section(*part) for part in parts)))
    assert len(job.summary(job.data / "log")["files"]) == 101


@pytest.mark.parametrize("kind", ["records", "former names", "threads"])
def test_so_is_one_of_darshans_whose_rows_repeat_a_long_name(job, kind):
    log = Forge(ranks=5000, names={1: b"/" + b"a" * 60000, 2: b"/b"})
    if kind == "threads":
        log.add("DXT_POSIX", 2, log.trace(1, 0, [(0, 1, 1.0, 1.0, n) for n in range(1, 5000)]))
    else:
        # The thirteenth counter is the id of the name that the file had before.
        file, former = (1, 0) if kind == "records" else (2, 1)
        rest = log.words(*[0] * 12, former).ljust(704 - 16, b"\0")
        log.add("POSIX", 4, b"".join(struct.pack("<qq", file, n) + rest for n in range(5000)))
    assert_refused(job, log.pack(), ["summary"], *([["parse"]] if kind == "records" else []))


def test_so_is_one_whose_few_records_are_to_be_dealt_out_to_millions_of_ranks(job):
    log = Forge(ranks=2**21, names={1: b"/a"})
    for module in ["POSIX", "MPI-IO", "H5D"]:
        size, floats = SIZES[module][-1]
        values = [2**40] * (size // 8 - 2 - floats) + [1.0] * floats
        log.add(module, len(SIZES[module]), log.words(1, -1, *values))
    assert_refused(job, log.pack(), ["summary"])


@pytest.fixture
def wide_log(job):
    rows = named_rows(b"/data/", 30000, RECORD)
    (job.data / "log").write_bytes(sealed(section(*JOB) + section(b"FILE", rows)))


@pytest.mark.usefixtures("wide_log")
def test_a_limit_on_addresses_does_not_turn_each_allocation_into_system_calls(job):
    export = ["prlimit", f"--as={150 * MIB}", tools.command(), "export", "-o", "out.parquet", "log"]
    job.run([tools.need("strace"), "-fo", "calls", "-e", "mmap", *export], preload=False)
    assert len((job.data / "calls").read_text().splitlines()) < 1000


@pytest.mark.usefixtures("wide_log")
def test_a_reader_that_can_start_no_thread_writes_the_same(job):
    job.iolens("export", "-o", "free.parquet", "log")
    # Root is not held to `ulimit -u`.
    refusing = [tools.need("strace"), "-fo", os.devnull, "--inject=clone,clone3:error=EAGAIN"]
    job.run([*refusing, tools.command(), "export", "-o", "held.parquet", "log"], preload=False)
    assert (job.data / "held.parquet").read_bytes() == (job.data / "free.parquet").read_bytes()


@pytest.mark.usefixtures("wide_log")
def test_a_reader_that_runs_out_of_memory_says_so_and_leaves_nothing(job):
    statuses = []
    for mebibytes in [3, 4, 6, 8, 12, 200]:
        export = ["export", "-o", "out.parquet", "log"]
        result = limited(job, f"--data={mebibytes * MIB}", *export, status=None)
        statuses.append(result.status)
        assert result.status == 0 or result.stderr.startswith("iolens: out of memory"), str(result)
        assert not list(job.data.glob(".iolens*"))
    assert (statuses[0], set(statuses)) == (1, {0, 1})
