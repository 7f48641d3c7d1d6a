"""How `summary` and `darshan` find a log, and what they say of a file that is not one."""

import json
import re

import pytest

from support.darshan_log import DarshanLog

WRITE = "open a; write 100; close"


def flip_last_byte(log):
    return log[:-1] + bytes([log[-1] ^ 1])


@pytest.mark.parametrize("reader", [["summary"], ["darshan", "-o", "out"]], ids=lambda one: one[0])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        pytest.param(None, "no such file|does not exist", id="missing"),
        pytest.param(lambda log: b"", "is empty", id="empty"),
        pytest.param(lambda log: log[:10], "cut short", id="cut-in-header"),
        pytest.param(lambda log: log[: len(log) // 2], "cut short", id="cut-in-half"),
        pytest.param(lambda log: log[:-1], "cut short", id="last-byte-cut"),
        pytest.param(flip_last_byte, "damaged", id="bit-flipped"),
        pytest.param(lambda log: b"Dear reader,\n" * 50, "is not an? ", id="foreign"),
    ],
)
def test_a_bad_file_gets_its_cause_and_status_1(job, reader, spoil, cause):
    bad = job.data / "bad.iolens"
    if spoil:
        job.calls(WRITE)
        bad.write_bytes(spoil(job.log().read_bytes()))
    result = job.iolens(*reader, bad, status=1)
    assert result.stdout == ""
    assert bad.name in result.stderr
    assert re.search(cause, result.stderr, re.IGNORECASE)
    assert not (job.data / "out").exists()


def test_without_an_argument_summary_reads_the_newest_log_that_moved_data(job):
    job.calls("open a; write 100; close")
    # A file's time moves in steps of some milliseconds.
    job.calls("sleep 20", "open a; write 200; close")
    job.calls("sleep 20", "open a; close")
    summary = json.loads(job.iolens("summary", "--json").stdout)
    assert summary["layers"]["posix"]["bytes_written"] == 200


def test_a_job_of_metadata_calls_alone_is_the_newest_log(job):
    job.calls(WRITE)
    job.calls("sleep 20", *(f"open {number}; close" for number in range(200)))
    result = job.iolens("summary", "--json")
    assert (json.loads(result.stdout)["layers"]["posix"]["opens"], result.stderr) == (200, "")


def test_a_log_is_found_by_its_job_id(job):
    job.calls("open a; write 100; close", env={"SLURM_JOB_ID": "4242"})
    job.calls("open a; write 200; close", env={"SLURM_JOB_ID": "4243"})
    summary = json.loads(job.iolens("summary", "--json", "4242").stdout)
    assert summary["layers"]["posix"]["bytes_written"] == 100


def test_with_no_log_at_all_summary_says_where_it_looked(job):
    assert str(job.logs) in job.iolens("summary", status=1).stderr


def test_darshan_replaces_an_existing_file(job):
    job.calls(WRITE)
    out = job.data / "out.darshan"
    out.write_bytes(bytes(100_000))
    job.iolens("darshan", job.log(), "-o", out)
    assert DarshanLog(out, job.data).record("a")["BYTES_WRITTEN"] == 100
