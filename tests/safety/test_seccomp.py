"""A program that confines itself is never killed for the library's system calls, and is counted."""

import functools
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import tools
from support.process import wait_until

# What the workload needs for its files, for its children, and to be loaded anew.
FILES = "write openat close exit_group"
FORKS = f"{FILES} clone wait4 set_robust_list"
LOADS = (
    f"{FORKS} execve read pread64 fstat newfstatat mmap munmap mprotect brk access faccessat "
    "arch_prctl set_tid_address rseq prlimit64 getrandom"
)
# With these too, a new image can count.
MODEST = f"{LOADS} lseek madvise getpid"
# All that the library asks of the kernel and the workload does not.
OURS = (
    "mremap madvise flock ftruncate fallocate fchmod lseek getdents64 mkdirat unlinkat renameat "
    "renameat2 readlinkat symlinkat statfs fstatfs statx pwrite64 getpid gettid getppid geteuid "
    "getcwd uname sysinfo ppoll tgkill nanosleep fcntl rt_sigprocmask prctl clock_gettime"
)


@functools.cache
def table():
    macros = subprocess.check_output(
        ["cc", "-dM", "-E", "-include", "sys/syscall.h", "-xc", "/dev/null"], text=True
    )
    return dict(re.findall(r"#define __NR_(\w+) (\d+)", macros))


def numbers(names):
    return ",".join(table()[name] for name in names.split() if name in table())


def allow(names):
    return f"allow={numbers(names)}"


def deny(names):
    return f"deny={numbers(names)}"


def command(job, *steps):
    return [job.build("confined", flags=["-lseccomp"]), "begin", *steps]


def run(job, *steps, **options):
    result = job.run(command(job, *steps), **options)
    assert result.stderr == ""
    return result


def written(job):
    return {name: file["bytes_written"] for name, file in job.files().items() if file["writes"]}


def assert_exact(job, *names):
    assert written(job) == {name: 5 * names.count(name) for name in names}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def settle(job):
    """Waits for a deputy that could not be told of the end."""
    wait_until(lambda: not list(job.spool.iterdir()))


def deputies(job):
    def is_deputy(process):
        try:
            is_ours = bytes(job.spool) in (process / "environ").read_bytes()
            return is_ours and (process / "comm").read_text() == "iolens-deputy\n"
        except OSError:
            return False

    return list(filter(is_deputy, Path("/proc").glob("[0-9]*")))


@pytest.mark.parametrize("via", ["prctl", "seccomp", "all-threads"])
@pytest.mark.parametrize("action", ["kill", "trap", "errno"])
def test_the_log_is_whole_as_soon_as_a_confined_program_ends(job, action, via):
    filtered = [f"action={action}", f"via={via}", allow(f"{FILES} mmap")]
    run(job, "open=before", "write", *filtered, "write", "file=after")
    assert_exact(job, "before", "before", "after")
    wait_until(lambda: not deputies(job))


def test_iolens_run_delivers_for_it(job):
    job.iolens("run", "--", *command(job, allow(FILES), "file=out"))
    assert_exact(job, "out")


@pytest.mark.parametrize("more", ["", "madvise", "mmap futex", "mremap"])
def test_many_files_after_a_filter_that_came_before_any_call(job, more):
    run(job, allow(f"{FILES} {more}"), "files=3000")
    settle(job)
    assert_exact(job, *(f"many.{nth}" for nth in range(3000)))


def test_files_past_the_room_that_was_made_are_pooled_and_none_is_lost(job):
    run(job, allow(FILES), "files=6000", env={"IOLENS_MEMORY": "1M"})
    settle(job)
    summary = job.summary()
    assert (summary["layers"]["posix"]["bytes_written"], summary["job"]["complete"]) == (
        30000,
        True,
    )


def test_strict_mode_counts_on_opened_and_inherited_descriptors(job):
    steps = " ".join(map(str, command(job, "strict", "write", "exit-thread")))
    job.run(["sh", "-c", f"exec {steps} >inherited"])
    settle(job)
    assert_exact(job, "inherited")
    job.log().unlink()
    run(job, "open=out", "write", "write", "strict", *["write"] * 50, "exit-thread")
    assert written(job) == {"out": 260}
    settle(job)
    assert_exact(job, *["out"] * 52)


def test_a_filter_from_libseccomp_that_looks_at_arguments(job):
    run(job, "read-only", "files=500", "children=2")
    assert_exact(job, "child.0", "child.1", *(f"many.{nth}" for nth in range(500)))


def test_each_of_stacked_filters_is_heeded(job):
    run(job, deny("mount"), "file=a", deny("flock"), "file=b", allow(f"{FILES} mmap"), "file=c")
    assert_exact(job, "a", "b", "c")


@pytest.mark.parametrize("steps", [[deny("mount reboot ptrace")], ["rejected"]])
def test_a_filter_that_is_harmless_or_rejected_costs_nothing(job, steps):
    run(job, *steps, "file=a", "children=40", "exec", "file=b")
    assert_exact(job, "a", "b", *(f"child.{nth}" for nth in range(40)))


