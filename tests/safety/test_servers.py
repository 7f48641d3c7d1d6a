"""Profiling sends no request to a storage server that the job does not send without it."""

import re
import shutil

import pytest

from support.figures import Figures
from support.server import profiled, python, requests
from support.tools import need

KERNELS = ["new", "old"]

WORK = """
    def say(s, size): libc.fwrite(b"x" * size, 1, size, s)
    for top in ("far", "link"):
        for n in range(3):
            f = create(f"{top}/d/e/{n}"); put(f, 10); pread(f, 5, 0); close(f)
        f = create(f"{top}/d/old", O_APPEND); put(f, 1); pwrite(f, b"x", 0); close(f)
        s = libc.fopen(f"{top}/d/log".encode(), b"a")
        for size in (5, 5, 20000, 5): say(s, size); libc.fflush(s)
        say(s, 5); libc.fclose(s)
        stat(f"{top}/d/seen/file"); path.exists(f"{top}/d/no/such/file")
        mkdir(f"{top}/d/new-{top}"); close(create(f"{top}/d/new-{top}/../new-{top}/a"))
        rename(f"{top}/d/new-{top}/a", f"{top}/d/new-{top}/b"); unlink(f"{top}/d/new-{top}/b")
    d = open("far/d", O_RDONLY | O_DIRECTORY); put(create("at", dir_fd=d), 1)
    chdir("link/d/seen"); stat("file"); put(create("file"), 1)
    dup2(create("out", O_APPEND), 1); dup2(create("err"), 2)
    system("printf abc")
"""


@pytest.fixture(autouse=True)
def _store(job):
    for folder in ("d/e", "d/seen"):
        (job.root / "store" / folder).mkdir(parents=True)
    for name in ("old", "log", "seen/file"):
        (job.root / "store/d" / name).write_bytes(bytes(1000))
    (job.data / "link").symlink_to("far")


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_server_gets_the_same_requests_with_and_without_iolens(job, kernel):
    bare = requests(job, python(WORK))
    job.env["IOLENS_EXCLUDE"] = f"{job.data}/far/never/used"
    assert requests(job, [*profiled(job, kernel), *python(WORK)]) == bare
    figures = Figures(job)
    assert figures.of("write_extent") == {
        **{f"far/d/e/{n}": 10 for n in range(3)},
        **{"far/d/old": 1004, "far/d/at": 1, "far/d/seen/file": 1, "far/d/seen/out": 3},
    }
    assert figures.of("write_extent", layer="stdio") == {"far/d/log": 1000 + 2 * 20020}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_link_on_the_server_is_looked_up_once_and_earlier_counts_join_its_target(job, kernel):
    (job.root / "store/short").symlink_to("d/seen")
    code = """
        stat("far/short/file")
        for n in range(20): put(create(f"far/short/{n}"), 1)
        put(create("far/short/file"), 1); stat("far/short/file")
    """
    bare = requests(job, python(code))
    extra = requests(job, [*profiled(job, kernel), *python(code)]) - bare
    assert extra.total() <= 4
    assert extra["readlink /short"] <= 2
    assert Figures(job).of("stats") == {"far/d/seen/file": 2}
    assert len(Figures(job).of("writes")) == 21


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_rule_by_the_name_of_a_link_on_the_server_holds_after_chdir(job, kernel):
    (job.root / "store/short").symlink_to("d")
    job.env["IOLENS_EXCLUDE"] = f"{job.data}/far/short/seen"
    code = "chdir('far'); chdir('short'); put(create('seen/a'), 1); put(create('e/b'), 1)"
    requests(job, [*profiled(job, kernel), *python(code)])
    assert Figures(job).moved() == {"far/d/e/b": (0, 1)}


def test_a_program_on_the_server_is_only_looked_up_before_a_child_runs_it(job):
    shutil.copy(need("true"), job.root / "store/program")
    command = ["sh", "-c", "far/program; :"]
    bare = requests(job, command)
    assert requests(job, [*profiled(job), *command]) - bare == {"getattr /program": 1}


@pytest.mark.parametrize("kernel", KERNELS)
def test_no_stat_that_synchronises_is_made_on_the_jobs_files(job, kernel):
    calls = [job.build("calls"), "3* open f%i; write 5; close", "open fifo", "write 1"]
    job.run(["mkfifo", "fifo"], preload=False)
    trace = job.root / "trace"
    strace = [need("strace"), "-y", "-o", trace, "-e", "trace=%%stat,%fstatfs,%statfs"]
    job.run([*strace, *profiled(job, kernel), *calls], preload=False)
    ours = [line for line in trace.read_text().splitlines() if re.search(r"data/f\d", line)]
    assert all("AT_STATX_DONT_SYNC" in line and " STATX_TYPE, " in line for line in ours)
    assert ours or kernel == "old"
    assert Figures(job).moved() == {f"f{n}": (0, 5) for n in range(3)}


def test_without_statx_an_append_beyond_four_gibibytes_is_placed(job):
    code = """
        f = create("big", O_APPEND); ftruncate(f, 5 << 30); put(f, 1); pwrite(f, b"xy", 0)
    """
    job.run([*profiled(job, "old"), *python(code)], preload=False)
    assert Figures(job).of("write_extent") == {"big": (5 << 30) + 3}
