"""Real programs, profiled and traced in one run: the log has what the kernel did to each file.

Streams read ahead, so the programs here read their inputs whole or not through streams.
"""

import random
import re
import sys
from collections import Counter

import pytest

from support import strace
from support.expected import MIB
from support.figures import Figures
from support.tools import need

# glibc also reads when a stream seeks into the middle of a block, so arrays fill whole blocks.
NUMPY = """
import numpy
values = numpy.arange(400 * 512)
numpy.save("saved.npy", values), values.tofile("raw"), numpy.savez("zipped.npz", values)
assert (numpy.fromfile("raw", int) == numpy.load("zipped.npz")["arr_0"]).all()
"""
SQL = """
create table t(a, b);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000)
insert into t select i, randomblob(100) from n;
update t set b = 1 where a % 7 = 0;
"""
GIT = "git -c user.name=a -c user.email=a@example.org"
PROGRAMS = {
    "cp": "cp --reflink=never text copy; cp -r --reflink=never tree tree2",
    "cat": "cat text tree/* > out; cat < text | cat >> out",
    "dd": "dd if=text of=out bs=3000 skip=2 seek=5 status=none",
    "sha256sum": "sha256sum text tree/* > out",
    "head": "head -c 100000 text > out; tail -n 5 text > end",
    "wc": "wc text > out",
    "cut": "cut -c 2-5 text > out; uniq text unique; paste text text > pasted",
    "tr": "tr 0-9 a-j < text > out; tee copy < text > /dev/null; base64 text > coded",
    "sed": "sed s/1/x/ text > out; grep 7 text > found",
    "tar": "tar cf all.tar text tree; mkdir x; tar xf all.tar -C x",
    "gzip": "gzip -k text; gzip -dc text.gz > out",
    "sort": "sort text -o out; mkdir t; sort -S 100K -T t --parallel=2 text > merged",
    # Given a plain name, the shell would first peek at 16 bytes through a stream.
    "sqlite3": f"sqlite3 file:db '{SQL}'; sqlite3 file:db 'select sum(length(b)) from t' > out",
}


def run_traced(job, argv):
    job.run([*strace.traced(job.root / "traces"), *argv], preload=False)
    return Figures(job), strace.totals(job.root / "traces", job.data)


def assert_same(figures, kernel):
    moved = {name: (one["bytes_read"], one["bytes_written"]) for name, one in kernel.items()}
    assert moved
    assert figures.moved() == {name: pair for name, pair in moved.items() if any(pair)}
    # A stream makes its system calls where no hook sees them.
    streams = figures.of("opens", "fdopens", "reads", "writes", layer="stdio")
    for name, one in kernel.items():
        if (
            name not in streams
            or figures.posix.get(name, {}).get("bytes_read") == moved[name][0] > 0
        ):
            assert figures.posix[name]["reads"] == one["reads"], name
        if name not in streams or not figures.stdio[name]["writes"]:
            assert figures.posix.get(name, {}).get("writes", 0) == one["writes"], name


def make_inputs(job):
    numbers = random.Random(1)
    (job.data / "text").write_text("".join(f"{numbers.getrandbits(40)}\n" for _ in range(20_000)))
    (job.data / "tree").mkdir()
    for size in (0, 1, 4096, 70_000):
        (job.data / f"tree/{size}").write_bytes(numbers.randbytes(size))


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(job, program):
    need(program)
    make_inputs(job)
    assert_same(*run_traced(job, ["sh", "-ec", PROGRAMS[program]]))


def test_git_whose_files_get_their_names_once_they_are_written(job):
    need("git")
    make_inputs(job)
    script = f"git init -q; git add .; {GIT} commit -qm a; rm text; git checkout -q text; git fsck"
    figures, kernel = run_traced(job, ["sh", "-ec", script])

    def by_final_name(moved):
        """An object's temporary name tells only its folder."""
        sums = Counter()
        for name, pair in moved.items():
            final = re.sub(r"(objects/..)/.*|\.lock$", r"\1", name)
            sums.update({(final, way): size for way, size in enumerate(pair) if size})
        return sums

    moved = {name: (one["bytes_read"], one["bytes_written"]) for name, one in kernel.items()}
    assert by_final_name(figures.moved()) == by_final_name(moved)
    assert [name for name in moved if "tmp_obj" in name]
    assert [name for name in figures.moved() if "tmp_obj" in name or name.endswith(".lock")] == []


def test_numpy(job):
    assert_same(*run_traced(job, [sys.executable, "-c", NUMPY]))


def test_numpy_load(job):
    header = b"{'descr': '<i8', 'fortran_order': False, 'shape': (131072,)}".ljust(4085) + b"\n"
    start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
    (job.data / "a.npy").write_bytes(start + header + bytes(MIB))
    assert_same(*run_traced(job, [sys.executable, "-c", "import numpy; numpy.load('a.npy')"]))


@pytest.mark.parametrize(
    "engine", ["sync", "psync", "vsync", "pvsync", "pvsync2", "posixaio", "libaio"]
)
def test_fio(job, engine):
    shared = [f"--ioengine={engine}", "--size=2m", "--bs=16k", "--iodepth=4", "--filename=f"]
    jobs = ["--name=w", "--rw=write", "--name=r", "--rw=randread", "--stonewall"]
    figures, kernel = run_traced(job, [need("fio"), *shared, *jobs])
    assert kernel["f"]["bytes_read"] == 2 * MIB
    assert_same(figures, kernel)
