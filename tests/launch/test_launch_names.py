"""Runs that their launcher does not tell apart, or that it names only by RANK and WORLD_SIZE."""

import shutil
import sys

import pytest
from test_launches import assert_logs, node, own_files, run_together, task, writers

from support.tools import library
from support.workloads import SOURCES

LAUNCHER = """
import os, subprocess, sys
first, count, size = map(int, sys.argv[1:4])
for worker in [
    subprocess.Popen(sys.argv[4:], env=os.environ | {
        "RANK": str(first + local), "LOCAL_RANK": str(local), "WORLD_SIZE": str(size),
        "LOCAL_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"})
    for local in range(count)
]:
    assert worker.wait() == 0
"""


def launcher(job, name, first, count, size):
    """A launcher of that name, which starts `count` of `size` ranks from `first` on."""
    (job.root / name).write_text(LAUNCHER)
    return [sys.executable, "-ISB", job.root / name, first, count, size]


def worker(stem):
    return ["sh", "-c", 'echo data >"$0.$RANK"', stem]


def preloaded(argv):
    return ["env", f"LD_PRELOAD={library()}", *argv]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", ["deepspeed", "launch.py"])
def test_a_preloaded_launcher_and_its_workers_have_one_log(job, name, size):
    for stem in "ab":
        job.run([*launcher(job, name, 0, size, size), *worker(stem)])
    assert_logs(job, own_files("a", range(size)), own_files("b", range(size)))
    facts = [job.summary(log)["job"] for log in job.all_logs()]
    assert [(one["ranks"], one["complete"]) for one in facts] == [(size, True)] * 2


def test_an_idle_worker_of_an_unknown_launcher_is_not_missing(job):
    script = '[ "$RANK" = 1 ] || echo data >"own.$RANK"'
    job.run([*launcher(job, "launch.py", 0, 3, 3), "sh", "-c", script])
    assert (writers(job), job.summary()["job"]["complete"]) == (own_files("own", [0, 2]), True)


def test_runs_on_two_nodes_with_the_same_address_each_have_one_log(job):
    for stem in "abc":
        lines = [
            [*launcher(job, "launch.py", 2 * n, 2, 4), *preloaded(worker(stem))] for n in (0, 1)
        ]
        run_together(job, [(line, node(job, n)) for n, line in enumerate(lines)], preload=False)
    assert_logs(job, *(own_files(stem, range(4)) for stem in "abc"))


@pytest.mark.parametrize("name", ["deepspeed", "launch.py"])
def test_a_launcher_in_each_task_of_a_step_gives_one_log_with_the_workers_ranks(job, name):
    lines = [[*launcher(job, name, 2 * n, 2, 4), *worker("own")] for n in (0, 1)]
    run_together(job, [(line, task(job, n, 2)) for n, line in enumerate(lines)])
    assert_logs(job, own_files("own", range(4)))


def test_a_wrapper_that_copies_slurms_rank_stays_in_the_steps_log(job):
    wrapper = ["sh", "-c", 'export RANK=$SLURM_PROCID WORLD_SIZE=2; "$@"; exit', "sh"]
    run_together(job, [([*wrapper, *worker("own")], task(job, n, 2)) for n in (0, 1)])
    assert_logs(job, own_files("own", range(2)))


def test_a_worker_that_starts_mpi_by_itself_keeps_its_rank(job, mpi):
    ranks = ["sh", "-c", 'exec "$0" "open own.$RANK; write 5; close"', job.build("calls", mpi)]
    job.run([*launcher(job, "deepspeed", 0, 2, 2), *ranks])
    assert writers(job) == own_files("own", range(2))
    assert (job.summary()["job"]["ranks"], job.summary()["job"]["complete"]) == (2, True)


def test_a_torchrun_that_is_a_shell_script_leaves_no_log(job):
    script = job.root / "torchrun"
    script.write_text(f"#!/bin/sh\n'''exec' {sys.executable} \"$0\" \"$@\"\n' '''\n{LAUNCHER}")
    script.chmod(0o755)
    job.run([script, 0, 2, 2, *worker("own")])
    assert_logs(job, own_files("own", range(2)))


def elastic(job, stem, attempts):
    script = shutil.copy(SOURCES / "torchrun.py", job.root / "torchrun")
    options = ["--nnodes=1:4", "--rdzv-id=100", f"--attempts={attempts}"]
    calls = [job.build("calls"), f"open {stem}ATTEMPT.RANK; write 5; close"]
    return [sys.executable, "-ISB", script, *options, *calls]


