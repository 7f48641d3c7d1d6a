"""Which processes make one job, where they never start MPI: ranks, restarts, and jobs side by side.

A scheduler is only its variables here, and `torchrun` a stand-in (see workloads/torchrun.py).
"""

import contextlib
import shutil
import socket
import sys

import pytest

from support.mpi import need_mpi
from support.nodes import spool_of
from support.tools import library, need
from support.workloads import SOURCES

# Its shell says which rank it is, whichever launcher has started it.
WRITE_OWN = 'echo data >"$0.$SLURM_PROCID$PMI_RANK$PMI_ID$OMPI_COMM_WORLD_RANK"'


def writers(job, log=None):
    """The rank that wrote each file, and its bytes."""
    return {
        one["name"].removeprefix(f"{job.data}/"): (one["rank"], one["counters"]["bytes_written"])
        for one in job.summary(log)["files"]
        if one["kind"] == "file" and one["counters"].get("bytes_written")
    }


def own_files(stem, ranks, size=5):
    return {f"{stem}.{rank}": (rank, size) for rank in ranks}


def assert_logs(job, *expected):
    """There is one log for each of these sets of files, and nothing is left in the spool."""
    found = [writers(job, log) for log in job.all_logs()]
    assert sorted(found, key=sorted) == sorted(expected, key=sorted)
    assert job.spool_files() == []


def run_together(job, commands, preload=True):
    """Runs commands, each with its variables, at the same time."""
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(job.start(argv, env=env, preload=preload)) for argv, env in commands
        ]
        for result in [process.wait() for process in running]:
            assert (result.status, result.warnings) == (0, []), str(result)


def node(job, number):
    return {"IOLENS_SPOOL_DIR": str(spool_of(job, number))}


