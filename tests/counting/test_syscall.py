"""Calls made through syscall() count as their libc spellings do."""

import pytest

from support.life import gaps_of
from support.scenario import counted, gaps, play, written


def test_transfers_count_at_their_offsets(job):
    play(job, "syscalls", "transfers")
    assert counted(job, "reads", "bytes_read", "writes", "bytes_written") == {
        "a": (5, 450, 5, 500),
        "b": (0, 0, 3, 60),
        "c": (3, 60, 0, 0),
    }
    assert counted(job, "failed_reads", "bytes_mapped") == {"b": (1, 0), "c": (0, 8192)}
    log = job.darshan()
    a = log.record("a")
    assert a.pick("OPENS", "MODE", "SEEKS", "FSYNCS", "FDSYNCS") == (1, 0o640, 1, 1, 1)
    assert a.pick("CONSEC_WRITES", "MAX_BYTE_WRITTEN") == (4, 499)
    assert a.pick("CONSEC_READS", "MAX_BYTE_READ") == (3, 499)
    assert log.record("b")["MAX_BYTE_WRITTEN"] == 59
    assert log.record("c").pick("MAX_BYTE_READ", "MMAPS") == (69, 1)


def test_calls_on_names_follow_the_working_folder(job):
    play(job, "syscalls", "names")
    # The file is made as d/a, and renamed to b and then to d/c.
    assert counted(job, "stats") == {"d/c": (5,)}
    assert job.files()["d/c"]["opens"] == 2
    assert counted(job, "rename_sources", "rename_targets") == {"d/c": (2, 2)}
    assert counted(job, "mkdirs", "unlinks", "listings", "failed_lookups") == {
        "d": (1, 0, 1, 0),
        "e": (1, 1, 0, 0),
        "d/c": (0, 1, 0, 0),
        "missing": (0, 0, 0, 1),
    }


def test_copies_share_a_position_and_closed_numbers_are_forgotten(job):
    play(job, "syscalls", "descriptors")
    assert counted(job, "writes", "bytes_written", "failed_writes") == {"a": (5, 5, 0)}
    assert job.darshan().record("a").pick("DUPS", "MAX_BYTE_WRITTEN") == (4, 4)


@pytest.mark.parametrize("by_clone", [0, 1])
def test_a_child_shares_positions_and_exit_group_writes_the_log(job, by_clone):
    play(job, "syscalls", "forked", by_clone)
    job.assert_tidy()
    assert gaps(job) == (False, 0)
    assert job.darshan().record("a").pick("WRITES", "MAX_BYTE_WRITTEN") == (3, 29)


def test_execve_into_an_unprofiled_program_leaves_a_log(job):
    play(job, "syscalls", "replaced")
    assert written(job) == {"a": (2, 20)}
    assert gaps_of(job) == {"unprofiled_programs": 1}


def test_other_calls_pass_with_their_arguments_and_errno(job):
    play(job, "syscalls", "passed_on")
    assert job.all_logs() == []
