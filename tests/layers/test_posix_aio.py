"""POSIX AIO: each request counts once, however the program learns of its end."""

import pytest

from support.scenario import counted, gaps, play, written
from support.tools import library

WAYS = [
    "error_only",
    "suspend_only",
    "asked_again",
    "list_only",
    "reused_unasked",
    "closed_unasked",
    "forked",
    "in_handler",
    "in_threads",
    "synced",
]


@pytest.mark.parametrize("flags", [(), ("-D_FILE_OFFSET_BITS=64",)], ids=["plain", "64"])
@pytest.mark.parametrize("way", WAYS)
def test_each_request_counts_once(job, way, flags):
    play(job, "posix_aio", way, flags=flags)
    assert written(job) == {"a": (10, 1000)}
    assert gaps(job) == (False, 0)
    record = job.darshan().record("a")
    assert record.pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN") == (10, 1000, 999)
    assert record.pick("FSYNCS", "FDSYNCS") == ((1, 1) if way == "synced" else (0, 0))


def test_failures_count_as_failures(job):
    play(job, "posix_aio", "failures")
    counters = ("reads", "bytes_read", "failed_reads", "writes", "failed_writes")
    assert counted(job, *counters) == {"a": (1, 30, 1, 0, 2)}


def test_a_cancelled_request_has_failed(job):
    cancelled = int(play(job, "posix_aio", "cancelled").stdout)
    assert counted(job, "writes", "failed_writes") == {"a": (10 - cancelled, cancelled)}


@pytest.mark.parametrize("in_lists", [0, 1])
def test_a_request_is_not_settled_while_it_is_being_submitted(job, in_lists):
    play(job, "posix_aio", "settled_meanwhile", in_lists)
    assert written(job) == {"a": (10_001, 1_000_100)}
    assert gaps(job) == (False, 0)


def test_a_block_that_is_gone_unasked_makes_the_log_incomplete(job):
    play(job, "posix_aio", "unmapped_unasked")
    assert written(job) == {}
    assert gaps(job) == (True, 0)


def test_requests_that_an_old_librt_carries_out_by_hooked_calls_count_once(job):
    librt = job.build("old_librt", flags=["-shared", "-fPIC", "-ldl"])
    env = {"LD_PRELOAD": f"{library()} {librt}"}
    program = job.build("posix_aio")
    calls = job.build("calls")
    script = f"{program} synced && {calls} 'open a' '3* aio_read 10 0'"
    job.run(["sh", "-c", script], env=env)
    assert counted(job, "writes", "fsyncs", "fdatasyncs", "reads") == {"a": (10, 1, 1, 3)}
