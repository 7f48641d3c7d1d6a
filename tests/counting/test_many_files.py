"""Files by the thousand are kept in little memory. `make scale` does the same with millions."""

import json
import random

import pyarrow.parquet as pq
import pytest

from bench import many_files
from bench.many_files import BYTES, Shape
from support import tools
from support.expected import MIB
from support.figures import Figures, script
from support.life import run_after_mounting


def summary(job, log):
    return json.loads(job.iolens("summary", "--json", log).stdout)


def test_a_file_takes_under_256_bytes_and_reaches_every_reader(job):
    # More than two of Parquet's row groups, and many of the batches of a Darshan log.
    shape, program = Shape(70_000, folders=1, threads=4), job.build("many_files", flags=["-ldl"])
    bare = many_files.run(program, Shape(4, folders=1, threads=4), job.data / "bare", job.env)
    env = {**job.env, "LD_PRELOAD": str(tools.library())}
    run = many_files.run(program, shape, job.data / "scratch", env)
    assert 100 < run.segment / shape.files < 184
    # That much goes to the library's code and to buffers, however many the files.
    assert (run.peak_beyond(bare) - 5 * MIB + job.log().stat().st_size) / shape.files < 256

    job.iolens("export", job.log(), "-o", job.root / "files.parquet")
    rows = pq.read_table(job.root / "files.parquet").select(["name", "bytes_written", "reads"])
    folder, *files = [row for row in rows.to_pylist() if "/shard-" in (row["name"] or "")]
    assert folder["name"].endswith("/shard-0000")
    assert [int(row["name"].split("-")[-2]) for row in files] == list(range(shape.files))
    assert {(row["bytes_written"], row["reads"]) for row in files} == {(BYTES, 0)}

    job.iolens("darshan", job.log(), "-o", job.root / "converted.darshan")
    posix = summary(job, job.root / "converted.darshan")["layers"]["posix"]
    assert (posix["files"], posix["bytes_written"]) == (shape.files, shape.files * BYTES)


@pytest.mark.parametrize(("gib", "are_kept"), [(5, True), (2, False)])
def test_a_memory_limit_of_five_gib_for_each_million_files_keeps_them(job, gib, are_kept):
    files = 10_000
    limit = (gib << 30) * files // 1_000_000
    # Stand-ins for the root of each version's hierarchy, whose limit holds for all groups.
    mount = (
        "mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && "
        f"echo {limit} | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes"
    )
    program = job.build("many_files", flags=["-ldl"])
    run_after_mounting(job, mount, [program, job.data, files, 10, 1, "posix", "remove"])
    found = summary(job, job.log())
    posix = found["layers"]["posix"]
    assert (posix["opens"], posix["bytes_written"]) == (files, files * BYTES)
    assert (posix["files"] == files, found["pooled"] == []) == (are_kept, are_kept)


def test_names_that_share_long_starts_come_in_the_order_of_their_bytes(job):
    chance = random.Random(5)
    pieces = ["a", "a" * 4, "a" * 60, "b", "\x01", "é"]
    names = {"".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(1000)}
    # Each of these splits only one name off the others.
    names |= {"c" * length for length in range(1, 250)}
    script(job, f"for name in {list(names)!a}: close(create(name.encode()))")
    assert [name for name in job.files() if name in names] == sorted(names, key=str.encode)


@pytest.mark.parametrize("offset", [0, 4097, 5 << 30])
def test_a_files_first_call_counts_the_same_alone_and_before_others(job, offset):
    code = f"""
        pwrite(create("once"), bytes(100), {offset})
        f = create("twice"); pwrite(f, bytes(100), {offset}); close(f)
        pwrite(create("twice"), bytes(7), 0)
    """
    script(job, code)
    figures, odd = Figures(job), int(offset % 4096 != 0)
    assert figures.of("writes_0_100", "bytes_written", "write_extent") == {
        "once": (1, 100, offset + 100),
        "twice": (2, 107, offset + 100),
    }
    for ours in (figures.posix["once"], figures.posix["twice"]):
        assert (ours["sequential_writes"], ours["file_unaligned"]) == (offset > 0, odd)
        assert ours["first_open_s"] < ours["first_write_s"] < ours["last_write_s"]
    once = figures.posix["once"]
    assert (once["slowest_write_time_s"], once["slowest_write_size"]) == (once["write_time_s"], 100)
