"""3FS's USRBIO requests, against a stand-in for its client library that does real file I/O."""

import pytest


@pytest.fixture
def program(build):
    standin = build("usrbio_standin", flags=["-shared", "-fPIC"])
    return build("usrbio_calls", flags=[str(standin)])


def pick(counters, *names):
    return tuple(counters[name] for name in names)


def test_requests_count_for_their_files_from_preparation_to_completion(job, program):
    job.run([program, "plain"])
    assert [(job.data / name).stat().st_size for name in "ab"] == [16384, 310]
    files = job.files("usrbio")
    a, b = files["a"], files["b"]
    assert pick(a, "opens", "writes", "bytes_written", "consecutive_writes") == (1, 4, 16384, 3)
    assert pick(a, "reads", "bytes_read", "failed_reads", "failed_writes") == (2, 384 + 500, 1, 0)
    assert pick(b, "opens", "writes", "bytes_written", "consecutive_writes") == (1, 4, 40, 0)
    assert pick(b, "reads", "failed_reads", "pending_transfers") == (0, 1, 0)
    # The program sleeps between preparing and submitting, and the four wait side by side.
    assert 0.05 <= a["write_time_s"] <= a["last_write_s"] - a["first_write_s"] + 1e-6
    layers = job.summary()["layers"]
    assert pick(layers["usrbio"], "files", "writes", "bytes_written") == (2, 8, 16424)
    assert layers["posix"]["bytes_written"] == 0
    assert "USRBIO" in job.iolens("summary").stdout


def test_a_result_that_another_thread_collects_early_finds_its_file(job, program):
    job.run([program, "threads"])
    files = job.files("usrbio")
    assert pick(files["a"], "writes", "bytes_written", "unconfirmed_transfers") == (2000, 20000, 0)
    assert pick(files["b"], "writes", "bytes_written", "unconfirmed_transfers") == (1000, 1000, 0)


def test_requests_in_flight_at_a_kill_are_pending(job, program):
    job.run([program, "killed"], status=-9)
    job.iolens("recover")
    a = job.files("usrbio")["a"]
    assert pick(a, "writes", "pending_transfers", "pending_bytes") == (0, 4, 16384)


def test_requests_that_are_never_collected_are_unconfirmed(job, program):
    job.run([program, "abandoned"])
    a = job.files("usrbio")["a"]
    assert pick(a, "writes", "unconfirmed_bytes", "pending_transfers") == (4, 16384, 0)
