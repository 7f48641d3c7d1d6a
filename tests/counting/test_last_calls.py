"""A call at an awkward moment is counted, or the log says that calls may be missing."""

import pytest

from support.life import assert_whole, empty, gaps_of, writes

ENDINGS = ["exit", "_exit", "exec"]


def run(job, *words):
    job.run([job.build("last_calls", flags=["-O2"]), *words])


def size(job):
    return (job.data / "a").stat().st_size


@pytest.mark.parametrize("handler", [[], ["writes"]], ids=["quiet", "writing"])
@pytest.mark.parametrize("way", ["siglongjmp", "pthread_exit", "exit", "_exit", "fork"])
def test_a_call_that_its_handler_leaves_or_forks_in_is_owned_up_to(job, way, handler):
    run(job, "handler", way, *handler)
    assert gaps_of(job) == {"abandoned_calls": 1}
    assert job.files()["a"]["failed_writes"] == (way == "fork")


def test_a_handler_that_returns_costs_nothing(job):
    run(job, "handler", "return", "writes")
    assert (gaps_of(job), job.files()["a"]["failed_writes"]) == ({}, 1)


def test_nor_does_a_jump_between_calls(job):
    run(job, "jump_between_calls")
    assert_whole(job, {"a": (2, 2)})


@pytest.mark.parametrize("ending", ENDINGS)
def test_threads_that_are_writing_at_the_end_lose_nothing_unsaid(job, ending):
    exact = 0
    for _ in range(10):
        empty(job)
        run(job, "busy", ending)
        missing, admitted = size(job) - writes(job)["a"][0], gaps_of(job).get("abandoned_calls", 0)
        assert 0 <= missing <= admitted
        exact += admitted == 0
        job.assert_tidy()
    assert exact > 0


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_idle_threads_leave_the_log_complete(job, ending, mode):
    (job.data / "b").write_bytes(bytes(100))
    run(job, "idle", ending, mode)
    assert_whole(job, {"a": (1, 1)})
    assert writes(job, "stdio") == {"b": (2, 10)}


def test_a_cookie_stream_is_flushed_in_its_turn_and_counted(job):
    run(job, "cookie")
    assert (job.data / "a").read_text() == "newer cookie older"
    assert_whole(job, {"a": (1, 7)})
    assert writes(job, "stdio") == {"a": (2, 11)}


def test_inlined_calls_count_where_two_streams_share_a_descriptor(job):
    run(job, "by_turns", 2)
    assert (writes(job, "stdio"), gaps_of(job)) == ({"a": (30_000, 30_000)}, {})


def test_with_three_they_are_owned_up_to(job):
    run(job, "by_turns", 3)
    assert [*gaps_of(job)] == ["unsettled_streams"]


@pytest.mark.parametrize("ending", ["_exit", "exec"])
def test_inlined_calls_count_when_a_process_with_threads_ends_at_once(job, ending):
    run(job, "inlined", ending)
    assert (writes(job, "stdio"), gaps_of(job)) == ({"a": (100, 100), "b": (100, 100)}, {})


@pytest.mark.parametrize(
    ("mode", "last", "is_counted"),
    [("w", "close", True), ("w", "seek", False), ("w", "exit", False), ("a", "close", False)],
)
def test_inlined_calls_on_a_shared_stream_count_or_are_owned_up_to(job, mode, last, is_counted):
    run(job, "shared", mode, last)
    if is_counted:
        assert (writes(job, "stdio"), gaps_of(job)) == ({"a": (201, 205)}, {})
    else:
        assert gaps_of(job) == {"unsettled_streams": 1}
