"""MPI jobs that could trip the roll call or the reduction, on one node and on imitated ones."""

import pytest

from support import tools
from support.mpi import need_mpi

ODDITIES = ["nothing", "attribute", "failed-exec", "no-descriptors"]


def written(job):
    files = job.files()
    return {name: files[name]["bytes_written"] for name in files if name.startswith("own.")}


def run_on_nodes(job, oddity, nodes, log_folders=None):
    """Ranks on the given nodes, each of which has its own spool; None is a rank without iolens."""
    mpi = need_mpi("openmpi")
    argv = [mpi.tool("mpirun")]
    for rank, node in enumerate(nodes):
        settings = [
            f"LD_PRELOAD={tools.library()}",
            f"IOLENS_SPOOL_DIR={job.spool}/node{node}",
            f"OMPI_COMM_WORLD_LOCAL_SIZE={nodes.count(node)}",
            "IOLENS_VERBOSE=1",
            *([f"IOLENS_LOG_DIR={log_folders[rank]}"] if log_folders else []),
        ]
        wrapper = [] if node is None else ["env", *settings]
        argv += ["-n", 1, *wrapper, job.build("odd_mpi", mpi), oddity, ":"]
    return job.run(argv[:-1], preload=False, may_warn=True)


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


@pytest.mark.parametrize("oddity", ["nothing", "late"])
def test_nodes_that_are_all_profiled_reduce_and_write_the_log_once(job, oddity):
    result = run_on_nodes(job, oddity, [0, 1, 2, 2])
    assert result.warnings == [f"iolens: wrote {job.log()}"]


@pytest.mark.parametrize("nodes", [[None, 1, 2, 2], [0, 0, None, 2]], ids=str)
def test_nodes_beside_a_rank_without_the_library_send_parts(job, nodes):
    run_on_nodes(job, "nothing", nodes)
    assert written(job) == {f"own.{rank}": 10 for rank in range(4) if nodes[rank] is not None}
    assert job.summary()["missing_ranks"] == [nodes.index(None)]
    job.assert_tidy()


def test_nodes_that_share_no_log_folder_each_write_their_own_log(job):
    run_on_nodes(job, "nothing", [0, 1], log_folders=[job.logs, job.root / "elsewhere"])
    assert written(job) == {"own.0": 10}
    [other] = (job.root / "elsewhere").iterdir()
    assert job.summary(other)["missing_ranks"] == [0]


def test_what_a_library_writes_inside_finalize_is_in_the_reduction(job, mpi):
    argv = [*mpi.launcher(2), job.build("odd_mpi", mpi), "write-in-finalize"]
    result = job.run(argv, env={"IOLENS_VERBOSE": "1"}, may_warn=True)
    assert written(job) == {"own.0": 20, "own.1": 20}
    assert len(result.warnings) == 1


def test_counting_goes_on_after_an_error_handler_jumps_out_of_a_call(job, mpi):
    job.run([*mpi.launcher(1), job.build("odd_mpi", mpi), "longjmp"])
    assert job.files("mpiio")["own.0"]["independent_writes"] == 100
