"""However a job's processes start and end, it leaves one complete log that has each call once."""

import sys

import pytest

from support.expected import KIB
from support.life import assert_whole, spool_bytes, writes

EXECS = ["execl", "execlp", "execle", "execv", "execvp", "execve", "execvpe", "execveat", "fexecve"]


@pytest.fixture
def family(build):
    return build("family")


@pytest.mark.parametrize("spelling", ["fork", "_Fork"])
def test_forked_children_and_grandchildren_count_only_their_own_writes(job, family, spelling):
    job.run([family, "fork", spelling])
    assert_whole(job, {"a": (8, 1331)})
    assert job.summary()["processes"]["processes"] == 7


def test_a_vfork_child_writes_and_redirects_without_disturbing_its_parent(job, family):
    assert job.run([family, "vfork"]).stdout == "parent\n"
    assert_whole(job, {"a": (3, 111), "b": (1, 20), "out": (1, 7)})


@pytest.mark.parametrize("spelling", ["posix_spawn", "posix_spawnp", "system", "popen"])
def test_a_spawned_program_is_in_the_same_log(job, family, spelling):
    job.run([family, "spawn", spelling])
    assert_whole(job, {"a": (3, 111)})


@pytest.mark.parametrize("who", ["root", "child"])
@pytest.mark.parametrize("spelling", EXECS)
def test_writes_around_failing_and_working_execs_count_once(job, family, spelling, who):
    job.run([family, "exec", spelling, who])
    assert_whole(job, {"a": (4, 1111)})


def test_a_thread_loses_no_write_to_another_threads_failing_exec(job, family):
    job.run([family, "failed_exec_beside_thread"])
    size = (job.data / "a").stat().st_size
    assert_whole(job, {"a": (size, size)})


@pytest.mark.parametrize("who", ["root", "orphan"])
@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["dynamic", "static"])
def test_the_last_process_may_exec_an_unprofiled_program(job, family, who, flags):
    job.run([family, "unprofiled", who, job.build("portable", flags=flags)])
    assert (job.data / "unseen").stat().st_size == 10
    assert_whole(job, {"a": (2, 101)}, unprofiled_programs=1)


@pytest.mark.parametrize("way", ["daemon", "double_fork"])
def test_a_daemon_adds_to_the_log_that_its_root_left(job, family, way):
    with job.start([family, "daemon", way]) as process:
        assert process.read_line() == "ready"
        assert process.wait().stderr == ""
    assert_whole(job, {"a": (2, 11)})


def test_the_log_is_there_and_says_so_while_an_orphan_still_runs(job, family):
    with job.start([family, "unprofiled", "orphan", "/bin/true"]) as process:
        assert process.read_line() == "ready"
        assert writes(job) == {"a": (1, 1)}
        summary = job.summary()
        assert not summary["job"]["complete"]
        assert summary["pending_hosts"] == summary["job"]["hosts"]
        process.wait()
    assert_whole(job, {"a": (2, 101)}, unprofiled_programs=1)


@pytest.mark.parametrize(
    ("way", "status", "expected"),
    [
        ("exit", 3, (2, 11)),
        ("_exit", 3, (1, 1)),
        ("_Exit", 3, (1, 1)),
        ("quick_exit", 3, (2, 11)),
        ("pthread_exit", 0, (3, 111)),
    ],
)
def test_each_way_out_writes_the_log_after_its_handlers(job, family, way, status, expected):
    job.run([family, "leave", way], status=status)
    assert_whole(job, {"a": expected})


def test_a_librarys_constructor_handlers_and_destructor_are_counted(job):
    library = job.build("neighbour", flags=["-shared", "-fPIC", "-ldl"])
    job.run([job.build("family", flags=["-Wl,--no-as-needed", str(library)]), "append", "a", 5])
    assert_whole(job, {"a": (1, 5), "neighbour": (4, 1111)})


def test_thousands_of_short_threads_share_a_few_shards(job, family):
    with job.start([family, "short_threads"]) as process:
        process.read_line()
        assert spool_bytes(job) <= 128 * KIB
        process.wait()
    assert_whole(job, {"a": (4000, 12000)})


def test_a_shells_pipelines_subshells_and_background_jobs_share_a_log(job):
    job.run(["bash", "-c", "printf abc >a; (printf de >>a) & printf f | tee -a b >/dev/null; wait"])
    assert job.summary()["job"]["complete"]
    layers = job.summary()["layers"]
    assert layers["posix"]["bytes_written"] + layers["stdio"]["bytes_written"] == 6
    job.assert_tidy()


WORKERS = """
import multiprocessing, os, subprocess, sys

def work(size):
    with open("a", "ab", buffering=0) as file:
        file.write(bytes(size))

if __name__ == "__main__":
    work(1)
    pool = multiprocessing.get_context(sys.argv[1]).Pool(2)
    pool.map(work, [10] * 8)
    pool.close()
    pool.join()
    with open("out", "wb") as out:
        subprocess.run([sys.argv[2], "print"], stdout=out, check=True)
    work(100)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pythons_workers_and_subprocesses_are_in_one_log(job, family, method):
    (job.root / "workers.py").write_text(WORKERS)
    # Semaphores are files in /dev/shm.
    env = {"IOLENS_EXCLUDE": "/dev/shm", "PYTHONDONTWRITEBYTECODE": "1"}
    job.run([sys.executable, job.root / "workers.py", method, family], env=env)
    assert {name: one for name, one in writes(job).items() if "/" not in name} == {
        "a": (10, 181),
        "out": (1, 7),
    }
    assert job.summary()["job"]["complete"]
    job.assert_tidy()
