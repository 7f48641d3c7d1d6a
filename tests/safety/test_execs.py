"""An `exec` that fails costs nothing, and one that loses the library is owned up to."""

import errno
import shutil

import pytest

from support.expected import KIB, MIB
from support.life import assert_whole, gaps_of
from support.tools import library, need

WRITE = "dd if=/dev/zero of=out bs=1M count=4 status=none"


@pytest.fixture
def execs(build):
    return build("execs")


@pytest.fixture
def static(build):
    """A static program that writes 8 MiB."""
    return build("direct_calls", flags=["-static"])


def program(job, content, mode=0o755):
    path = job.root / "program"
    path.write_bytes(content)
    path.chmod(mode)
    return path


FAILURES = {
    "missing": (errno.ENOENT, lambda job: job.root / "missing"),
    "along-path": (errno.ENOENT, lambda job: "no-such-program"),
    "folder": (errno.EACCES, lambda job: job.root),
    "forbidden": (errno.EACCES, lambda job: program(job, b"#!/bin/sh\n", 0o644)),
    "no-format": (errno.ENOEXEC, lambda job: program(job, b"\1\2\3")),
    "no-interpreter": (errno.ENOENT, lambda job: program(job, b"#! /no/such/shell -e\n")),
    "no-loader": (
        errno.ENOENT,
        lambda job: job.build("portable", flags=["-Wl,--dynamic-linker=/no/such/loader"]),
    ),
    "too-long": (errno.E2BIG, lambda job: shutil.which("true")),
    "too-long-static": (errno.E2BIG, lambda job: job.build("direct_calls", flags=["-static"])),
}


@pytest.mark.parametrize("environment", ["own", "bare"])
@pytest.mark.parametrize("cause", FAILURES)
def test_failing_execs_of_every_spelling_leak_nothing(job, execs, cause, environment):
    error, path = FAILURES[cause]
    # As time passes, the series of time may need one more chunk of the segment.
    assert int(job.run([execs, "fail", path(job), error, environment]).stdout) <= 1
    assert_whole(job, {"a": (550, 550)})


def test_an_exec_that_works_after_many_that_failed_leaves_the_log(job, execs, static):
    failing = [execs, "fail", program(job, b"\1\2\3"), errno.ENOEXEC, "own"]
    job.run([*failing, static])
    assert_whole(job, {"a": (550, 550)}, unprofiled_programs=1)


def test_so_does_one_into_a_profiled_program(job, execs):
    failing = [execs, "fail", program(job, b"\1\2\3"), errno.ENOEXEC, "own"]
    job.run([*failing, job.build("family"), "append", "a", 10])
    assert_whole(job, {"a": (551, 560)})


def test_bad_pointers_are_left_for_the_kernel_to_refuse(job, execs):
    job.run([execs, "bad_pointers"])
    assert_whole(job, {"a": (2, 2)})


def test_a_job_reads_each_program_once(job):
    need("strace")
    true = shutil.copy(shutil.which("true"), job.root)
    traced = ["strace", "-f", "-e", "open,openat", "-P", true, "-E", f"LD_PRELOAD={library()}"]
    result = job.run([*traced, "sh", "-c", f"{true}; {true}; {true}; :"], preload=False)
    assert result.stderr.count(f'"{true}"') == 1


def assert_unseen(job, size):
    assert job.summary()["unseen"]["bytes_written"] == pytest.approx(size, abs=64 * KIB)
    assert list((job.root / "home").iterdir()) == []
    job.assert_tidy()


LOSERS = {
    "bare": (f"env -i {WRITE}", 4 * MIB),
    "replaced": (f"env LD_PRELOAD=libm.so.6 {WRITE}", 4 * MIB),
    "static": ("{static}", 8 * MIB),
    "script": ("{script}", 8 * MIB),
}


def loser(job, static, kind):
    line, size = LOSERS[kind]
    return line.format(static=static, script=program(job, f"#!{static}\n".encode())), size


@pytest.mark.parametrize("kind", LOSERS)
def test_a_child_without_the_library_is_declared_unseen(job, static, kind):
    line, size = loser(job, static, kind)
    job.run(["sh", "-c", f"{line}; :"])
    assert_unseen(job, size)
    assert (job.summary()["processes"]["unseen_programs"], gaps_of(job)) == (1, {})


