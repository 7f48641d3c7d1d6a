"""With IOLENS_TRACE, every read, write and copy is kept, or counted as dropped."""

import csv
import sys
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from darshan.backend import cffi_backend as backend

from support import cuda
from support.cuda_calls import calls, driver_program
from support.expected import MIB
from support.life import spool_bytes

TRACED = {"IOLENS_TRACE": "1"}


def events(job):
    """By layer and name, the rows of the exported table."""
    table = job.iolens("export", job.log(), "--table", "traces").stdout
    found = defaultdict(list)
    for row in csv.DictReader(table.splitlines()):
        found[row["layer"], row["name"].removeprefix(f"{job.data}/")].append(row)
    return found


def brief(rows):
    return [(row["operation"], int(row["file_offset"]), int(row["bytes"])) for row in rows]


def dxt(job, module):
    """By rank, the only file's written and read segments, as PyDarshan reads them."""
    log = backend.log_open(str(job.darshan().path))
    found = {}
    while record := backend.log_get_dxt_record(log, module):
        found[record["rank"]] = (record["write_segments"], record["read_segments"])
    backend.log_close(log)
    return found


def places(segments):
    return [(segment["offset"], segment["length"]) for segment in segments]


def assert_traces_match_the_counters(job):
    traced = Counter()
    for (layer, name), rows in events(job).items():
        for row in rows:
            traced[layer, name, row["operation"]] += int(row["bytes"])
    counted = Counter()
    for layer in ("posix", "stdio", "mpiio"):
        for name, counters in job.files(layer).items():
            counted[layer, name, "read"] = counters["bytes_read"]
            counted[layer, name, "write"] = counters["bytes_written"]
    assert +traced == +counted


def test_without_the_switch_there_is_no_trace(job):
    job.calls("open a", "write 10")
    assert events(job) == {}


def test_each_call_has_its_offset_length_and_times(job):
    script = ["open a", "write 100", "pwrite 7 5000", "clock before", "sleep 30", "writev 50"]
    script += ["clock after", "seek 4990", "read 99 17", "aio_read 3 1"]
    script += ["fopen s w+", "fputs abc", "fwrite 5000", "fprintf de", "rewind", "fread 2", "fgetc"]
    result = job.iolens("run", "--trace", "--", job.build("calls"), *script)
    found = events(job)
    assert set(found) == {("posix", "a"), ("stdio", "s")}
    rows = found["posix", "a"]
    writes = [("write", 0, 100), ("write", 5000, 7), ("write", 100, 50)]
    assert brief(rows) == [*writes, ("read", 4990, 17), ("read", 1, 3)]
    assert brief(found["stdio", "s"]) == [
        *[("write", 0, 3), ("write", 3, 5000), ("write", 5003, 3)],
        *[("read", 0, 2), ("read", 2, 1)],
    ]
    before, after = (float(line.split()[3]) for line in result.stdout.splitlines())
    start = job.summary()["job"]["start"] + float(rows[2]["start_s"])
    assert before + 0.029 < start < start + float(rows[2]["time_s"]) < after + 0.001
    for trace in found.values():
        for one, following in pairwise(trace):
            assert (
                float(one["start_s"]) + float(one["time_s"]) <= float(following["start_s"]) + 1e-8
            )

    [(written, read)] = dxt(job, "DXT_POSIX").values()
    assert (places(written), places(read)) == ([one[1:] for one in writes], [(4990, 17), (1, 3)])
    assert written[2]["start_time"] - written[1]["end_time"] > 0.029


def test_each_thread_has_its_own_trace(job):
    job.run([job.build("threads"), 4, 500], env=TRACED)
    found = events(job)
    owners = [{row["thread"] for row in found["posix", f"own.{n}"]} for n in range(4)]
    assert len(set.union(*owners)) == sum(map(len, owners)) == 4
    for n, [thread] in enumerate(owners):
        own = [row for row in found["posix", "shared"] if row["thread"] == thread]
        assert brief(own) == [("write", (n * 500 + i) * 64, 64) for i in range(500)]
    assert sorted(brief(found["posix", "queue"])) == [("write", i * 32, 32) for i in range(2000)]
    assert_traces_match_the_counters(job)


