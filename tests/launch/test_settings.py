"""The IOLENS_* variables."""

import time
from pathlib import Path

import pytest

WRITE = "open a; write 100; close"


def write_each(job, names, **env):
    for name in names:
        (job.data / name).parent.mkdir(parents=True, exist_ok=True)
    job.calls(*(f"open {name}; write 100; close" for name in names), env=env)


def test_excluded_folders_are_pooled_apart_from_the_jobs_data(job):
    excluded = f"{job.data}/cache:{job.data}/scratch"
    write_each(job, ["a", "cache/b", "scratch/deep/c"], IOLENS_EXCLUDE=excluded)
    assert set(job.files()) == {"a"}
    summary = job.summary()
    assert summary["layers"]["posix"]["bytes_written"] == 100
    pools = [file["counters"] for file in summary["files"] if file["kind"] == "excluded"]
    assert sum(pool.get("bytes_written", 0) for pool in pools) == 200


def test_system_folders_are_excluded_by_default(job):
    job.calls("open_read /etc/passwd; read 10; close", WRITE)
    assert set(job.files()) == {"a"}


def test_include_brings_back_a_system_folder(job):
    job.calls("open_read /etc/passwd; read 10; close", env={"IOLENS_INCLUDE": "/etc"})
    assert job.files()["/etc/passwd"]["bytes_read"] == 10


def test_include_brings_back_part_of_an_excluded_folder(job):
    folders = {"IOLENS_EXCLUDE": f"{job.data}/cache", "IOLENS_INCLUDE": f"{job.data}/cache/keep"}
    write_each(job, ["a", "cache/b", "cache/keep/c"], **folders)
    assert set(job.files()) == {"a", "cache/keep/c"}


@pytest.mark.parametrize("value", ["1", "true", "yes", "on"])
def test_disable_records_nothing(job, value):
    job.calls(WRITE, env={"IOLENS_DISABLE": value})
    assert (job.data / "a").stat().st_size == 100
    assert not job.logs.exists()
    assert job.spool_files() == []


def test_disable_leaves_an_mpi_job_alone(job, mpi):
    script = "mpi_open out; mpi_write_at_all 100 %r*100; mpi_close"
    job.calls(script, mpi=mpi, ranks=2, env={"IOLENS_DISABLE": "1"})
    assert (job.data / "out").stat().st_size == 200
    assert not job.logs.exists()


def test_a_bad_value_gets_one_warning_and_the_default(job):
    result = job.calls(WRITE, env={"IOLENS_DISABLE": "perhaps"}, may_warn=True)
    (warning,) = result.warnings
    assert "IOLENS_DISABLE" in warning
    assert job.files()["a"]["bytes_written"] == 100


def test_logs_go_below_the_home_folder_by_default(job):
    del job.env["IOLENS_LOG_DIR"]
    job.logs = Path(job.env["HOME"]) / ".local/state/iolens"
    job.calls(WRITE)
    assert job.files()["a"]["bytes_written"] == 100


def test_the_log_folder_is_made_from_its_pattern(job):
    job.env |= {"IOLENS_LOG_DIR": f"{job.logs}/%Y/%m/%d/%j", "SLURM_JOB_ID": "4242"}
    before = time.time()
    job.calls(WRITE)
    moments = [zone(at) for at in (before, time.time()) for zone in (time.gmtime, time.localtime)]
    (log,) = job.logs.rglob("*.iolens")
    assert log.parent in {job.logs / time.strftime("%Y/%m/%d/4242", at) for at in moments}


def test_a_relative_log_folder_does_not_follow_chdir(job):
    (job.data / "sub").mkdir()
    job.logs = job.data / "here"
    job.calls(WRITE, "chdir sub", env={"IOLENS_LOG_DIR": "here"})
    assert job.files()["a"]["bytes_written"] == 100
