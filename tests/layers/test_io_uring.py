"""io_uring: a ring's I/O is counted exactly, or the log says that it went unseen."""

import signal

import pytest

from support.scenario import counted, gaps, need_header, play, written

SQPOLL, SQE128, CQE32, NO_SQARRAY = 1 << 1, 1 << 10, 1 << 11, 1 << 16
SINGLE_ISSUER, DEFER_TASKRUN = 1 << 12, 1 << 13
ALL_SEEN, ONE_UNSEEN = (False, 0), (False, 1)


def library(job, scenario, setup=0, **options):
    need_header("liburing.h")
    play(job, "liburing", scenario, setup, flags=["-luring"], **options)


def raw(job, scenario, setup=0, **options):
    # The workload needs the kernel's header to be as recent as liburing 2.3's.
    need_header("liburing.h")
    play(job, "raw_uring", scenario, setup, **options)


@pytest.mark.parametrize("setup", [0, SQPOLL, SQE128 | CQE32, SINGLE_ISSUER | DEFER_TASKRUN])
def test_every_operation_counts_with_the_bytes_that_completed(job, setup):
    library(job, "every_operation", setup)
    assert counted(job, "writes", "bytes_written", "reads", "bytes_read") == {
        "a": (3, 2300, 4, 210)
    }
    assert gaps(job) == ALL_SEEN
    expected = {
        "WRITES": 3,
        "BYTES_WRITTEN": 2300,
        "MAX_BYTE_WRITTEN": 2299,
        "CONSEC_WRITES": 2,
        "READS": 4,
        "BYTES_READ": 210,
        "MAX_BYTE_READ": 2299,
        "CONSEC_READS": 2,
        "FSYNCS": 1,
        "FDSYNCS": 1,
        "MEM_NOT_ALIGNED": 1,
    }
    assert job.darshan().record("a").exact().items() >= expected.items()


def test_offset_minus_one_uses_and_moves_the_position(job):
    library(job, "current_position")
    assert job.darshan().record("a").pick("WRITES", "CONSEC_WRITES", "MAX_BYTE_WRITTEN") == (
        4,
        3,
        39,
    )


def test_a_slot_keeps_its_file_until_it_is_updated(job):
    library(job, "registered_files")
    assert written(job) == {"a": (1, 1), "b": (3, 112), "c": (1, 10)}
    assert gaps(job) == ALL_SEEN


def test_opens_and_closes_in_a_ring_are_followed(job):
    library(job, "opens_and_closes")
    assert counted(job, "opens", "bytes_written", "failed_lookups") == {
        "a": (1, 1, 0),
        "b": (1, 2, 0),
        "c": (1, 3, 0),
        "d": (1, 4, 0),
        "missing": (0, 0, 1),
    }
    assert gaps(job) == ALL_SEEN
    assert job.darshan().record("c").pick("OPENS", "MODE", "WRITES") == (1, 0o600, 1)


def test_a_splice_counts_at_the_end_that_is_a_file(job):
    library(job, "spliced")
    log = job.darshan()
    assert log.record("a").pick("READS", "BYTES_READ", "MAX_BYTE_READ") == (1, 300, 399)
    assert log.record("b").pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN") == (1, 300, 1299)


def test_requests_with_one_tag_are_told_apart_by_their_results(job):
    library(job, "equal_tags")
    assert written(job) == {"a": (1, 30), "b": (2, 40)}
    assert gaps(job) == ALL_SEEN


def test_hundreds_of_requests_may_share_a_tag(job):
    library(job, "crowded_tags")
    assert counted(job, "writes", "bytes_written", "reads", "bytes_read") == {
        "a": (1280, 12800, 2560, 25600),
        "b": (1280, 14080, 0, 0),
    }
    assert gaps(job) == ALL_SEEN


def test_a_result_that_fits_two_requests_is_owned_up_to(job):
    library(job, "ambiguous_tags")
    assert gaps(job) == ONE_UNSEEN


