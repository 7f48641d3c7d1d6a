"""Ranks agree on whether to reduce, whatever their placement, their log folder and their MPI."""

import os
import time

import pytest

from support.clock import readings
from support.mpi import need_mpi
from support.nodes import on_nodes, spool_of
from support.tools import lacking, library, need

SCRIPT = "open own.%r; write 10; close"


def run(job, mpi, nodes, settings=None):
    argv = on_nodes(job, mpi, nodes, [[job.build("calls", mpi), SCRIPT]] * len(nodes), settings)
    return job.run(argv, preload=False, may_warn=True)


@pytest.mark.parametrize("nodes", [[0, 1, 0, 1], [0, 0, 1, 0, 2]], ids=["cyclic", "irregular"])
def test_rank_0_finds_all_nodes_however_the_ranks_are_placed(job, nodes):
    result = run(job, need_mpi("openmpi"), nodes)
    assert result.warnings == [f"iolens: wrote {job.log()}"]
    assert job.summary()["layers"]["posix"]["bytes_written"] == 10 * len(nodes)
    # Only the link to the log is left.
    assert [it.name for it in job.logs.glob(".launches-*/*")] == [job.log().stem[-16:]]


def test_a_folder_that_hangs_on_one_node_keeps_no_rank_in_mpi_init(job):
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.W_OK):
        lacking("a mount that never answers needs root and /dev/fuse")
    mpi = need_mpi("openmpi")
    job.logs.mkdir()
    options = "fd=9,rootmode=40000,user_id=0,group_id=0"
    mount = f'exec 9<>/dev/fuse; mount -i -t fuse -o {options} none "$0" && exec "$@"'
    command = [job.build("calls", mpi), "barrier; open passed.%r; close; barrier; abort 3"]
    argv = on_nodes(job, mpi, [0, 1, 2], [command] * 3)
    last = len(argv) - argv[::-1].index("env") - 1
    argv[last:last] = ["unshare", "--mount", "sh", "-c", mount, job.logs]
    job.run(argv, preload=False, may_warn=True, status=3)
    assert len(list(job.data.glob("passed.*"))) == 3


def test_ranks_that_wait_for_a_node_without_the_folder_do_not_count_that_as_io(job):
    if os.geteuid() != 0:
        lacking("a read-only mount needs root")
    mpi = need_mpi("openmpi")
    job.logs.mkdir()
    command = [job.build("calls", mpi), "mpi_open shared; clock opened; mpi_close"]
    argv = on_nodes(job, mpi, [0, 1], [command] * 2)
    last = len(argv) - argv[::-1].index("env") - 1
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    argv[last:last] = ["unshare", "--mount", "sh", "-c", mount, job.logs]
    start = time.time()
    held = readings(job.run(argv, preload=False, may_warn=True))["opened"].wall - start
    job.iolens("recover", env={"IOLENS_SPOOL_DIR": str(spool_of(job, 1))})
    shared = job.files("mpiio")["shared"]
    # Rank 0 has waited for a marker for nearly all of that time.
    assert (shared["opens"], 0 < shared["meta_time_s"] < held / 2) == (2, True)


def test_an_answer_that_comes_too_late_does_not_reach_the_job(job):
    mpi = need_mpi("openmpi")
    late = job.build("late_init", flags=["-shared", "-fPIC"])
    variables = [f"LD_PRELOAD={library()}:{late}", "LATE_RANK=1"]
    job.run([*mpi.launcher(2), "env", *variables, job.build("wildcards", mpi)], preload=False)
    assert job.summary()["job"]["complete"]


def test_nor_does_an_offer_that_comes_too_late(job):
    mpi = need_mpi("openmpi")
    program = job.build("wildcards", mpi)
    argv = on_nodes(job, mpi, [0, 1], [[program]] * 2)
    # Rank 0 has found the other node when it is held up, as it waits for its second worker to end.
    delay = ["-o/dev/null", "-etrace=wait4", "-einject=wait4:delay_exit=8s:when=2"]
    argv[argv.index("env") : argv.index("env")] = [need("strace"), *delay]
    job.run(argv, preload=False, may_warn=True)
    assert job.summary()["job"]["complete"]


@pytest.mark.parametrize(("transports", "markers"), [("self,sm", 2), ("self,tcp", 0)])
def test_mpich_holds_no_membership_check_where_ucx_uses_tcp(job, transports, markers):
    job.env |= {"UCX_TLS": transports, "UCX_NET_DEVICES": "lo"}
    mpi, trace = need_mpi("mpich"), job.root / "trace"
    argv = on_nodes(job, mpi, [0, 1], [[job.build("calls", mpi), SCRIPT]] * 2)
    strace = [need("strace"), "-fo", trace, "-esymlinkat"]
    job.run([*strace, *argv], preload=False, may_warn=True)
    assert trace.read_text().count(".ranks.") == markers
    summary = job.summary()
    assert (summary["layers"]["posix"]["bytes_written"], summary["job"]["complete"]) == (20, True)


def test_two_worlds_that_are_given_one_name_both_end_with_all_their_data(job):
    mpi = need_mpi("mpich")
    # Each node then counts ranks of both.
    job.env["IOLENS_LAUNCH"] = "same"
    argv = on_nodes(job, mpi, [0, 1], [[job.build("calls", mpi), SCRIPT, "barrier"]] * 2)
    with job.start(argv, preload=False) as first, job.start(argv, preload=False) as second:
        assert (first.wait().status, second.wait().status) == (0, 0)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 40