def task(job, rank, ranks, per_node=1, *, job_id=7, step=0, **more):
    """What `srun --mpi=pmix` tells a task."""
    variables = {
        "SLURM_JOB_ID": job_id,
        "SLURM_STEP_ID": step,
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": ranks,
        "SLURM_STEP_TASKS_PER_NODE": f"{per_node}(x{ranks // per_node})",
        "PMIX_NAMESPACE": f"slurm.pmix.{job_id}.{step}",
        "PMIX_RANK": rank,
        **node(job, rank // per_node),
        **more,
    }
    return {name: str(value) for name, value in variables.items()}


@pytest.fixture
def torchrun(job):
    """`torchrun(stem, attempts, *options)` is an agent whose workers write `stem.ATTEMPT.RANK`."""
    script = shutil.copy(SOURCES / "torchrun.py", job.root / "torchrun")

    def agent(stem, attempts, *options):
        worker = [job.build("calls"), f"open {stem}.ATTEMPT.RANK; write 5; close"]
        return [sys.executable, "-ISB", script, *options, f"--attempts={attempts}", *worker]

    return agent


def test_steps_jobs_and_requeues_that_run_at_once_on_the_same_nodes_never_mix(job):
    kinds = {
        "first": {},
        "step": {"step": 1},
        "job": {"job_id": 8},
        "requeued": {"SLURM_RESTART_COUNT": 1},
        "cluster": {"SLURM_CLUSTER_NAME": "other"},
    }
    tasks = [
        (["sh", "-c", WRITE_OWN, stem], task(job, rank, 4, 2, **kind))
        for rank in range(4)
        for stem, kind in kinds.items()
    ]
    run_together(job, tasks)
    assert_logs(job, *(own_files(stem, range(4)) for stem in kinds))
    assert all(job.summary(log)["job"]["complete"] for log in job.all_logs())


def test_launches_that_run_at_once_with_one_spool_never_mix(job, every_mpi):
    program = job.build("calls", every_mpi)
    ranks = ["env", f"LD_PRELOAD={library()}", program]
    launches = []
    for stem in "ab":
        # Open MPI 4's launchers race for one session folder.
        (job.root / stem).mkdir()
        argv = [*every_mpi.launcher(2), *ranks, f"open {stem}.%r; write 5"]
        launches.append((argv, {"TMPDIR": str(job.root / stem), "SLURM_JOB_ID": "7"}))
    run_together(job, launches, preload=False)
    assert_logs(job, own_files("a", range(2)), own_files("b", range(2)))


def test_a_requeued_job_leaves_the_log_and_the_remains_of_its_first_run_alone(job):
    job.calls("open first.0; write 5; close", env={"SLURM_JOB_ID": "7"})
    job.calls("open killed.0; write 5; raise 9", env={"SLURM_JOB_ID": "7"}, status=-9)
    first, before = job.log(), job.log().read_bytes()
    job.calls(
        "open second.0; write 5; close", env={"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}
    )
    assert first.read_bytes() == before
    job.iolens("recover")
    assert_logs(job, own_files("first", [0]) | own_files("killed", [0]), own_files("second", [0]))


def test_the_elements_of_an_lsf_array_are_jobs_of_their_own(job):
    for index in "12":
        env = {"LSB_JOBID": "7", "LSB_JOBINDEX": index}
        job.calls(f"open element{index}.0; write 5", env=env)
    assert_logs(job, own_files("element1", [0]), own_files("element2", [0]))
    assert {job.summary(log)["job"]["id"] for log in job.all_logs()} == {"7[1]", "7[2]"}


@pytest.mark.parametrize("shell_too", [True, False], ids=["preloaded-shell", "export"])
def test_a_batch_scripts_200_copies_leave_one_log(job, shell_too):
    (job.data / "source").write_bytes(bytes(100))
    script = (
        "export LD_PRELOAD=$0; for i in $(seq 100); do cp source a$i & cp source b$i; wait; done"
    )
    batch = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
    job.run(["bash", "-c", script, library()], preload=shell_too, env=batch)
    assert writers(job) == {f"{stem}{i + 1}": (0, 100) for stem in "ab" for i in range(100)}
    assert job.summary()["job"]["complete"]
    # The last commands' parts wait beside the log.
    job.iolens("recover")
    job.assert_tidy()


@pytest.mark.parametrize("launcher_too", [True, False], ids=["preloaded-launcher", "env"])
@pytest.mark.parametrize("way", ["hosts", "pmi-port", "gforker"])
def test_each_of_mpichs_ways_to_launch_gives_one_log(job, way, launcher_too):
    mpi = need_mpi("mpich5")
    launcher = {
        "hosts": [mpi.tool("mpirun"), "-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2"],
        "pmi-port": [mpi.tool("mpirun"), "-pmi-port"],
        "gforker": [mpi.tool("mpiexec.gforker")],
    }[way]
    # The outer shell stands between the proxy and the first process that is profiled.
    wrapper = ["sh", "-c", 'LD_PRELOAD=$0 "$@"; exit', library()]
    job.run([*launcher, "-n", 4, *wrapper, "sh", "-c", WRITE_OWN, "own"], preload=launcher_too)
    assert writers(job) == own_files("own", range(4))
    assert job.summary()["job"]["ranks"] == 4
    job.assert_tidy()


def test_hydra_launches_on_the_same_port_are_told_apart_though_one_follows_the_other_at_once(job):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        *need_mpi("mpich").launcher(2),
        "-launcher",
        "fork",
        "-hosts",
        "127.0.0.1,127.0.0.2",
    ]
    for stem in "abc":
        ranks = ["env", f"LD_PRELOAD={library()}", "sh", "-c", WRITE_OWN, stem]
        job.run(
            [*launcher, *ranks], preload=False, env={"MPIR_CVAR_PORT_RANGE": f"{port}:{port + 20}"}
        )
    assert_logs(job, *(own_files(stem, range(2)) for stem in "abc"))


def test_one_rank_of_a_node_asks_the_log_folder_for_the_launch_id(job):
    need("strace")
    trace = job.root / "trace"
    hosts = ["-launcher", "fork", "-hosts", "127.0.0.1:3,127.0.0.2:3"]
    # No rank ends before all have come, so the job stays in the spool, which all share.
    script = f"{WRITE_OWN}; until set -- own.*; [ $# = 6 ]; do sleep 0.1; done"
    ranks = ["env", f"LD_PRELOAD={library()}", "sh", "-c", script, "own"]
    launcher = [*need_mpi("mpich").launcher(6), *hosts]
    job.run(["strace", "-fo", trace, "-esymlinkat", *launcher, *ranks], preload=False)
    assert_logs(job, own_files("own", range(6)))
    assert trace.read_text().count('"position.') == 2


def test_ranks_that_lack_the_schedulers_variables_are_in_their_launchs_log(job, every_mpi):
    rank = ["sh", "-c", WRITE_OWN, "own"]
    line = [*every_mpi.launcher(1), *rank, ":", "-n", 1, "env", "-u", "PBS_JOBID", *rank]
    job.run(line, env={"PBS_JOBID": "7.pbs"})
    assert writers(job) == own_files("own", range(2))
    assert job.summary()["job"]["id"] == "7.pbs"


@pytest.mark.parametrize("start", ["by-hand", "srun", "srun-wrapper"])
def test_torchrun_on_two_nodes_gives_one_log_across_a_restart_that_swaps_them(job, torchrun, start):
    wrapper = ["sh", "-c", 'exec sh -c \'"$@"; exit\' sh "$@"', "sh"] * (start == "srun-wrapper")
    agents = [
        (
            [*wrapper, *torchrun("w", attempts, "--nnodes=2", "--rdzv-id=456")],
            node(job, number) if start == "by-hand" else task(job, number, 2),
        )
        for number, attempts in enumerate(["0,1/4 2,3/4", "2,3/4 0,1/4"])
    ]
    run_together(job, agents)
    assert writers(job) == own_files("w.0", range(4)) | own_files("w.1", range(4))
    summary = job.summary()
    assert (summary["job"]["ranks"], summary["missing_ranks"], len(summary["killed"])) == (4, [], 4)
    job.assert_tidy()


def test_an_elastic_torchrun_keeps_its_log_when_a_second_node_joins_later(job, torchrun):
    options = ["--nnodes", "1:2", "--rdzv-id=456"]
    job.run(torchrun("w", "0,1/2 2,3/4", *options), env=node(job, 0))
    job.run(torchrun("late", "0,1/4", *options), env=node(job, 1))
    assert_logs(
        job, own_files("w.0", [0, 1]) | own_files("w.1", [2, 3]) | own_files("late.0", [0, 1])
    )


@pytest.mark.parametrize("options", [[], ["--rdzv-id=456"]], ids=["no-id", "same-id"])
def test_torchruns_with_the_same_id_never_mix(job, torchrun, options):
    def on_two_nodes(stem, port):
        line = ["--nnodes=2", *options, f"--master-port={port}"]
        return [
            (torchrun(stem, ranks, *line), node(job, n))
            for n, ranks in enumerate(["0,1/4", "2,3/4"])
        ]

    # In an interactive step, one after the other.
    for stem in "ab":
        job.run(torchrun(stem, "0,1/2", "--nnodes=1", *options), env=task(job, 0, 1))
    run_together(job, on_two_nodes("c", 29500) + on_two_nodes("d", 29501))
    run_together(job, on_two_nodes("e", 29500))
    sizes = {"a": 2, "b": 2, "c": 4, "d": 4, "e": 4}
    assert_logs(job, *(own_files(f"{stem}.0", range(size)) for stem, size in sizes.items()))