def test_elastic_runs_with_the_same_id_never_mix_whatever_their_sizes(job):
    for stem in "ab":
        job.run(elastic(job, stem, "0,1/2"))
    for stem in "cd":
        halves = enumerate(["0,1/4", "2,3/4"])
        run_together(job, [(elastic(job, stem, half), node(job, n)) for n, half in halves])
    sizes = {"a": 2, "b": 2, "c": 4, "d": 4}
    assert_logs(job, *(own_files(f"{stem}0", range(size)) for stem, size in sizes.items()))


@pytest.mark.parametrize("scheduler", [{}, {"SLURM_JOB_ID": "7"}], ids=["alone", "slurm"])
def test_launches_of_open_mpi_5_with_the_same_process_id_never_mix(job, scheduler):
    job.env |= scheduler

    def daemon(stem, rank):
        variables = {
            "PMIX_NAMESPACE": "prterun-host-7@1",
            "PMIX_SERVER_URI2": f"prterun-host-7@0.{rank};tcp4://127.0.0.1:1",
            "OMPI_COMM_WORLD_RANK": rank,
            "OMPI_COMM_WORLD_SIZE": 2,
            "OMPI_COMM_WORLD_LOCAL_SIZE": 1,
        }
        own = preloaded([job.build("calls"), f"open {stem}.{rank}; write 5"])
        return [
            "sh",
            "-c",
            'env "$@"; exit',
            "sh",
            *(f"{n}={v}" for n, v in variables.items()),
            *own,
        ]

    for stem, order in {"a": [0, 1], "b": [1, 0], "c": [0, 1]}.items():
        for rank in order:
            job.run(daemon(stem, rank), preload=False, env=node(job, rank))
    assert_logs(job, *(own_files(stem, range(2)) for stem in "abc"))


@pytest.mark.parametrize(
    ("same", "different"),
    [
        ({"FLUX_JOB_ID": "f1"}, "FLUX_JOB_ID_PATH"),
        ({"FLUX_JOB_ID": "f1", "FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "1"}, "FLUX_JOB_ID_PATH"),
        ({"FLUX_JOB_ID": "f1", "FLUX_JOB_ID_PATH": "/f1"}, "SLURM_JOB_ID"),
        ({"FLUX_ENCLOSING_ID": "f1"}, "FLUX_URI"),
        ({"PBS_JOBID": "7"}, "PBS_JOBCOOKIE"),
        ({"LSB_JOBID": "7"}, "LSB_JOBPID"),
    ],
)
def test_jobs_with_one_id_in_another_instance_or_run_have_a_log_each(job, same, different):
    for stem, value in [("a", "1"), ("b", "2"), ("c", "1")]:
        job.calls(f"open {stem}.0; write 5", env={**same, different: value})
    assert_logs(job, own_files("a", [0]) | own_files("c", [0]), own_files("b", [0]))


@pytest.mark.parametrize("kind", ["commands", "ranks"])
def test_a_process_that_starts_on_a_later_day_adds_to_the_first_days_log(job, kind):
    def run(rank):
        env = task(job, rank, 2) if kind == "ranks" else {"PBS_JOBID": "7"}
        job.calls(f"open own.{rank}; write 5", env=env)

    job.env["IOLENS_LOG_DIR"] = f"{job.logs}/%Y-%m-%d"
    run(0)
    # Makes that day yesterday.
    [day], [link] = job.logs.glob("2*"), job.logs.glob(".launches-*/*.day")
    day.rename(job.logs / "1999-12-31")
    link.unlink()
    link.symlink_to("1999-12-31")
    run(1)
    [log] = job.logs.glob("*/*.iolens")
    assert (log.parent.name, sorted(writers(job, log))) == ("1999-12-31", ["own.0", "own.1"])


def test_a_job_that_leaves_no_log_takes_no_launch_id(job):
    env = {"IOLENS_MPI_ONLY": "1", "RANK": "0", "WORLD_SIZE": "2"}
    job.calls("open own; write 5", env=env)
    job.run(["true"], env={"PBS_JOBID": "7", "IOLENS_LOG_DIR": f"{job.logs}/%Y"})
    assert not job.logs.exists()
