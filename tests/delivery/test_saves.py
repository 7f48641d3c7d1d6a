"""The helpers on several nodes: their saves, snapshots, and hosts that mpirun reaches by ssh."""

import signal
import time

import pytest

from support.kernel import SAMPLED
from support.mpi import need_mpi
from support.process import remove_tree, wait_until
from support.slurm import NODES
from support.steps import SIX, await_ranks, check, plain_srun, running_job, srun, written
from support.tools import command, library


def test_what_a_node_saved_stands_in_for_it_if_it_is_lost(user, job):
    with user.start(srun(*SIX, job.build("step"), "stubborn")) as running:
        await_ranks(user)
        # Warnings, such as `--signal` asks for. The helpers save, and stay.
        for name in ("USR1", "TERM"):
            user.cluster.ask("scancel", f"--signal={name}", running_job(user))
        wait_until(lambda: len(list(job.logs.glob(".*/*.last"))) == 3)
        remove_tree(user.cluster.shm("node3") / "iolens-0")
        user.cluster.ask("scancel", f"{running_job(user)}.0")
        assert "node3" in running.wait().stderr.partition("Notes")[2]
    summary = job.summary()
    assert written(job) == [10] * 6
    assert (summary["pending_hosts"], len(summary["killed"])) == (["node3"], 4)
    job.assert_tidy()


def test_a_helper_by_itself_saves_now_and_then_and_at_sigterm(user, job):
    with user.start([job.build("step"), "wait"], env={"LD_PRELOAD": str(library())}) as program:
        await_ranks(user, 1)
        with user.start([command(), "sample", "--save-every=1"]) as helper:
            save = wait_until(lambda: next(job.logs.glob(".*/*.save"), None))
            first = save.stat().st_mtime_ns
            wait_until(lambda: save.stat().st_mtime_ns > first)
            # A job that goes on does not pass for the newest finished one.
            assert "no logs" in job.iolens("summary", status=1).stderr
            helper.signal(signal.SIGTERM)
            assert helper.wait().status == 0
        assert "still running on login" in job.iolens("summary").stdout
        user.run([command(), "recover"])
        assert written(job) == [10]
        (job.data / "go").touch()
        program.wait()
    check(user, 15, complete=True, ranks=1)


def check_snapshot(job, hosts, bytes_by_rank):
    summary = job.summary()
    assert written(job) == bytes_by_rank
    assert (summary["pending_hosts"], summary["killed"]) == (hosts, [])
    assert not summary["job"]["complete"]


def test_snapshots_of_a_slurm_job_are_not_counted_twice(user, job):
    with user.start(plain_srun(*SIX, job.build("step"), "wait")) as running:
        await_ranks(user)
        assert user.run([command(), "snapshot"]).stdout == f"{job.log()}\n"
        user.run([command(), "snapshot", f"{running_job(user)}.0", "-o", "copy"], "node2")
        check_snapshot(job, list(NODES), [10] * 6)
        assert "999" in user.run([command(), "snapshot", "999"], status=1).stderr
        (job.data / "go").touch()
        assert running.wait().status == 0
    check(user, 15, complete=True)
    assert written(job, job.data / "copy") == [10] * 6


def test_a_snapshot_has_the_ranks_that_wait_in_finalize_and_the_reduction_replaces_it(user, job):
    mpi = need_mpi("openmpi")
    with user.start(srun(*SIX, "--mpi=pmix", job.build("step", mpi), "late")) as running:
        await_ranks(user)
        waiting = [10] + [15] * 5
        snapshot = [command(), "snapshot", running_job(user)]
        wait_until(lambda: user.run(snapshot) and written(job) == waiting)
        check_snapshot(job, list(NODES), waiting)
        (job.data / "go").touch()
        assert running.wait().status == 0
    check(user, 15, complete=True)


def over_ssh(user, name, how):
    """Two ranks on this host, and two on each of two others."""
    mpi, hosts = need_mpi(name), ["login", *user.use_pretend_ssh()]
    user.job.env["PBS_JOBID"] = "17.pbs"
    slots = ",".join(f"{host}:2" for host in hosts)
    options = ["--host", slots, "--map-by", "node"] if "openmpi" in name else ["-hosts", slots]
    return [command(), "run", "--", *mpi.launcher(6), *options, user.job.build("step", mpi), how]


@pytest.mark.parametrize("name", ["openmpi", "openmpi5", "mpich"])
def test_run_brings_the_library_and_the_helper_to_remote_hosts(user, job, name):
    result = user.run(over_ssh(user, name, "abort"), status=None)
    assert f"iolens: the log is {job.log()}" in result.warnings
    wait_until(user.cluster.spools_are_empty)
    facts = check(user, 10, complete=False)["job"]
    assert (facts["hosts"], facts["id"]) == (["far1", "far2", "login"], "17.pbs")


@pytest.mark.parametrize("name", ["openmpi", "mpich"])
def test_a_snapshot_reaches_remote_hosts_through_their_helpers(user, job, name):
    with user.start(over_ssh(user, name, "wait")) as running:
        await_ranks(user)
        assert user.run([command(), "snapshot"]).warnings == []
        check_snapshot(job, ["far1", "far2", "login"], [10] * 6)
        # Long enough for each node's samples to be kept.
        time.sleep(SAMPLED)
        (job.data / "go").touch()
        assert running.wait().status == 0
    # The remote helpers add their samples once their daemons have ended.
    wait_until(lambda: job.summary().get("node", {}).get("hosts") == 3)
    wait_until(user.cluster.spools_are_empty)
    check(user, 15, complete=True)
