"""Jobs on three nodes of a real Slurm: `iolens srun`, a plain `srun`, and kills."""

import contextlib
import shutil
import signal
import sys
import time

import pytest

from support import tools
from support.mpi import need_mpi
from support.process import wait_until
from support.site import as_user, open_site
from support.slurm import NODES, PLUGINS, User
from support.steps import SIX, await_ranks, check, line, plain_srun, running_job, srun, written
from support.tools import command, library


def recover_at_once(user):
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(user.start([command(), "recover"], node)) for node in NODES]
        assert [process.wait().status for process in running] == [0, 0, 0]


def test_an_mpi_job_leaves_one_log_and_its_summary(user, job, mpi):
    result = user.run(srun(*SIX, f"--mpi={PLUGINS[mpi.name]}", job.build("step", mpi), "end"))
    assert result.warnings == [f"iolens: the log is {job.log()}"]
    assert "POSIX" in result.stderr
    facts = check(user, 15, complete=True)["job"]
    assert (facts["mpi"], facts["step"], facts["hosts"]) == (True, 0, list(NODES))
    assert list((job.root / "tmp").glob("iolens.*")) == []


def test_a_plain_srun_in_a_batch_script_leaves_one_log(user, job, mpi):
    step = plain_srun(f"--mpi={PLUGINS[mpi.name]}", job.build("step", mpi), "end")
    job_id = user.sbatch(line(step), *SIX)
    user.cluster.wait_for_job(job_id)
    assert check(user, 15, complete=True)["job"]["id"] == job_id


def test_python_ranks_without_mpi_share_a_log(user):
    script = "import os; open('own.' + os.environ['SLURM_PROCID'], 'w').write(15 * 'x')"
    user.run(srun(*SIX, sys.executable, "-BISc", script))
    assert not check(user, 15, complete=True)["job"]["mpi"]


@pytest.mark.parametrize("form", ["components", "components of a step", "multi-prog"])
def test_ranks_that_run_different_commands_share_a_log(user, job, form):
    program = job.build("step")
    (job.data / "programs").write_text(f"0 {program} wait\n1-5 env {program} wait\n")
    several = ["-N1", "-n2", program, "wait", ":", "-N2", "-n4", "env", program, "wait"]
    argv = srun(*SIX, "--multi-prog", "programs") if form == "multi-prog" else srun(*several)
    with user.start(["salloc", *SIX, *argv] if "step" in form else argv) as running:
        await_ranks(user)
        # Only a helper on each node can make a log of ranks that are killed.
        user.cluster.ask("scancel", min(running_job(user).split(), key=int))
        running.wait()
    wait_until(lambda: not running_job(user))
    check(user, 10, complete=False)


OWN = "libm.so.6"


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ([], {"LD_PRELOAD": OWN}),
        (["--export", f"ALL,B=2,LD_PRELOAD={OWN}"], {}),
        (["--expo=all,A=loses,LD_PRELOAD=libdl.so.2"], {"LD_PRELOAD": OWN}),
        (["--export=ALL", "--export=NONE"], {"LD_PRELOAD": OWN}),
        (["--export=A,B='x,y',LD_PRELOAD"], {"LD_PRELOAD": OWN}),
        ([], {"SLURM_EXPORT_ENV": "B=3,NONE,A"}),
    ],
    ids=str,
)
def test_the_tasks_get_what_srun_would_give_them_and_the_library(user, job, options, env):
    job.logs = job.root / "logs, with 'quotes'"
    env = {"A": "1", "IOLENS_LOG_DIR": str(job.logs), "IOLENS_SKIP": "a,b", **env}
    argv = ["-n", "1", *options, "/usr/bin/env", "-0", "C=--export=NONE", "D=it's $HOME"]

    def seen(words):
        pairs = (one.split("=", 1) for one in user.run(words, env=env).stdout.split("\0")[:-1])
        noise = ("SLURM", "SRUN", "IOLENS_JOB", "IOLENS_RUN", "PWD", "OLDPWD", "SHLVL", "_")
        return {name: value for name, value in pairs if not name.startswith(noise)}

    expected = seen(["srun", *argv])
    expected["LD_PRELOAD"] = ":".join(filter(None, [str(library()), expected.get("LD_PRELOAD")]))
    expected |= {"IOLENS_LOG_DIR": str(job.logs), "IOLENS_SKIP": "a,b"}
    expected["IOLENS_SYSTEM_ROOT"] = job.env["IOLENS_SYSTEM_ROOT"]
    assert seen(srun(*argv)) == expected
    assert seen(["bash", "-c", user.run(srun("--dry-run", *argv), env=env).stdout]) == expected