def test_a_thread_that_takes_over_a_shard_traces_under_its_own_id(job):
    script = """
import os, threading
fd = os.open("a", os.O_WRONLY | os.O_CREAT)
for _ in range(30):
    thread = threading.Thread(target=lambda: os.pwrite(fd, b"x", threading.get_native_id()))
    thread.start()
    thread.join()
"""
    job.run([sys.executable, "-I", "-S", "-c", script], env=TRACED)
    rows = events(job)["posix", "a"]
    assert len(rows) == 30
    assert [row["thread"] for row in rows] == [row["file_offset"] for row in rows]


@pytest.mark.parametrize("scenario", [("family", "fork", "fork"), ("harm", "timer", "plain")])
def test_forks_and_signal_handlers_lose_no_event(job, scenario):
    job.run([job.build(scenario[0], flags=["-ldl", "-Wl,-z,now"]), *scenario[1:]], env=TRACED)
    assert_traces_match_the_counters(job)


def test_a_million_writes_are_all_kept_in_little_memory_and_survive_a_kill(job):
    script = ["open a", "1000000* pwrite 1 %i*3", "clock done", "sleep 600000"]
    with job.start([job.build("calls"), *script], env=TRACED) as process:
        process.read_line()
        assert spool_bytes(job) < 16 * 1_000_000
        process.kill_group()
    job.iolens("recover")
    assert job.summary()["processes"].get("dropped_events", 0) == 0
    [(written, _)] = dxt(job, "DXT_POSIX").values()
    assert places(written) == [(3 * i, 1) for i in range(1_000_000)]


def test_past_the_limit_events_are_counted_as_dropped_and_the_counters_stay_exact(job):
    job.calls(
        "open a", "200000* write 2", "open b", "write 5", env={**TRACED, "IOLENS_MEMORY": "1M"}
    )
    kept = events(job)["posix", "a"]
    assert brief(kept) == [("write", 2 * i, 2) for i in range(len(kept))]
    assert MIB / 3 / 16 < len(kept) < 200_000
    dropped = job.summary()["processes"]["dropped_events"]
    assert dropped == 200_001 - len(kept)
    assert {name: of["bytes_written"] for name, of in job.files().items()} == {"a": 400_000, "b": 5}
    assert f"{dropped:,}" in job.iolens("summary").stdout


def test_mpiio_is_traced_through_the_reduction(job, mpi):
    script = ["mpi_open out", "mpi_write_at 100 %r*1000", "2* mpi_read 10", "mpi_view 64"]
    job.calls(*script, "mpi_write_at_all 32 64", "mpi_close", mpi=mpi, ranks=2, env=TRACED)
    found = dxt(job, "DXT_MPIIO")
    for rank in (0, 1):
        written, read = found[rank]
        # Open MPI cannot safely be asked where a view with gaps leads.
        in_view = 128 + 64 * rank if mpi.name == "mpich" else -1
        assert places(written) == [(1000 * rank, 100), (in_view, 32)]
        assert [offset for offset, _ in places(read)] == [0, read[0]["length"]]
    assert_traces_match_the_counters(job)


def test_device_copies_are_traced_with_their_direction_and_device(job):
    result = job.run([driver_program(), "handle", "run"], env={**TRACED, **cuda.environment()})
    copies = [
        call for call in calls(result.stdout) if call.activity not in ("synchronize", "setup")
    ]
    traced = Counter(
        (row["operation"], name, int(row["bytes"]))
        for (layer, name), rows in events(job).items()
        for row in rows
        if layer == "cuda"
    )
    assert traced == Counter((call.activity, str(call.device), call.size) for call in copies)
