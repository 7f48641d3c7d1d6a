"""Time stamps and durations, held against the workload's own clock."""

import time

import pytest

from support.clock import SLACK, is_between, readings
from support.expected import MIB

BIG = 32 * MIB

# Each layer's open, write, way back to the start, read and close.
LAYERS = {
    "POSIX": ("open out", f"write {BIG}", "seek 0", f"read {BIG}", "close"),
    "STDIO": ("fopen out w+", f"fwrite {BIG}", "rewind", f"fread {BIG}", "fclose"),
    "MPI-IO": ("mpi_open out", f"mpi_write {BIG}", "barrier", f"mpi_read_at {BIG} 0", "mpi_close"),
}


@pytest.fixture(params=LAYERS)
def module(request):
    return request.param


@pytest.fixture
def launch(request, module):
    """The options of `job.calls` that the module needs."""
    return {"mpi": request.getfixturevalue("any_mpi")} if module == "MPI-IO" else {}


def clocked(label, *steps):
    """The steps between two readings, set well apart from the next ones."""
    return [f"clock before-{label}", *steps, f"clock after-{label}", "sleep 30"]


def test_time_stamps_and_durations_lie_within_their_calls(job, module, launch):
    opening, write, back, read, closing = LAYERS[module]
    steps = {"OPEN": opening, "WRITE": write, "BACK": back, "READ": read, "CLOSE": closing}
    script = [step for label, call in steps.items() for step in clocked(label, call)]
    clock = readings(job.calls(*script, **launch))
    spans = {label: (clock[f"before-{label}"], clock[f"after-{label}"]) for label in steps}
    wall = {label: after.wall - before.wall for label, (before, after) in spans.items()}

    log = job.darshan()
    times = log.record("out", module).times
    for kind in ("OPEN", "WRITE", "READ", "CLOSE"):
        start, end = (times[f"F_{kind}_{edge}_TIMESTAMP"] for edge in ("START", "END"))
        assert 0 < start < end, kind
        assert is_between(log.start + start, *spans[kind]), kind
        assert is_between(log.start + end, *spans[kind]), kind
    for kind in ("WRITE", "READ"):
        before, after = spans[kind]
        # A call lasts at least as long as the CPU time that it uses, which is most of its span's.
        assert (after.cpu - before.cpu) / 2 <= times[f"F_{kind}_TIME"] <= wall[kind] + SLACK, kind
    assert 0 < times["F_META_TIME"] <= wall["OPEN"] + wall["BACK"] + wall["CLOSE"] + SLACK


def test_time_stamps_span_from_the_first_call_to_the_last(job):
    once = "open out; pwrite 10 0; pread 10 0; close"
    clock = readings(job.calls(*clocked("first", once), once, "sleep 30", *clocked("last", once)))
    log = job.darshan()
    times = log.record("out").times
    for kind in ("OPEN", "WRITE", "READ", "CLOSE"):
        for edge, label in [("START", "first"), ("END", "last")]:
            moment = log.start + times[f"F_{kind}_{edge}_TIMESTAMP"]
            assert is_between(moment, clock[f"before-{label}"], clock[f"after-{label}"]), kind


@pytest.mark.parametrize("module", ["POSIX", "MPI-IO"])
@pytest.mark.parametrize("kind", ["READ", "WRITE"])
def test_the_slowest_call_is_kept_with_its_size(job, module, launch, kind):
    (job.data / "out").write_bytes(bytes(BIG))
    opening, *_, closing = LAYERS[module]
    call = {"POSIX": "p{}", "MPI-IO": "mpi_{}_at"}[module].format(kind.lower())
    calls = {"first": 10, "big": BIG, "last": 10}
    script = [step for label, size in calls.items() for step in clocked(label, f"{call} {size} 0")]
    clock = readings(job.calls(opening, *script, closing, **launch))
    wall = {label: clock[f"after-{label}"].wall - clock[f"before-{label}"].wall for label in calls}

    record = job.darshan().record("out", module)
    slowest, total = record.times[f"F_MAX_{kind}_TIME"], record.times[f"F_{kind}_TIME"]
    assert total / 3 <= slowest < total
    # On a busy machine any of the three may be the slowest, but only one that had the time.
    possible = {calls[label] for label in calls if slowest <= wall[label] + SLACK}
    assert record[f"MAX_{kind}_TIME_SIZE"] in possible


def test_the_jobs_run_time_covers_its_pauses(job):
    before = time.time()
    clock = readings(job.calls("clock first", "open out", "sleep 300", "clock last"))
    after = time.time()
    log = job.darshan()
    # The kernel knows a process's start only to a hundredth of a second.
    assert before - 0.02 <= log.start <= clock["first"].wall + SLACK
    assert clock["last"].wall - SLACK <= log.start + log.job["run_time"] <= after + SLACK
    assert job.summary()["job"]["run_time_s"] == pytest.approx(log.job["run_time"], abs=1e-3)