def test_failed_and_cancelled_requests_count_as_failures(job):
    library(job, "failed_and_cancelled")
    counters = ("reads", "bytes_read", "failed_reads", "writes", "failed_writes")
    assert counted(job, *counters) == {"a": (1, 5, 1, 0, 2)}
    assert gaps(job) == ALL_SEEN


def test_requests_that_report_only_failure_count(job):
    library(job, "silent")
    assert written(job) == {"a": (3, 30), "c": (5000, 5000)}
    assert counted(job, "reads", "bytes_read", "failed_writes") == {"b": (2, 7, 1)}
    assert gaps(job) == ALL_SEEN
    assert job.darshan().record("a")["CONSEC_WRITES"] == 2


@pytest.mark.parametrize("end", ["queue_exit", "quit", "exec", "fork", "unmap"])
def test_a_completion_after_the_last_call_counts_once(job, end):
    library(job, f"then_{end}")
    assert written(job) == {"a": (1, 10)}
    assert gaps(job) == ALL_SEEN


def test_rings_may_be_moved_and_registered_and_are_not_kept_alive(job):
    library(job, "many_rings")
    assert written(job) == {"a": (40, 400)}
    assert gaps(job) == ALL_SEEN


def test_one_thread_may_submit_while_another_reaps(job):
    library(job, "threads")
    assert written(job) == {"a": (5000, 50000)}
    assert gaps(job) == ALL_SEEN


def test_overwritten_completions_are_owned_up_to(job):
    library(job, "lapped")
    # The queue holds the last 16 completions, and half of them are writes.
    assert written(job) == {"a": (8, 80)}
    assert gaps(job) == ONE_UNSEEN


@pytest.mark.parametrize("setup", [0, NO_SQARRAY, SQE128 | CQE32])
@pytest.mark.parametrize("scenario", ["seen", "seen_and_left_open"])
def test_a_ring_entered_through_syscall_is_exact(job, scenario, setup):
    raw(job, scenario, setup)
    assert written(job) == {"a": (30, 300)}
    assert gaps(job) == ALL_SEEN
    assert job.darshan().record("a").pick("WRITES", "MAX_BYTE_WRITTEN") == (30, 299)


def test_a_ring_is_known_by_a_copy_and_by_a_registered_index(job):
    raw(job, "registered")
    assert written(job) == {"a": (1, 10), "b": (2, 20)}
    assert gaps(job) == ALL_SEEN


def test_a_polled_ring_is_exact_while_its_entries_last(job):
    raw(job, "polled", SQPOLL)
    assert written(job) == {"a": (30, 300)}
    assert gaps(job) == ALL_SEEN


@pytest.mark.parametrize(("run", "scenario"), [(raw, "idle"), (library, "lapped_without_files")])
def test_rings_that_touch_no_file_are_not_reported(job, run, scenario):
    run(job, scenario)
    assert gaps(job) == ALL_SEEN


@pytest.mark.parametrize(
    ("scenario", "setup", "seen"),
    [
        ("unseen", 0, {}),
        ("unseen_and_left_open", 0, {}),
        ("partly_seen", 0, {"a": (3, 30)}),
        ("overrun", SQPOLL, {"a": (1, 10)}),
    ],
)
def test_a_ring_with_unseen_io_is_reported_once(job, scenario, setup, seen):
    raw(job, scenario, setup)
    assert written(job) == seen
    assert gaps(job) == ONE_UNSEEN
    assert "io_uring" in job.iolens("summary", job.log()).stdout


@pytest.mark.parametrize(
    ("run", "scenario", "seen", "rings"),
    [
        (library, "killed", {"a": (1, 10)}, 0),
        (raw, "seen_and_killed", {"a": (30, 300)}, 0),
        (raw, "unseen_and_killed", {}, 1),
    ],
)
def test_a_kill_keeps_what_is_known_of_a_ring(job, run, scenario, seen, rings):
    run(job, scenario, status=-signal.SIGKILL)
    job.iolens("recover")
    assert written(job) == seen
    assert gaps(job) == (True, rings)
