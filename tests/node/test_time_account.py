"""Each rank's run time is split into parts that sum to it, and findings are measured against that.

Each program here loses nearly all its time to one cause, whatever else the machine is doing.
"""

import signal

import pytest

from support import tools
from support.process import wait_until

PARTS = ["compute", "gpu", "files", "page_faults", "network", "peers", "workers", "cpu_queue"]
PARTS = [f"{part}_s" for part in [*PARTS, "other"]]


def loop(job, scene, steps=20):
    return [job.build("training_loop"), scene, str(steps)]


def largest(parts, among=PARTS):
    """On a busy machine, the queue for a core takes what would have been computing."""
    times = {name: parts.get(name, 0) for name in among}
    times["compute_s"] += times.pop("cpu_queue_s")
    return max(times, key=times.get)


def warnings(summary):
    return [one["code"] for one in summary["findings"] if one["severity"] != "note"]


def checked(job):
    summary = job.summary()
    for rank in summary["ranks"]:
        time = rank["time"]
        assert sum(time[part] for part in PARTS) == pytest.approx(rank["end_s"] - rank["start_s"])
        assert sum(time["workers"].values()) == pytest.approx(time["workers_s"], abs=1e-6)
    return summary


@pytest.mark.parametrize("scene", ["decode-process", "decode-thread"])
def test_a_worker_that_computes_too_slowly_is_the_first_warning(job, scene):
    job.iolens("run", "--", *loop(job, scene))
    summary = checked(job)
    assert largest(summary["time"]) == "workers_s"
    assert largest(summary["time"]["workers"]) == "compute_s"
    assert warnings(summary) == ["loader-cpu"]
    figures = summary["findings"][0]["figures"]
    assert figures["workers"] == 1 < figures["workers_needed"]
    assert summary["findings"][0]["seconds_at_stake"] <= summary["time"]["workers_s"]
    assert "waiting for its workers" in job.iolens("summary").stdout.split("\n\n")[1]


@pytest.mark.parametrize("line", ['"$@"; true', '"$@" | tee output', 'timeout 60 "$@"; true'])
def test_a_shell_or_a_wrapper_around_the_program_changes_nothing(job, line):
    job.iolens("run", "--", "sh", "-c", line, "sh", *loop(job, "decode-process"))
    assert warnings(checked(job)) == ["loader-cpu"]


def test_reads_that_the_lead_thread_waits_for_are_at_stake(job):
    job.iolens("run", "--", *loop(job, "slow-reads"))
    summary = checked(job)
    assert largest(summary["time"]["workers"]) == "files_s"
    assert warnings(summary)[0] == "small-reads"
    assert "loader-cpu" not in warnings(summary)


@pytest.mark.parametrize("line", ['exec "$@"', '"$@" | tee output'])
def test_reads_that_a_worker_hides_raise_no_warning(job, line):
    job.iolens("run", "--", "sh", "-c", line, "sh", *loop(job, "hidden-reads"))
    summary = checked(job)
    assert job.files()["samples"]["reads"] > 1000
    assert (warnings(summary), summary["blind_spot"]) == ([], None)


def test_without_the_helper_no_view_gives_an_all_clear(job):
    job.run(loop(job, "decode-process", 30))
    summary = checked(job)
    assert (summary["time"]["sampled_s"], largest(summary["time"])) == (0, "other_s")
    for view in ("summary", "diagnose"):
        text = " ".join(job.iolens(view).stdout.split())
        assert "is unexplained" in text
        assert "`iolens run`" in text
        assert "Nothing to mend" not in text


def test_a_wait_for_a_program_outside_the_job_is_called_unexplained(job):
    feed = 'for i in 1 2 3 4 5; do sleep 0.3; echo; done | "$@"'
    run = [tools.command(), "run", "--", *loop(job, "outside", 5)]
    job.run(["sh", "-c", feed, "sh", *run], preload=False, may_warn=True)
    assert "something that is not its own" in checked(job)["blind_spot"]


def test_a_plain_preload_tells_computing_from_file_calls(job):
    spin = (
        "import time\nopen('out', 'w').write('x')\nwhile time.thread_time() < 0.6: sum(range(999))"
    )
    job.run([tools.PYTHON_BIN / "python", "-S", "-c", spin])
    time = checked(job)["time"]
    assert largest(time) == "compute_s"
    assert time["compute_s"] + time["files_s"] > 0.45


def test_ranks_that_wait_for_a_late_one_are_told_from_it(job, mpi):
    job.calls("open f%r", "write 1", "0: sleep 2000", "barrier", mpi=mpi, ranks=2)
    late, waiting = (rank["time"] for rank in checked(job)["ranks"])
    assert waiting["peers_s"] > 1 > late["peers_s"]


def test_the_account_survives_a_kill(job):
    run = [tools.command(), "run", "--", "sh", "-c", 'echo $$; exec "$@"', "sh"]
    with job.start([*run, *loop(job, "decode-thread", 100_000)], preload=False) as running:
        pid = int(running.read_line())

        def has_worked_a_second():
            with open(f"/proc/{pid}/stat") as stat:
                return sum(map(int, stat.read().split()[13:15])) > 100

        wait_until(has_worked_a_second)
        job.run(["kill", f"-{signal.SIGKILL.value}", str(pid)], preload=False)
        running.wait()
    summary = checked(job)
    assert not summary["job"]["complete"]
    assert largest(summary["time"]) == "workers_s"
