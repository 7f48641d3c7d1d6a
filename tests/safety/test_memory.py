"""The spool is the job's memory too: it stays small, and the totals stay exact."""

import pytest

from support.expected import KIB, MIB
from support.life import empty, run_after_mounting, spool_bytes, writes
from support.tools import library, need


def spool_at_the_end(job, *scenario, env=None):
    with job.start([job.build("family"), *scenario], env=env) as process:
        process.read_line()
        size = spool_bytes(job)
        result = process.wait()
    assert (result.status, result.stderr) == (0, "")
    job.assert_tidy()
    return size


def test_past_the_budget_files_pool_and_the_totals_stay_exact(job):
    assert spool_at_the_end(job, "files", 20_000, env={"IOLENS_MEMORY": "1M"}) <= MIB
    summary = job.summary()
    posix = summary["layers"]["posix"]
    assert (posix["opens"], posix["bytes_written"]) == (20_020, 20_000)
    assert (summary["pooled"], summary["job"]["complete"]) == ([str(job.data)], True)


@pytest.mark.parametrize("ending", ["exit", "terminate"])
def test_two_hundred_epochs_of_workers_use_no_more_spool_than_two(job, ending):
    two = spool_at_the_end(job, "epochs", 2, ending)
    empty(job)
    # Which of the last workers are compacted by then is a matter of timing.
    last_workers = 8 * 32 * KIB
    assert spool_at_the_end(job, "epochs", 200, ending) <= two + last_workers
    assert writes(job) == {f"f{index}": (200, 2000) for index in range(20)}
    assert job.summary()["processes"]["killed_processes"] == (800 if ending == "terminate" else 0)


def test_threads_that_come_and_go_use_no_more_spool_than_a_few(job):
    few = spool_at_the_end(job, "turnover", 10)
    empty(job)
    # A thread that has been joined may take a moment longer to be gone.
    assert spool_at_the_end(job, "turnover", 4000) <= few + 64 * KIB
    assert writes(job) == {"a": (4016, 4016)}


def workers_killed_at(job, call, nth):
    """A shell that starts 80 workers, of which each is killed at its `nth` such system call."""
    strace = [need("strace"), "-qq", "-o", "/dev/null", f"--trace={call}"]
    strace += [f"--inject={call}:signal=KILL:when={nth}", "-E", f"LD_PRELOAD={library()}"]
    script = """
        echo >first
        for i in $(seq 80); do LD_PRELOAD= "$@" cat first >/dev/null; done 2>/dev/null
        cat first >last; echo ready; read line; true"""
    return job.start(["bash", "-c", script, "bash", *strace], env={"IOLENS_MEMORY": "1M"})


@pytest.mark.parametrize(
    ("call", "nth"), [("ftruncate", 1), ("renameat", 2)], ids=["start", "compact"]
)
def test_workers_that_are_killed_half_way_use_up_neither_spool_nor_budget(job, call, nth):
    with workers_killed_at(job, call, nth) as process:
        process.read_line()
        assert len(job.spool_files()) < 10
        process.wait()
    assert job.summary()["pooled"] == []
    assert job.files()["last"]["bytes_written"] == 1


def test_distinct_failed_look_ups_take_bounded_memory_and_are_all_counted(job):
    assert spool_at_the_end(job, "look_ups") <= MIB
    assert job.summary()["layers"]["posix"]["failed_lookups"] == 200_000


@pytest.mark.parametrize(("spool", "batch_mib"), [(None, 64), ("/dev/shm", 63)])
def test_a_loader_that_fits_a_small_dev_shm_still_fits(job, spool, batch_mib):
    del job.env["IOLENS_SPOOL_DIR"]
    env = {"IOLENS_SPOOL_DIR": spool} if spool else {}
    mount = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    run_after_mounting(job, mount, [job.build("family"), "loader", batch_mib], env=env)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 4001
    assert job.summary()["job"]["complete"]