def test_a_threads_filter_does_not_bind_the_others(job):
    steps = [
        "in-thread",
        deny(OURS.replace("rt_sigprocmask", "").replace("madvise", "")),
        "file=a",
        "end",
    ]
    run(job, *steps, "children=40", "exec", "file=b")
    settle(job)
    assert_exact(job, "a", "b", *(f"child.{nth}" for nth in range(40)))


def test_a_new_thread_inherits_the_filter(job):
    run(job, deny("gettid tgkill mremap statx fstat flock"), "in-thread", "file=a", "end")
    assert_exact(job, "a")


def test_a_filter_for_all_threads_finds_another_thread_at_work(job):
    filtered = ["via=all-threads", deny("statx fstat mremap flock")]
    made = int(run(job, "busy", *filtered, "join").stdout)
    assert_exact(job, *(f"busy.{nth}" for nth in range(made)))


@pytest.mark.parametrize("more", ["", "mmap madvise fstat read lseek"])
def test_forked_children_count_under_an_inherited_filter(job, more):
    run(job, allow(f"{FORKS} {more}"), "children=20", "childless")
    settle(job)
    assert_exact(job, *(f"child.{nth}" for nth in range(20)))


def test_children_past_the_spare_segments_are_declared_lost(job):
    run(job, allow(FORKS), "children=70")
    settle(job)
    assert len(written(job)) == 64
    assert not job.summary()["job"]["complete"]


@pytest.mark.parametrize("way", ["exec", "execve"])
def test_the_next_image_counts_under_an_inherited_filter(job, way):
    run(job, "file=a", allow(f"{MODEST} getcwd"), way, "files=500")
    assert_exact(job, "a", *(f"many.{nth}" for nth in range(500)))


@pytest.mark.parametrize("way", ["exec", "spawn", "system", "in-child execve", "in-vfork execve"])
def test_a_program_that_cannot_count_runs_and_is_declared(job, way):
    run(job, "file=a", "read-only", *way.split(), "file=b")
    settle(job)
    assert (job.data / "b").read_text() == "12345"
    summary = job.summary()
    assert (written(job), summary["job"]["complete"]) == ({"a": 5}, False)
    assert "seccomp" in job.iolens("summary", job.log()).stdout


def test_a_vfork_childs_filter_is_not_its_parents(job):
    run(job, "file=a", "in-vfork", deny("flock"), "end", "file=b")
    assert_exact(job, "a", "b")


@pytest.mark.parametrize("name", OURS.split())
def test_any_one_call_may_be_forbidden(job, name):
    run(job, "file=a", deny(name), "files=300", "children=1", "exec", "file=b")
    settle(job)
    counted = {Path(name).name: size for name, size in written(job).items()}
    before = ["a", "child.0", *(f"many.{nth}" for nth in range(300))]
    # Without its process id, an image could not tell whether it is the job's root.
    is_whole = name != "getpid"
    assert counted == dict.fromkeys(before + ["b"] * is_whole, 5)
    assert job.summary()["job"]["complete"] == is_whole


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_jailed_child_lives_and_its_parent_is_counted(job):
    run(job, "file=a", "in-child", "jail", allow("write exit_group"), "write", "end", "file=b")
    assert_exact(job, "a", "b")


def test_a_confined_program_that_is_killed_gets_its_log(job):
    run(job, allow(FILES), "file=out", "kill", status=-signal.SIGILL)
    settle(job)
    assert (written(job), job.summary()["job"]["complete"]) == ({"out": 5}, False)


def test_a_confined_daemon_that_outlives_the_first_process_is_delivered(job):
    run(job, "file=a", "daemon", allow(f"{FILES} read"), "orphaned", "file=b")
    settle(job)
    assert_exact(job, "a", "b")


def test_libc_is_not_made_to_seek_for_the_library(job):
    run(job, "file=a", deny("lseek"), "scan=a")
    assert "seccomp" in job.iolens("summary", job.log()).stdout


def test_a_disabled_library_gets_no_later_image_killed(job):
    run(job, allow(LOADS), "execve", "file=a", env={"IOLENS_DISABLE": "1"})
    assert job.all_logs() == []


def test_a_confined_rank_holds_up_no_other_and_is_counted(job, any_mpi):
    program = job.build("confined", any_mpi, flags=["-lseccomp"])
    steps = ["begin", deny("flock renameat renameat2 mkdirat"), "file=a"]
    job.run([*any_mpi.launcher(1), program, *steps, ":", "-n", "1", program, "file=b"])
    settle(job)
    assert_exact(job, "a", "b")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a namespace")
def test_the_first_process_of_a_new_namespace_is_the_programs_own_child(job):
    steps = command(job, deny("flock"), "in-child", "is-first", "file=a", "end")
    job.iolens("run", "--", tools.need("unshare"), "--pid", *steps)
    assert_exact(job, "a")
    job.run([tools.need("unshare"), "--pid", *steps])


def test_man_prints_what_it_does_without_the_library(job):
    (job.data / "a.1").write_text(".TH A 1\n.SH NAME\na \\- b\n")
    man = [tools.need("man"), "-l", "a.1"]
    plain, profiled = (job.run(man, preload=preload) for preload in (False, True))
    assert (profiled.stdout, profiled.stderr) == (plain.stdout, plain.stderr)
    assert job.files()["a.1"]["bytes_read"] > 0
