"""`iolens run`."""

import signal

import pytest

from support.tools import command, library

WRITE = "open a; write 100; close"


def test_the_summary_and_the_logs_path_go_to_stderr(job):
    result = job.iolens("run", "--", job.build("calls"), WRITE)
    assert result.stdout == ""
    assert str(job.log()) in result.stderr
    assert "POSIX" in result.stderr
    assert job.files()["a"]["bytes_written"] == 100
    job.assert_tidy()


def test_the_programs_streams_are_untouched(job):
    script = "echo to-a-file > a; cat; echo to-stderr >&2"
    result = job.iolens("run", "--", "sh", "-c", script, stdin=b"in\0\xff")
    assert result.stdout == "in\0\udcff"
    assert result.stderr.startswith("to-stderr\n")


def test_arguments_reach_the_program_as_they_are(job):
    arguments = ["--help", "", "two words", "--", "\udcff"]
    result = job.iolens("run", "--", "printf", "[%s]", *arguments)
    assert result.stdout == "".join(f"[{argument}]" for argument in arguments)


@pytest.mark.parametrize("status", [0, 1, 42])
def test_the_exit_status_is_the_programs(job, status):
    job.iolens("run", "--", job.build("calls"), WRITE, f"exit {status}", status=status)
    assert job.files()["a"]["bytes_written"] == 100


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_death_by_a_signal_is_passed_on(job, number):
    job.iolens("run", "--", "sh", "-c", f"kill -{number.value} $$", status=-number)


def test_sigterm_is_forwarded_to_the_program(job):
    script = "trap 'echo caught; exit 3' TERM; echo ready; while :; do sleep 0.05; done"
    with job.start([command(), "run", "--", "sh", "-c", script], preload=False) as running:
        assert running.read_line() == "ready"
        running.signal(signal.SIGTERM)
        result = running.wait()
    assert (result.status, result.stdout) == (3, "caught\n")


def test_the_users_own_preload_is_kept(job):
    result = job.iolens("run", "--", "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert sorted(result.stdout.replace(":", " ").split()) == [str(library()), "libm.so.6"]


def test_run_in_a_shell_that_is_already_preloaded_counts_once(job):
    job.iolens("run", "--", job.build("calls"), WRITE, preload=True)
    assert job.files()["a"]["bytes_written"] == 100


def test_a_whole_mpirun_line(job, mpi):
    script = "mpi_open out; mpi_write_at_all 100 %r*100; mpi_close"
    result = job.iolens("run", "--", *mpi.launcher(4), job.build("calls", mpi), script)
    assert str(job.log()) in result.stderr
    assert job.files("mpiio")["out"]["bytes_written"] == 400
    assert job.summary()["job"]["ranks"] == 4
    job.assert_tidy()


def test_an_older_log_is_not_shown_for_a_program_that_left_none(job):
    job.calls(WRITE)
    assert job.log().name not in job.iolens("run", "--", "true").stderr


def test_a_missing_program_is_status_127(job):
    assert "no-such-program" in job.iolens("run", "--", "no-such-program", status=127).stderr


def test_no_program_is_wrong_usage(job):
    assert "usage" in job.iolens("run", status=2).stderr.lower()


def stand_in(job, **scripts):
    """Puts shell scripts with these names first on the job's PATH."""
    folder = job.root / "stand-ins"
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    job.env["PATH"] = f"{folder}:{job.env['PATH']}"


def test_the_folder_of_sruns_prolog_is_private_under_any_umask(job):
    stand_in(
        job, srun='for a; do case $a in --prolog=*) a=${a#*=}; stat -c %a "${a%/*}"; esac; done'
    )
    line = ["sh", "-c", 'umask 0; exec "$@"', "sh", command(), "run", "--", "srun", "true"]
    assert job.run(line, preload=False).stdout == "700\n"


def test_steps_of_our_own_find_a_relative_spool(job):
    stand_in(job, squeue="echo 7 7 1", srun='echo "$IOLENS_SPOOL_DIR" > told')
    job.env["IOLENS_SPOOL_DIR"] = "spool"
    job.iolens("snapshot", "7", status=1)
    assert (job.data / "told").read_text() == f"{job.data}/spool\n"
