"""What keeps a job of many ranks cheap. `make scale` measures the same at full size."""

import time

import pytest

from bench import folder_calls
from support import tools
from support.mpi import need_mpi
from support.nodes import on_nodes

WRITE_OWN = "open own.%r; write 100; close"


def test_one_rank_of_each_node_touches_the_log_folder(job):
    tools.need("strace")
    mpi, trace = need_mpi("openmpi"), job.root / "trace"
    line = on_nodes(job, mpi, [0] * 4 + [1] * 4, [[job.build("calls", mpi), WRITE_OWN]] * 8)
    job.logs.mkdir()
    job.run([*folder_calls.traced(trace), *line], preload=False, may_warn=True)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 800

    calls = folder_calls.counted(trace, job.logs)
    # Rank 0 writes the log, and need not be the one that has spoken for its node.
    assert len({process for process, _ in calls}) in (2, 3)
    # How often a node looks for the verdict depends on the machine; what it changes does not.
    changes = ("mkdirat", "symlinkat", "unlinkat", "renameat", "renameat2")
    assert sum(count for (_, call), count in calls.items() if call in changes) <= 14


def test_a_stream_of_many_pieces_passes_through_a_real_mpi(job, mpi):
    env = {"IOLENS_TRACE": "1", "IOLENS_VERBOSE": "1"}
    # These offsets do not compress, so the size does not rest on the jitter of the calls' times.
    script = ["open own.%r; write 1", "1: 100000* pread 0 %i*%i*%i*4099"]
    result = job.calls(*script, mpi=mpi, ranks=2, env=env, may_warn=True)
    assert result.warnings == [f"iolens: wrote {job.log()}"]
    assert job.log().stat().st_size > 256 << 10
    rows = job.iolens("export", "-t", "traces", job.log()).stdout.splitlines()
    assert len(rows) == 1 + 2 + 100_000


@pytest.mark.release
def test_a_call_that_stalls_for_eleven_seconds_is_told_with_its_time(job):
    neighbour = job.build("neighbour", flags=["-shared", "-fPIC", "-ldl"])
    env = {"LD_PRELOAD": f"{tools.library()} {neighbour}", "NEIGHBOUR_STALLS": "1"}
    script = ["open a", "500* write 4096", "sleep 2000", "fsync"]
    with job.start([job.build("calls"), *script], env=env) as process:
        process.read_line()
        time.sleep(11)
        process.wait()
    [stall] = job.findings()["stuck-io"]["figures"]["stalls"]
    assert stall["start_s"] >= 1.9
    assert 10.9 <= stall["length_s"] <= job.summary()["job"]["run_time_s"] - 1.9
    job.iolens("report", "-o", job.root / "page.html")
    assert "A call is stalled" in (job.root / "page.html").read_text()
