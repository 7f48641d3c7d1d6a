"""What a log says of the job itself, and what it is called."""

import os
import pwd
import re
import shutil
import socket
import stat
import sys
from pathlib import Path

import pytest

from support import tools
from support.log_bytes import Values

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


def allocation(job):
    """The allocation in the job's log, less what is not told."""
    values = Values(job.log().read_bytes(), b"JOB ")
    number, text = values.number, values.text
    number()
    if number():
        text(), text(), text(), number(), number() and number()
    text(), [number() for _ in range(6)], [text() for _ in values.items()]
    [number() for _ in range(3)], [(text(), text()) for _ in values.items()]
    facts = {name: text() for name in ("account", "partition", "name", "node_list")}
    facts |= {name: number() for name in ("nodes", "gpus", "step_nodes", "step_gpus")}
    return {name: value for name, value in facts.items() if value}


SLURM = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[01-03],gpu9 SLURM_JOB_NUM_NODES=4"
FOUR = {"node_list": "n[01-03],gpu9", "nodes": 4}
TASK = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_JOB_ACCOUNT=stale", {}),
        (
            f"{SLURM} SLURM_JOB_ACCOUNT=climate SLURM_JOB_PARTITION=gpu SLURM_JOB_NAME=spin-up",
            {**FOUR, "account": "climate", "partition": "gpu", "name": "spin-up"},
        ),
        (f"{SLURM} SLURM_GPUS_ON_NODE=2", {**FOUR, "gpus": 8}),
        (f"{SLURM} SLURM_GPUS=a100:4,v100:1 SLURM_GPUS_ON_NODE=2", {**FOUR, "gpus": 5}),
        (
            f"{SLURM} {TASK} SLURM_JOB_NUM_NODES=1 SLURM_JOB_GPUS=0,1,2 SLURM_STEP_GPUS=1 "
            "SLURM_GPUS_ON_NODE=1",
            {**FOUR, "gpus": 12, "step_nodes": 1, "step_gpus": 1},
        ),
        (
            "PBS_JOBID=1.a PBS_ACCOUNT=climate PBS_QUEUE=long PBS_JOBNAME=x PBS_NUM_NODES=3",
            {"account": "climate", "partition": "long", "name": "x", "nodes": 3},
        ),
        (
            "LSB_JOBID=1 LSB_PROJECT_NAME=p LSB_QUEUE=q LSB_MCPU_HOSTS=a+42+b+42+ "
            "CUDA_VISIBLE_DEVICES_ORIG=2,3 LSB_JOBNAME=train+--token+hunter2+--fast",
            {"account": "p", "partition": "q", "name": "train --token *** --fast"}
            | {"node_list": "a,b", "nodes": 2, "gpus": 4},
        ),
        ("FLUX_JOB_ID=f2 FLUX_JOB_NNODES=6", {"nodes": 6}),
    ],
)
def test_the_log_has_what_the_scheduler_gave_the_job(job, variables, expected):
    env = dict(entry.replace("+", " ").split("=") for entry in variables.split())
    job.run(["sh", "-c", f"{job.build('calls')} '{WRITE}'; true"], env=env)
    assert allocation(job) == expected


def program(job):
    return Path(job.summary()["job"]["command"].split()[0]).name


@pytest.mark.parametrize(
    "wrappers",
    ["timeout 60", "env A=1 nice timeout 60 setsid -w", "sh script", "timeout 60 bash script"],
)
@pytest.mark.parametrize("tool", [[], [tools.command(), "run", "--"]], ids=["preload", "run"])
def test_the_log_names_the_program_behind_its_wrappers(job, tool, wrappers):
    (job.data / "script").write_text('echo start > note; mkdir out; "$@"; cat note; true\n')
    command = [*tool, *wrappers.split(), job.build("calls"), "open a; write 100000; close"]
    pid = job.run(command, preload=not tool, may_warn=True).pid
    assert program(job) == "calls"
    assert tool or job.summary()["job"]["id"] == str(pid)


def test_a_program_that_computes_comes_before_one_that_copies_a_little(job):
    spin = "import time\nwhile time.process_time() < 0.4: pass"
    job.run(["sh", "-c", f'cp /bin/sh input; {sys.executable} -S -c "$0"; true', spin])
    assert program(job) == Path(sys.executable).name


def test_a_program_that_shares_its_work_out_among_many_keeps_the_name(job):
    spin = "import time\nopen('a', 'w')\nwhile time.process_time() < 0.06: pass"
    job.run(["xargs", "-n1", sys.executable, "-S", "-c", spin], stdin=b"x " * 12)
    assert program(job) == "xargs"


def test_a_task_prolog_that_inherits_the_preload_is_no_part_of_the_step(job):
    # As in Slurm, the task's process runs the prolog before it becomes the program.
    daemon = shutil.copy("/bin/sh", job.root / "slurmstepd")
    (job.data / "prolog").write_text("head -c 100000 /bin/sh > scratch; echo export A=1\n")
    steps = f"""export SLURM_TASK_PID=$$ SLURM_SCRIPT_CONTEXT=prolog_task
        export LD_PRELOAD={tools.library()}
        sh prolog; exec {job.build("calls")} '{WRITE}'"""
    env = dict(entry.split("=") for entry in f"{SLURM} {TASK}".split())
    job.run([daemon, "-c", steps], preload=False, env=env)
    assert (program(job), list(job.files())) == ("calls", ["a"])
    assert re.fullmatch(name_pattern("7.0"), job.log().name)
