"""Descriptors that the kernel does not know, and descriptors that change unseen."""

import platform

import pytest

from support.figures import script
from support.tools import library

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64's system calls")


def gaps(job):
    summary = job.summary()
    assert summary["job"]["complete"] == (not summary["gaps"])
    return [gap["reason"] for gap in summary["gaps"]]


def with_file_system(job, code, first="2000", is_ahead=False):
    preload = job.build("preloaded_fs", flags=["-shared", "-fPIC"])
    job.env |= {"FIRST_DESCRIPTOR": first} if first else {}
    order = [preload, library()] if is_ahead else [library(), preload]
    script(job, code, env={"LD_PRELOAD": ":".join(map(str, order))})


@pytest.mark.parametrize("first", ["100", "2000", "0x20000000", "0x7fffff00", ""])
@pytest.mark.parametrize("is_ahead", [False, True])
def test_files_of_a_preloaded_file_system_count_with_their_offsets(job, first, is_ahead):
    code = """
        a = create("/preloaded/a"); put(a, 10); put(libc.dup(a), 10); lseek(a, 100, 0); put(a, 10)
        if not fork(): _exit(0)
        wait(); put(a, 10); pread(a, 7, 3); close(a)
        for _ in range(2):
            b = create("/preloaded/d/b", O_APPEND); put(b, 5); put(b, 5); close(b)
        libc.closefrom(3); put(create("plain"), 1)
    """
    with_file_system(job, code, first, is_ahead)
    counters = ["opens", "bytes_written", "write_extent", "consecutive_writes", "read_extent"]
    written = {name: of for name, of in job.files().items() if of["writes"]}
    expected = {
        "/preloaded/a": [1, 40, 120, 2, 10],
        "/preloaded/d/b": [2, 20, 20, 2, 0],
        "plain": [1, 1, 1, 0, 0],
    }
    if is_ahead:
        # A file system that comes first cannot be asked where an append has landed.
        expected["/preloaded/d/b"] = [2, 20, 0, 0, 0]
    assert {name: [of[one] for one in counters] for name, of in written.items()} == expected
    assert gaps(job) == ["foreign_file_systems"] * is_ahead


def test_what_a_preload_in_front_passes_on_counts_once_and_leaves_no_gap(job):
    code = """
        f = create("a"); put(f, 5); close(libc.dup(f)); put(open("/dev/null", O_WRONLY), 1)
        ctypes.CDLL("libc.so.6").write(f, b"x", 1)
    """
    with_file_system(job, code, is_ahead=True)
    assert [job.files()["a"][one] for one in ("opens", "writes", "bytes_written")] == [1, 2, 6]
    assert gaps(job) == []


def test_a_descriptor_that_a_preload_made_unseen_is_admitted(job):
    with_file_system(job, "put(libc.preloaded_open(b'/preloaded/a', 0), 5)")
    assert gaps(job) == ["foreign_file_systems"]


def test_a_call_on_a_closed_number_is_no_sign_of_one(job):
    script(job, "put(create('a'), 1); libc.write(4, b'x', 1); r, w = pipe(); write(r + 1, b'x')")
    assert gaps(job) == []


@pytest.mark.parametrize("how", ["close", "exit", "stat", "inherited"])
def test_a_descriptor_that_is_closed_and_reused_inline_is_admitted(job, how):
    job.run(["sh", "-c", 'exec "$0" "$1" 3> old', job.build("inline_reuse"), how])
    assert gaps(job) == ["reused_descriptors"]


def test_a_file_that_is_renamed_or_removed_while_open_is_not_taken_for_another(job):
    script(job, "a, b = create('a'), create('b'); rename('a', 'b'); unlink('b'); close(a)")
    assert gaps(job) == []