def test_the_status_the_streams_and_the_prologs_are_as_under_srun(user, job):
    logs = job.root / "named in the list"
    argv = [f"--export=ALL,IOLENS_LOG_DIR={logs}", "sh", "-c", "tee a; exit 42"]
    del job.env["IOLENS_LOG_DIR"]
    result = user.run(srun(*argv), status=42, stdin=b"in\n", env={"TELL_PROLOG": "1"})
    assert result.stdout == "site sh -c tee a; exit 42\nin\n"
    assert result.warnings == [f"iolens: the log is {next(logs.glob('*.iolens'))}"]
    assert user.run(srun("--prolog", "/bin/echo", "true", "own")).stdout == "true own\n"
    refused = user.run(srun("--no-such-option", "true"), status=None)
    assert refused.status == user.run(["srun", "--no-such-option", "true"], status=None).status
    assert refused.warnings == []


def test_signals_reach_the_tasks(user):
    script = "trap 'echo caught; exit 3' USR1; echo ready; while :; do sleep 0.05; done"
    with user.start(srun("sh", "-c", script)) as running:
        assert running.read_line() == "ready"
        running.signal(signal.SIGUSR1)
        result = running.wait()
    assert (result.status, result.stdout) == (3, "caught\n")


def test_steps_at_once_and_a_batch_scripts_commands_each_have_their_log(user, job):
    (job.data / "source").write_bytes(bytes(100))
    steps = {"a": srun("-N3", "-n3"), "b": srun("-N2", "-n4"), "c": ["srun", "-N3", "-n5"]}
    script = [f"export LD_PRELOAD={library()}", "exec bash -e <<'END'"]
    for name, step in steps.items():
        (job.data / name).mkdir()
        script += [line([*step, "--overlap", "-D", name, job.build("step"), "wait"]) + " &"]
    script += ["for i in {1..200}; do cp source copy.$i; done", "wait", "END"]
    job_id = user.sbatch("\n".join(script), "-N3", "-n12")
    wait_until(lambda: len(list(job.data.glob("*/ready.*"))) == 12)
    for name in steps:
        (job.data / name / "go").touch()
    user.cluster.wait_for_job(job_id)
    logs = {job.summary(log)["job"]["ranks"]: log for log in job.all_logs()}
    assert (len(job.all_logs()), sorted(logs)) == (4, [1, 3, 4, 5])
    for name, ranks in {"a": 3, "b": 4, "c": 5}.items():
        assert written(job, logs[ranks]) == [15] * ranks
        assert f"{name}/own.0" in job.files(log=logs[ranks])
    copies = [one for name, one in job.files(log=logs[1]).items() if name.startswith("copy.")]
    assert [one["bytes_written"] + one["bytes_cloned"] for one in copies] == [100] * 200
    assert user.cluster.spool_files() == []


def test_a_requeued_job_overwrites_nothing(user, job):
    job_id = user.sbatch(line(srun(job.build("step"), "wait")), *SIX, "--requeue")
    await_ranks(user)
    user.cluster.ask("scontrol", "requeue", job_id)
    wait_until(lambda: user.cluster.ask("squeue", "-h", "-o%t").strip() == "PD")
    check(user, 10, complete=False)
    first = job.log()
    (job.data / "go").touch()
    # Slurm's times are whole seconds, and it can drop a start in the second of the requeue.
    time.sleep(1.1)
    user.cluster.ask("scontrol", "update", f"JobId={job_id}", "StartTime=now")
    user.cluster.wait_for_job(job_id)
    (second,) = set(job.all_logs()) - {first}
    assert (written(job, first), written(job, second)) == ([10] * 6, [15] * 6)


