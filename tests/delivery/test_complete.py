"""A log is complete exactly when every rank ran to its end and every call is counted."""

import fcntl
import sys
import time

import pytest

from support.life import gaps_of, writes
from support.mpi import need_mpi
from support.tools import library

LINES = 200_000
WRITE = "import os, signal, time; os.write(os.open('out', 65, 0o600), bytes(1000)); "
# Each writes to `out`, says so, and waits.
MONITOR = f'{sys.executable} -c "{WRITE}print(flush=True); time.sleep(60)"'


@pytest.fixture
def lines(job):
    (job.data / "in").write_text("".join(f"{n}\n" for n in range(LINES)))


def verdict(job):
    summary = job.summary()
    return summary["job"]["complete"], len(summary["killed"])


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize("script", ["sort in | head -1", "cat in | grep -q 1"])
def test_a_pipeline_whose_reader_leaves_early_is_complete(job, script):
    job.run(["bash", "-c", f"{script}; true"])
    assert verdict(job) == (True, 1)
    text = job.iolens("summary").stdout
    assert "1 process got stopped" in text
    assert "incomplete" not in text + job.iolens("diagnose").stdout
    job.assert_tidy()


@pytest.mark.usefixtures("lines")
@pytest.mark.parametrize("writer", ["sort", "cat"])
def test_so_is_the_log_of_its_writer_alone(job, writer):
    script = f'LD_PRELOAD="$0" {writer} in | head -1'
    job.run(["bash", "-c", script, library()], preload=False)
    job.iolens("recover")
    assert verdict(job) == (True, 1)


@pytest.mark.usefixtures("lines")
def test_killed_pipelines_do_not_pile_up_in_the_spool_and_each_gets_its_log(job):
    loop = 'export LD_PRELOAD="$0"; for ((n = 0; n < 50; n++)); do cat in | head -1; done'
    job.run(["bash", "-c", loop, library()], preload=False)
    assert len(list(job.spool.glob("*/*"))) <= 18
    job.run(["cat", "in"])
    assert (len(job.all_logs()), list(job.spool.iterdir())) == (51, [])


def test_a_sweep_leaves_a_tree_alone_that_has_outlived_its_root(job):
    script = "mkfifo go done; (echo a >out; echo; read x <go; echo b >>out; exec 3>done) & wait"
    with job.start(["sh", "-c", script]) as tree:
        tree.read_line()
        tree.signal(9)
        job.run(["sh", "-c", "echo c >other"])
        assert len(job.all_logs()) == 1
        job.run(["sh", "-c", "echo >go; cat done"], preload=False)
        tree.wait()
    assert (
        sum(job.files(log=log).get("out", {}).get("bytes_written", 0) for log in job.all_logs())
        == 4
    )


@pytest.mark.parametrize("stop", ["kill $!; wait", "kill -9 $!; wait", "kill $!"])
def test_a_monitor_that_its_script_stops_leaves_the_log_complete(job, stop):
    job.run(["bash", "-c", f"mkfifo up; {MONITOR} >up & read <up; {stop}; true"])
    assert (verdict(job), writes(job)) == ((True, 1), {"out": (1, 1000)})
    job.assert_tidy()


def test_a_pool_that_terminates_its_workers_is_complete(job):
    script = """
import multiprocessing, os
def work(n): return os.write(os.open(f"out{n}", 65, 0o600), bytes(10))
with multiprocessing.get_context("fork").Pool(4) as pool: pool.map(work, range(8))
"""
    job.run([sys.executable, "-Bc", script])
    assert job.summary()["job"]["complete"]
    assert writes(job) == {f"out{n}": (1, 10) for n in range(8)}


@pytest.mark.parametrize(
    ("way", "complete"),
    [("getc", False), ("putc", False), ("closed", True), ("request", False), ("flock", False)],
)
def test_a_stopped_worker_that_may_have_uncounted_calls_makes_it_incomplete(job, way, complete):
    (job.data / "a").write_bytes(bytes(100))
    job.run([job.build("stopped", flags=["-O2", "-lrt"]), way])
    assert verdict(job) == (complete, 1)


@pytest.mark.parametrize("through", ["", "env", "env -i LD_PRELOAD=$LD_PRELOAD"])
@pytest.mark.parametrize("work", [WRITE, "import os; "], ids=["writing", "idle"])
def test_a_kill_after_an_exec_leaves_no_complete_log(job, through, work):
    app = f'{sys.executable} -Bc "{work}os.kill(os.getpid(), 9)"'
    job.run(["bash", "-c", f"echo hi >first; exec {through} {app}"], status=-9)
    assert job.all_logs() == []
    job.iolens("recover")
    assert verdict(job) == (False, 1)
    job.iolens("darshan", "-o", "log.darshan")
    assert not job.summary(job.data / "log.darshan")["job"]["complete"]


def test_nor_does_one_of_a_program_that_has_made_no_call(job):
    job.run(["sh", "-c", "echo hi >first; exec sh -c 'kill -9 $$'"], status=-9)
    job.iolens("recover")
    assert verdict(job) == (False, 1)


def test_a_job_is_not_closed_by_a_child_while_its_root_is_between_two_images(job):
    (job.data / "again").write_text("[ $1 = 0 ] && kill -9 $$\n: >$1 &\nexec sh again $(($1 - 1))")
    job.run(["sh", "again", 60], status=-9)
    job.iolens("recover")
    assert (verdict(job), gaps_of(job)) == ((False, 1), {})


def test_a_process_joins_its_job_although_another_is_slow_to_let_go_of_the_lock(job):
    script = {"SLURM_JOB_ID": "7"}
    job.calls("open a; write 100; raise 9", env=script, status=-9)
    (state,) = job.spool.glob("*/*/state")
    with state.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with job.start([job.build("calls"), "open b; write 10; raise 9"], env=script) as process:
            time.sleep(1.5)
            file.close()
            assert process.wait().stderr == ""
    job.iolens("recover")
    assert writes(job) == {"a": (1, 100), "b": (1, 10)}


@pytest.mark.parametrize("work", ["/bin/true", "echo hi >first"])
def test_a_wrapper_leaves_the_naming_of_the_job_to_its_program(job, work):
    (job.data / "source").write_text("data")
    job.run(["sh", "-c", f"{work}; exec cp source copy"])
    assert job.summary()["job"]["command"].split()[0] == "cp"
    job.assert_tidy()


def test_a_program_that_goes_to_another_log_folder_leaves_its_wrappers_log_behind(job):
    job.run(["sh", "-c", "echo hi >first; IOLENS_LOG_DIR=$PWD/other exec true"])
    assert verdict(job) == (True, 0)
    job.assert_tidy()


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["bare", "wrapped"])
def test_writing_the_log_is_not_the_jobs_unseen_io(job, wrapper):
    mpi = need_mpi("openmpi")
    program = job.build("random_names", mpi)
    job.run([*mpi.launcher(2), *wrapper, program])
    assert job.log().stat().st_size > 1 << 20
    unseen = job.summary()["unseen"]
    assert (unseen["bytes_read"], unseen["bytes_written"]) == (0, 0)
