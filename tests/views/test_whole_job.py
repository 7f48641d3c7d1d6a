"""A job's id stands for all its steps, and for all of Darshan's logs of its processes."""

import json

import pytest

from support.darshan_log import DarshanLog

RECORDS = ["open log", "200* write 10", "close"]


def step(job, number, *calls, job_id="77"):
    """Run as the only task of a step, or without a `number` as a command of the batch script."""
    env = {"SLURM_JOB_ID": job_id}
    if number is not None:
        env |= {"SLURM_STEP_ID": str(number), "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
    job.calls(*calls, env=env)


def read(job, *argv):
    return json.loads(job.iolens(*argv, "--json").stdout)


@pytest.fixture
def steps(job):
    step(job, 0, "open a; write 100; close")
    step(job, 1, *RECORDS)
    step(job, None, "open b; write 5; close")
    step(job, 0, "open a; write 7000; close", job_id="770")
    return job


def test_each_reader_takes_the_whole_job(steps):
    ids = {"77": 2105, "77.0": 100, "77.1": 2000, "77.batch": 5}
    assert {it: read(steps, "summary", it)["layers"]["posix"]["bytes_written"] for it in ids} == ids
    assert "3 logs of job 77: 77.0, 77.1, 77.batch" in steps.iolens("summary", "77").stderr
    steps.iolens("darshan", "77", "-o", "all.darshan")
    converted = DarshanLog(steps.data / "all.darshan", steps.data)
    written = [converted.record(name)["BYTES_WRITTEN"] for name in ("a", "log", "b")]
    assert written == [100, 2000, 5]
    assert "total_POSIX_BYTES_WRITTEN: 2105" in steps.iolens("parse", "--total", "77").stdout
    assert (
        len(steps.iolens("export", "77", "--format=csv", "--table=jobs").stdout.splitlines()) == 4
    )


def test_darshans_logs_of_processes_are_added_up(job):
    for number, size in enumerate([10, 200, 3000]):
        step(job, number, f"open f{number}; write {size}; close")
    for number, log in enumerate(job.all_logs()):
        job.iolens("darshan", log, "-o", job.logs / f"ada_calls_id77-{number}_1-2-3-4_1.darshan")
    # Beside ours they are copies.
    assert read(job, "summary", "77")["layers"]["posix"]["bytes_written"] == 3210
    for log in job.all_logs():
        log.unlink()
    summary = read(job, "summary", "77")
    assert (summary["layers"]["posix"]["bytes_written"], summary["job"]["complete"]) == (3210, True)


def test_a_job_is_incomplete_if_one_step_is(job):
    env = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    job.calls("open a; write 1; close", env=env | {"SLURM_PROCID": "1"})
    step(job, 1, "open a; write 1; close")
    assert not read(job, "summary", "77")["job"]["complete"]
    assert "77.0 (incomplete)" in job.iolens("summary", "77").stderr