@pytest.mark.parametrize("how", ["abort", "crash"])
def test_a_failed_mpi_job_leaves_one_exact_log_though_its_spools_vanish(user, job, mpi, how):
    user.cluster.set_epilog("/bin/rm -rf /dev/shm/iolens-*")
    argv = srun(*SIX, "-K", f"--mpi={PLUGINS[mpi.name]}", job.build("step", mpi), how)
    result = user.run(argv, status=None)
    assert result.status != 0
    assert result.warnings == [f"iolens: the log is {job.log()}"]
    check(user, 10, complete=False)


@pytest.mark.parametrize("end", ["job", "step", "every step", "time limit"])
def test_a_batch_job_that_is_ended_leaves_one_exact_log_though_its_spools_vanish(user, job, end):
    user.cluster.set_epilog("/bin/rm -rf /dev/shm/iolens-*")
    job_id = user.sbatch(line(srun(job.build("step"), "wait")), *SIX)
    await_ranks(user)
    orders = {
        "job": ["scancel", job_id],
        "step": ["scancel", f"{job_id}.0"],
        "every step": ["scancel", f"{job_id}.1", f"{job_id}.0"],
        "time limit": ["scontrol", "update", f"JobId={job_id}", "EndTime=now+1"],
    }
    user.cluster.ask(*orders[end])
    user.cluster.wait_for_job(job_id)
    assert len(check(user, 10, complete=False)["killed"]) == 6
    assert end != "time limit" or "DUE TO TIME LIMIT" in (job.root / "output").read_text()


@pytest.mark.parametrize(("name", "order"), [("openmpi", []), ("mpich", [2, 0, 1])], ids=str)
def test_recover_on_each_node_makes_one_log_of_a_plain_srun(user, job, name, order):
    mpi = need_mpi(name)
    argv = plain_srun(*SIX, "-K", f"--mpi={PLUGINS[mpi.name]}", job.build("step", mpi), "abort")
    user.run(argv, status=None)
    wait_until(lambda: not running_job(user))
    for node in order:
        assert user.run([command(), "recover"], NODES[node]).stdout == f"{job.log()}\n"
    recover_at_once(user)
    check(user, 10, complete=False)


def test_the_epilog_example_delivers_another_users_cancelled_job(cluster, build):
    with open_site(build) as site:
        user = User(cluster, site.job)
        site.file.write_text(f"IOLENS_LOG_DIR={site.job.logs}\n")
        example = (tools.ROOT / "contrib/slurm-epilog.sh").read_text()
        cluster.set_epilog(example.replace("/usr/local/bin/iolens", str(site.command)))
        program = shutil.copy(build("step"), site.job.root)
        argv = ["srun", f"--export=ALL,LD_PRELOAD={site.library}", *SIX, program, "wait"]
        with user.start([*as_user(65534), *argv]) as running:
            await_ranks(user)
            job_id = running_job(user)
            cluster.ask("scancel", job_id)
            running.wait()
        cluster.wait_for_job(job_id)
        check(user, 10, complete=False)
        assert site.job.log().stat().st_uid == 65534
        assert "drain" not in cluster.ask("sinfo")
        cluster.clear()


def test_run_with_mpirun_in_a_batch_job_has_helpers_on_all_nodes(user, job, mpi):
    user.cluster.set_epilog("/bin/rm -rf /dev/shm/iolens-*")
    argv = [command(), "run", "--", *mpi.launcher(6), job.build("step", mpi), "abort"]
    user.cluster.wait_for_job(user.sbatch(line(argv), "-N3", "--ntasks-per-node=2"))
    assert check(user, 10, complete=False)["job"]["hosts"] == list(NODES)
