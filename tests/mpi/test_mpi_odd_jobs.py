"""MPI jobs that could trip the membership check or the reduction, on one node and on several."""

import contextlib
import shutil
import time
from signal import SIGSEGV

import pytest

from support import tools
from support.mpi import need_mpi
from support.nodes import on_nodes, spool_of

ODDITIES = ["nothing", "attribute", "failed-exec", "no-descriptors"]


def written(job):
    files = job.files()
    return {name: files[name]["bytes_written"] for name in files if name.startswith("own.")}


def run_on_nodes(job, oddity, nodes, log_folders=None):
    """Ranks on the given nodes, each of which has its own spool; None is a rank without iolens."""
    mpi = need_mpi("openmpi")
    commands = [[job.build("odd_mpi", mpi), oddity]] * len(nodes)
    settings = {rank: {"IOLENS_LOG_DIR": folder} for rank, folder in enumerate(log_folders or [])}
    return job.run(on_nodes(job, mpi, nodes, commands, settings), preload=False, may_warn=True)


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_job_on_one_node_ends_with_one_exact_log(job, mpi, oddity):
    job.run([*mpi.launcher(3), job.build("odd_mpi", mpi), oddity])
    assert written(job) == {f"own.{rank}": 10 for rank in range(3)}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_job_on_three_nodes_ends_with_one_exact_log(job, oddity):
    run_on_nodes(job, oddity, [0, 1, 2, 2])
    assert written(job) == {f"own.{rank}": 10 for rank in range(4)}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_nodes_that_are_all_profiled_reduce_and_write_the_log_once(job):
    result = run_on_nodes(job, "nothing", [0, 1, 2, 2])
    assert result.warnings == [f"iolens: wrote {job.log()}"]


def test_a_rank_without_memory_for_a_message_hangs_nobody_and_the_data_goes_as_parts(job):
    result = run_on_nodes(job, "no-memory", [0, 1])
    # A reduction would have said it once.
    assert len(result.warnings) == 2
    summary = job.summary()
    posix = summary["layers"]["posix"]
    assert (posix["files"], posix["bytes_written"], summary["job"]["complete"]) == (36002, 20, True)
    job.assert_tidy()


def test_the_reduction_waits_through_five_minutes_of_naps_for_a_late_rank(job):
    # Rank 0 polls 300,000 times, and must not queue for a core at each.
    job.env["OMPI_MCA_mpi_yield_when_idle"] = "0"
    job.env["IOLENS_EXCLUDE"] = str(job.data / "five-minutes")
    result = run_on_nodes(job, "late", [0, 1])
    assert result.warnings == [f"iolens: wrote {job.log()}"]
    assert written(job) == {"own.0": 10, "own.1": 10}
    assert job.summary()["job"]["complete"]


@pytest.mark.parametrize("nodes", [[None, 1, 2, 2], [0, 0, None, 2]], ids=str)
def test_nodes_beside_a_rank_without_the_library_send_parts(job, nodes):
    run_on_nodes(job, "nothing", nodes)
    assert written(job) == {f"own.{rank}": 10 for rank in range(4) if nodes[rank] is not None}
    assert job.summary()["missing_ranks"] == [nodes.index(None)]
    job.assert_tidy()


def test_nodes_that_share_no_log_folder_each_write_their_own_log(job):
    result = run_on_nodes(job, "nothing", [0, 1], log_folders=[job.logs, job.root / "elsewhere"])
    assert f"the log folder {job.logs} is local to this node" in result.stderr
    assert written(job) == {"own.0": 10}
    [other] = (job.root / "elsewhere").glob("*.iolens")
    assert job.summary(other)["missing_ranks"] == [0]


def test_what_a_library_writes_inside_finalize_is_in_the_reduction(job, mpi):
    argv = [*mpi.launcher(2), job.build("odd_mpi", mpi), "write-in-finalize"]
    result = job.run(argv, env={"IOLENS_VERBOSE": "1"}, may_warn=True)
    assert written(job) == {"own.0": 20, "own.1": 20}
    assert len(result.warnings) == 1


def test_counting_goes_on_after_an_error_handler_jumps_out_of_a_call(job, mpi):
    job.run([*mpi.launcher(1), job.build("odd_mpi", mpi), "longjmp"])
    assert job.files("mpiio")["own.0"]["independent_writes"] == 100


def recover_nodes(job, nodes):
    """Runs `iolens recover` on these nodes at once, and tells whether no job was alive there."""
    with contextlib.ExitStack() as stack:
        argv, running = [tools.command(), "recover"], []
        for node in nodes:
            env = {"IOLENS_SPOOL_DIR": str(spool_of(job, node))}
            running.append(stack.enter_context(job.start(argv, preload=False, env=env)))
        results = [process.wait() for process in running]
    assert {result.status for result in results} == {0}, str(results)
    return not any("left alone" in result.stderr for result in results)


@pytest.mark.parametrize("death", ["abort 3", f"raise {SIGSEGV:d}"], ids=["MPI_Abort", "crash"])
@pytest.mark.parametrize("name", ["openmpi", "mpich", "openmpi5", "mpich5"])
def test_a_job_that_dies_has_one_exact_log_however_its_nodes_recover(job, name, death):
    mpi = need_mpi(name)
    script = ["open own.%r; write 1%r", "mpi_open all; mpi_write_at 100 %r*100", "barrier"]
    command = [job.build("calls", mpi), *script, f"1: {death}", "sleep 600000"]
    argv = on_nodes(job, mpi, [0, 1, 2, 2], [command] * 4)
    assert job.run(argv, preload=False, may_warn=True, status=None).status != 0
    job.logs.mkdir(exist_ok=True)
    (job.root / "kept").mkdir()
    # `cp` keeps the segments sparse.
    job.run(["cp", "-a", job.spool, job.logs, job.root / "kept"], preload=False)

    for order in ([[0, 1, 2]], [[2], [0], [1]], [[1], [0], [2]]):
        for nodes in order:
            # The launcher may return before the ranks that it has killed are gone.
            while not recover_nodes(job, nodes):
                time.sleep(0.1)
        assert written(job) == {f"own.{rank}": 10 + rank for rank in range(4)}
        summary = job.summary()
        assert summary["layers"]["mpiio"]["bytes_written"] == 400
        assert (summary["job"]["ranks"], summary["job"]["complete"]) == (4, False)
        assert summary["missing_ranks"] == []
        job.assert_tidy()
        for folder in (job.spool, job.logs):
            shutil.rmtree(folder)
            job.run(["cp", "-a", job.root / "kept" / folder.name, job.root], preload=False)
