"""What a log says of the job itself, and what it is called."""

import os
import pwd
import re
import socket
import stat
from pathlib import Path

import pytest

WRITE = "open a; write 100; close"
USER = pwd.getpwuid(os.getuid()).pw_name


def name_pattern(job_id):
    return rf"{re.escape(USER)}_calls_{re.escape(job_id)}_[^_]+_[^_]+\.iolens"


@pytest.mark.parametrize(
    ("variable", "job_id"),
    [
        ("SLURM_JOB_ID", "4242"),
        ("PBS_JOBID", "17959204.pbs"),
        ("LSB_JOBID", "31337"),
        ("FLUX_JOB_ID", "f2AbCdEf9"),
    ],
)
def test_the_schedulers_id_is_the_jobs(job, variable, job_id):
    job.calls(WRITE, env={variable: job_id})
    assert job.summary()["job"]["id"] == job_id
    assert re.fullmatch(name_pattern(job_id), job.log().name)


@pytest.mark.parametrize(
    ("variable", "job_id", "number"),
    [("SLURM_JOB_ID", "4242", 4242), ("PBS_JOBID", "17959204.pbs", 17959204)],
)
def test_a_converted_log_has_the_ids_number(job, variable, job_id, number):
    job.calls(WRITE, env={variable: job_id})
    assert job.darshan().job["jobid"] == number


def test_a_slurm_step_is_in_the_logs_name(job):
    task = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1"}
    job.calls(WRITE, env={"SLURM_JOB_ID": "4242", "SLURM_STEP_ID": "3", **task})
    assert re.fullmatch(name_pattern("4242.3"), job.log().name)


def test_without_a_scheduler_the_id_is_the_process_id(job):
    pid = str(job.calls(WRITE).pid)
    assert job.summary()["job"]["id"] == pid
    assert re.fullmatch(name_pattern(pid), job.log().name)


def test_two_runs_of_one_command_leave_two_logs(job):
    job.calls(WRITE)
    job.calls(WRITE)
    assert [job.files(log=log)["a"]["bytes_written"] for log in job.all_logs()] == [100, 100]


def test_the_log_names_the_user_the_host_and_the_command(job):
    program = job.build("calls")
    job.run([program, WRITE, "--", "input.txt"])
    facts = job.summary()["job"]
    assert (facts["user"], facts["hosts"]) == (USER, [socket.gethostname()])
    log = job.darshan()
    assert log.job["uid"] == os.getuid()
    for command in (facts["command"], log.command):
        assert command.startswith(f"{program} ")
        assert command.rstrip().endswith(" -- input.txt")


def test_secrets_in_the_command_are_masked(job):
    secrets = ["--api-key=hunter1", "--token", "hunter2", "--password", "hunter3"]
    job.calls(WRITE, "--", *secrets, "--epochs", "ninety", env={"HF_TOKEN": "hunter4"})
    summary = job.summary()
    assert "hunter" not in str(summary)
    for command in (summary["job"]["command"], job.darshan().command):
        assert "hunter" not in command
        for kept in ("--api-key=", "--token", "--password", "--epochs ninety"):
            assert kept in command


def test_the_log_has_the_mount_of_the_jobs_files(job):
    job.calls(WRITE)
    table = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    above = {path: kind for _, path, kind, *_ in table if job.data.is_relative_to(path)}
    path = max(above, key=len)
    assert job.darshan().mounts[path] == above[path]
    assert path in [mount["path"] for mount in job.summary()["job"]["mounts"]]


def test_the_log_is_private_to_its_user(job):
    job.calls(WRITE)
    assert stat.S_IMODE(job.log().stat().st_mode) & 0o077 == 0
