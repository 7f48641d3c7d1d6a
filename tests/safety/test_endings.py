"""The library harms no job at an exit or an `exec`, and its verdict on them is right."""

import os
import re
import shutil

import pytest
from test_seccomp import deputies, settle

from support.life import assert_whole, gaps_of, writes
from support.process import wait_until
from support.tools import library, need


@pytest.fixture
def endings(build):
    # Lazy binding takes more of a signal stack than any hook.
    return build("endings", flags=["-Wl,-z,now"])


def test_a_cookie_may_close_or_fill_other_streams_at_exit(job, endings):
    spoiling = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    job.run([endings, "cookies"], env=spoiling)
    assert (writes(job, "stdio"), gaps_of(job)) == (dict.fromkeys("abc", (1, 5)), {})


@pytest.mark.parametrize("way", ["execve", "execvp", "bare", "in-place"])
def test_a_handler_on_a_small_stack_may_fork_exec_and_exit(job, endings, way):
    job.run([endings, "small_stack", way])
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("way", ["spawn", "exec", "later"])
def test_a_lock_on_a_program_outlasts_its_start(job, endings, way):
    job.run([endings, "lock", way, shutil.copy(endings, job.root / "copy")])


@pytest.mark.parametrize("kind", ["-static", "-static-pie"])
def test_a_static_program_is_known_whatever_its_name(job, endings, kind):
    static = job.build("direct_calls", flags=[kind])
    job.run([endings, "run", shutil.copy(static, job.root / "cfd.solver")])
    assert gaps_of(job) == {"unprofiled_programs": 1}


def test_so_is_the_loader(job, endings):
    loader = re.search(rb"/lib[\w/]*/ld-[\w.-]+", endings.read_bytes())[0].decode()
    job.run([endings, "run", shutil.copy(loader, job.root / "loader"), endings, "write", "a"])
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("then", [[], ["exec"]], ids=["same-image", "next-image"])
def test_a_wait_for_all_children_does_not_find_the_deputy(job, endings, then):
    job.run([endings, "all_children", "plain", *then])
    settle(job)
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("then", [[], ["exec"]], ids=["same-image", "next-image"])
def test_nor_does_a_subreapers(job, endings, then):
    job.run([endings, "all_children", "subreaper", *then])
    job.iolens("recover")
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("then", [[], ["exec"]], ids=["same-image", "next-image"])
@pytest.mark.parametrize("way", ["libc", "wait4", "waitid"])
def test_a_subreaper_hears_nothing_of_the_deputys_end(job, endings, way, then):
    job.run([endings, "childless_subreaper", way, *then])
    job.iolens("recover")
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a namespace")
def test_nor_that_of_the_first_process_of_a_namespace(job, endings):
    first = [need("unshare"), "--pid", "--fork", "--mount-proc", "env", f"LD_PRELOAD={library()}"]
    job.run([*first, endings, "all_children", "plain"], preload=False)
    job.iolens("recover")
    assert_whole(job, {"a": (1, 5)})


def test_the_deputy_keeps_no_copy_of_the_jobs_memory(job, endings):
    with job.start([endings, "large"]) as running:
        assert running.read_line() == "ready"
        (deputy,) = deputies(job)
        kept = re.search(r"RssAnon:\s*(\d+) kB", (deputy / "status").read_text())[1]
        assert int(kept) < 16 << 10
        assert running.wait().status == 0
    wait_until(lambda: not deputies(job))
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("way", ["system", "popen", "spawn", "exec"])
def test_a_program_gets_only_the_filters_of_the_thread_that_starts_it(job, endings, way):
    job.run([endings, "other_thread", way])
    settle(job)
    assert_whole(job, {"a": (1, 5)})


def test_a_thread_that_outlasts_the_hold_at_exit_is_owned_up_to(job, endings):
    job.run([endings, "slow_exit", "file"])
    assert_whole(job, {"a": (1, 5)}, abandoned_calls=1)


def test_one_that_uses_no_file_leaves_the_log_complete(job, endings):
    job.run([endings, "slow_exit", "pipe"])
    assert_whole(job, {"a": (1, 5)})


@pytest.mark.parametrize("count", [1, 3])
def test_a_jump_inside_a_handler_abandons_nothing(job, endings, count):
    job.run([endings, "inner_jump", count])
    assert (gaps_of(job), job.files()["a"]["failed_writes"]) == ({}, count)


def test_nor_does_it_hide_a_later_one_that_leaves(job, endings):
    job.run([endings, "inner_jump", 1, "out"])
    assert gaps_of(job) == {"abandoned_calls": 1}


@pytest.mark.parametrize("call", ["flock", "fcntl", "fifo"])
def test_a_wait_that_an_alarm_ends_abandons_nothing(job, endings, call):
    job.run([endings, "time_out", call])
    assert_whole(job, {"a": (1, 5)})
