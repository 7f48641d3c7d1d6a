"""Checkpoints that are known only by their writes."""

from support.phases import phases


def test_repeated_writes_are_checkpoints_whose_stall_has_the_time_between_the_calls(job):
    job.run([job.build("checkpoints"), "inline"])
    finding, run_time = job.findings()["checkpoint-stall"], job.summary()["job"]["run_time_s"]
    figures = finding["figures"]
    assert (figures["checkpoints"], figures["bytes_each"]) == (5, 4 << 20)
    # Each slept for 16 times 10 ms, and the work between them took 3 s in all.
    assert 0.8 <= finding["seconds_at_stake"] < run_time - 2.5
    assert 0.6 < figures["period_s"] < run_time / 4
    assert finding["severity"] != "note"
    assert phases(job)["checkpoint"]["source"] == "writes"
    for other in job.findings().values():
        assert other == finding or "checkpoint-stall" in other["explained_by"]


def test_checkpoints_that_a_thread_writes_meanwhile_are_found_and_raise_no_warning(job):
    job.iolens("run", "--", job.build("checkpoints"), "behind")
    assert phases(job)["checkpoint"]["count"] == 5
    assert "checkpoint-stall" not in job.findings()