@pytest.mark.parametrize("spelling", ["posix_spawn", "posix_spawnp", "system", "vfork"])
def test_so_is_one_that_moves_no_bytes_however_it_starts(job, execs, spelling):
    job.run([execs, "start", spelling])
    for command in ["summary", "diagnose"]:
        assert "the calls of 1 program pass no hook" in job.iolens(command).stdout


@pytest.mark.parametrize("kind", LOSERS)
def test_the_log_says_that_the_job_went_on_without_the_library(job, static, kind):
    job.run(["sh", "-c", f"exec {loser(job, static, kind)[0]}"])
    assert_whole(job, {}, unprofiled_programs=1)
    assert "the job went on in 1 program" in job.iolens("summary").stdout


@pytest.mark.parametrize("kind", LOSERS)
def test_iolens_run_adds_the_bytes_of_that_program(job, static, kind):
    line, size = loser(job, static, kind)
    job.iolens("run", "--", "sh", "-c", f"echo >a; exec {line}")
    assert_unseen(job, size)
    assert_whole(job, {"a": (1, 1)}, unprofiled_programs=1)


def test_iolens_run_gives_a_static_program_a_log(job, static):
    job.iolens("run", "--", static)
    assert_unseen(job, 8 * MIB)
    assert job.summary()["job"]["command"] == str(static)


def test_iolens_run_tells_that_such_a_program_was_killed(job):
    job.iolens("run", "--", "env", "-i", "/bin/sh", "-c", "kill -9 $$", status=-9)
    assert len(job.summary()["killed"]) == 1


def test_an_environment_without_the_library_is_left_as_it_is(job):
    assert job.run(["env", "-i", "A=b", "/usr/bin/env"]).stdout == "A=b\n"


@pytest.mark.parametrize("scheduler", [{}, {"SLURM_JOB_ID": "7"}], ids=["alone", "batch"])
def test_a_fresh_environment_with_the_library_stays_in_the_job(job, scheduler):
    fresh = f"env -i HOME=$HOME LD_PRELOAD=$LD_PRELOAD /bin/sh -c '{WRITE}; env'"
    names = job.run(["sh", "-c", f"{fresh}; echo >a"], env=scheduler).stdout.split()
    assert {name.partition("=")[0] for name in names} == {"HOME", "LD_PRELOAD", "PWD", "IOLENS_JOB"}
    assert_whole(job, {"out": (4, 4 * MIB), "a": (1, 1)})
    assert list((job.root / "home").iterdir()) == []


def test_one_that_names_another_log_folder_gets_its_own_log(job):
    other = job.root / "other"
    fresh = f"env -i IOLENS_LOG_DIR={other} LD_PRELOAD=$LD_PRELOAD {WRITE}"
    job.run(["sh", "-c", f"{fresh}; echo >a"])
    assert [*job.files(log=next(other.iterdir()))] == ["out"]
    assert "out" not in job.files()


@pytest.mark.parametrize("spelling", ["wait", "waitpid", "wait4", "waitid"])
def test_a_child_that_exits_inline_is_not_called_killed(job, execs, spelling):
    job.run([execs, "await", spelling])
    assert_whole(job, {"a": (1, 10)})


def test_nor_are_many_that_their_parent_is_slow_to_wait_for(job, execs):
    job.run([execs, "await_late"])
    assert_whole(job, {"a": (40, 400)})


def test_nor_is_the_command_of_iolens_run(job, execs):
    job.iolens("run", "--", execs, "leave", "exit", status=3)
    assert_whole(job, {"a": (1, 10)})


def test_iolens_run_has_the_bytes_of_a_command_that_passes_no_hook_at_all(job, execs):
    job.iolens("run", "--", execs, "all_inline")
    assert_unseen(job, 4 * MIB)
    assert job.summary()["killed"] == []


def test_a_job_too_short_for_a_log_leaves_nothing_for_a_program_that_it_cannot_see(job, static):
    job.run(["sh", "-c", f"exec {static}"], env={"IOLENS_MIN_SECONDS": "1000"})
    assert (job.all_logs(), job.spool_files()) == ([], [])


def test_a_program_that_replaces_its_image_inline_is_not_called_killed(job, execs):
    job.run([execs, "leave", "exec"])
    assert_whole(job, {"a": (1, 10)})


def test_a_child_that_was_killed_still_is(job, execs):
    job.run(["sh", "-c", f"{execs} leave kill; :"])
    assert len(job.summary()["killed"]) == 1
