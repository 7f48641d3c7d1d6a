"""Ways to start and end a process, and to scan a stream, that are easy to miscount."""

import pytest

from support.tools import library, need

WORDS = "12 " * 5000 + "a" * 20_000 + " " + "b" * 4096 + " 7" * 5000


def run(job, *arguments):
    job.run([job.build("corners"), *arguments])
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_a_signal_just_before_vfork_does_not_end_the_parents_counting(job):
    run(job, "vfork-timer")
    assert job.files()["data"]["bytes_written"] == 3000


@pytest.mark.parametrize("ending", ["return", "_exit", "exec"])
@pytest.mark.parametrize("memory", ["borrowing", "copying"])
def test_a_child_of_clone_and_its_parent_both_count(job, memory, ending):
    run(job, f"clone-{memory}", ending)
    counters = job.files()["data"]
    assert (counters["bytes_written"], counters["write_extent"]) == (3, 3)


@pytest.mark.parametrize("ending", ["fork", "_exit", "exec"])
def test_bytes_read_inline_count_once_whatever_follows(job, ending):
    (job.data / "data").write_bytes(bytes(2000))
    run(job, "read-inline", ending)
    assert job.files("stdio")["data"]["bytes_read"] == 1000


def test_one_free_descriptor_below_a_full_table_still_gives_a_log(job):
    run(job, "one-free")
    assert job.files()["data"]["bytes_written"] == 1


@pytest.mark.parametrize("source", ["data", "< data"])
def test_fscanf_counts_words_longer_than_its_buffer(job, source):
    (job.data / "data").write_text(WORDS)
    job.run(["sh", "-c", f'"$0" scan {source}', job.build("corners")])
    assert job.files("stdio")["data"]["bytes_read"] == len(WORDS)


def test_fscanf_served_from_the_buffer_seldom_asks_the_kernel(job):
    need("strace")
    (job.data / "data").write_text("12 " * 100_000)
    traced = ["strace", "-e", "lseek", "-E", f"LD_PRELOAD={library()}"]
    result = job.run([*traced, job.build("corners"), "scan", "data"], preload=False)
    assert result.stderr.count("lseek(") < 50_000


def test_a_call_that_another_preload_relays_through_syscall_counts_once(job):
    preloads = f"{library()}:{job.build('relay', flags=['-shared', '-fPIC'])}"
    job.calls("open data", "3* write 100", "2* pread 10 0", env={"LD_PRELOAD": preloads})
    counters = job.files()["data"]
    assert (counters["writes"], counters["bytes_written"], counters["reads"]) == (3, 300, 2)
