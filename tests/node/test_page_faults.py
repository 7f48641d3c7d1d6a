"""Mapped files under the helper: page-fault events, the totals of killed processes, the finding
`page-faults`, and what `iolens doctor` says where events are forbidden."""

import pytest

from support import tools
from support.mapped import PAGE, make, need_events, need_major_faults, spool_in_memory


@pytest.fixture(autouse=True)
def _storage(job):
    need_major_faults(job.data)
    make(job.data / "bait", 1000)
    with spool_in_memory(job):
        yield


def run(job, steps, *, forbidden=False, status=0):
    program = job.build("mapped")
    filtered = [program, "forbid-events"] if forbidden else []
    argv = [*filtered, tools.command(), "run", "--", program, *steps.split()]
    job.run(argv, preload=False, status=status, may_warn=True)
    return job.files("mmap")


def seen(counters):
    return counters["reads"] - counters["estimated_faults"]


def test_events_tell_each_files_faults_in_threads_and_forked_workers(job):
    need_events()
    for name in "abcd":
        make(job.data / name, 1000)
    make(job.data / "warm", 100, cold=False)
    steps = "map=a random map=b random map=c random map=warm touch=0,100,1 "
    steps += "in-thread watched use=1 touch=0,200,1 settle end "
    steps += "in-child watched use=2 touch=0,300,1 settle end "
    steps += "watched use=0 touch=0,100,1 map=d random touch=0,50,1 unmap settle wait"
    files = run(job, steps)
    expected = {"a": 100, "b": 200, "c": 300, "d": 50, "warm": 0}
    assert {name: seen(files[name]) for name in expected} == expected
    for name, faults in expected.items():
        assert files[name]["timed_faults"] == faults
        assert files[name]["forward_faults"] in range(faults - 1, faults + 1)
        # The file system reads blocks of its own too.
        assert files[name]["bytes_read"] == pytest.approx(faults * PAGE, abs=45 * PAGE)
        assert (files[name]["read_time_s"] > 0) == (faults > 0)
    summary = job.summary()
    assert summary["layers"]["mmap"]["untimed_faults"] == 0
    hints = summary["layers"]["posix"]["advice_time_s"]
    assert (summary["io"]["read_time_s"], summary["io"]["bytes_read"]) == (hints, 0)


def test_events_keep_the_faults_of_code_apart(job):
    need_events()
    make(job.data / "a", 1000), make(job.data / "code", 1000)
    steps = "map=a random watched use=0 touch=0,100,1 map-code=code random touch=0,700,1 settle"
    counters = run(job, steps)["a"]
    assert seen(counters) == 100
    assert counters["reads"] == pytest.approx(100, abs=12)
    assert counters["bytes_read"] == pytest.approx(100 * PAGE, rel=0.2)


def test_among_many_minor_faults_every_major_one_is_counted_and_few_are_timed(job):
    need_events()
    make(job.data / "a", 1000)
    rounds = " ".join(f"scratch=2048 touch={10 * n},10,1" for n in range(60))
    counters = run(job, f"map=a random watched scratch=100000 use=0 {rounds} settle")["a"]
    assert counters["reads"] == pytest.approx(600, abs=12)
    assert counters["timed_faults"] < 300
    assert counters["untimed_faults"] == 0


@pytest.mark.parametrize("forbidden", [False, True])
def test_a_killed_job_keeps_its_faults(job, forbidden):
    if not forbidden:
        need_events()
    make(job.data / "a", 4000)
    steps = "map=a random watched touch=0,400,1 settle settle kill"
    files = run(job, steps, forbidden=forbidden, status=-9)
    assert job.summary()["killed"] != []
    assert files["a"]["reads"] + files["bait"]["reads"] == pytest.approx(412, abs=5)
    assert seen(files["a"]) == (0 if forbidden else 400)


@pytest.mark.parametrize("forbidden", [False, True])
def test_a_job_that_waits_for_faults_is_told_so(job, forbidden):
    make(job.data / "a", 4000)
    run(job, "map=a random" + " drop touch=0,4000,1009" * 6, forbidden=forbidden)
    finding = job.findings()["page-faults"]
    assert (finding["files"], finding["severity"] != "note") == ([str(job.data / "a")], True)
    assert finding["seconds_at_stake"] <= job.summary()["time"]["page_faults_s"]
    assert "more memory" in finding["advice"]
    if forbidden:
        layer = job.summary()["layers"]["mmap"]
        assert (layer["read_time_s"], layer["estimated_faults"]) == (None, layer["reads"])


def test_faults_that_a_worker_takes_in_the_background_are_no_warning(job):
    make(job.data / "a", 2000)
    files = run(job, "map=a random in-child touch=0,2000,1 end compute=800 wait")
    assert files["a"]["reads"] == pytest.approx(2000, rel=0.05)
    assert job.findings().get("page-faults", {"severity": "note"})["severity"] == "note"


def test_without_a_helper_many_faults_are_a_note_of_unknown_cost(job):
    make(job.data / "a", 2000)
    job.run([job.build("mapped"), "map=a", "random", "touch=0,2000,7"])
    finding = job.findings()["page-faults"]
    assert (finding["severity"], finding["files"]) == ("note", [str(job.data / "a")])
    assert "their time is unknown" in finding["title"]
    assert "one small read" in finding["advice"]


def test_the_time_in_msync_goes_with_the_page_faults_and_not_with_file_calls(job):
    make(job.data / "a", 64)
    job.run([job.build("mapped"), "map-rw=a", *["store=0,64", "msync"] * 100])
    summary = job.summary()
    synced = summary["layers"]["mmap"]["sync_time_s"]
    assert summary["time"]["page_faults_s"] == pytest.approx(synced, rel=0.2)
    assert summary["io"]["write_time_s"] == 0
    assert "msync less often" in job.findings()["page-faults"]["advice"]


def test_the_doctor_names_a_filter_that_forbids_events(job):
    argv = [job.build("mapped"), "forbid-events", tools.command(), "doctor"]
    output = job.run(argv, preload=False, status=None, may_warn=True).stdout
    (line,) = (line for line in output.splitlines() if line.startswith("page faults"))
    assert line.split()[2] == "note"
    assert "seccomp filter, such as a container's, forbids perf_event_open" in line
