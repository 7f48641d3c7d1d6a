"""Jobs on three nodes of a real Slurm: `iolens srun`, remote `mpirun`, `snapshot`, and kills."""

import contextlib
import shlex
import shutil
import signal
import sys
import time

import pytest

from support import tools
from support.container import make_image, real
from support.kernel import SAMPLED
from support.mpi import need_mpi
from support.process import wait_until
from support.site import as_user, open_site
from support.slurm import NODES, PLUGINS, Cluster, User, with_pyxis
from support.tools import command, library

SIX = ["-N3", "-n6", "--ntasks-per-node=2"]


@pytest.fixture(scope="module")
def cluster(build):
    # Not below pytest's folders, which only root can enter.
    with open_site(build) as site:
        (site.job.root / "slurm").mkdir()
        prolog = site.job.root / "prolog"
        prolog.write_text('#!/bin/sh\n[ -z "$TELL_PROLOG" ] || echo "site $*"\n')
        prolog.chmod(0o755)
        with Cluster(site.job.root / "slurm", configuration=f"SrunProlog={prolog}\n") as cluster:
            yield cluster


@pytest.fixture
def user(cluster, job):
    yield User(cluster, job)
    cluster.clear()


def srun(*arguments):
    return [command(), "srun", *arguments]


def plain_srun(*arguments):
    return ["srun", f"--export=ALL,LD_PRELOAD={library()}", *arguments]


def line(words):
    return shlex.join(map(str, words))


def written(job, log=None):
    """The bytes in each rank's own file, of which no other rank may have a record."""
    records = [one for one in job.summary(log)["files"] if "/own." in one["name"]]
    assert all(one["name"].endswith(f"/own.{one['rank']}") for one in records)
    return [one["counters"]["bytes_written"] for one in sorted(records, key=lambda r: r["rank"])]


def check(user, each, *, complete, ranks=6):
    """There is one log with `each` bytes from every rank, and nothing is left anywhere."""
    summary = user.job.summary()
    assert written(user.job) == [each] * ranks
    assert summary["layers"]["posix"]["bytes_written"] == each * ranks
    assert (summary["missing_ranks"], summary["pending_hosts"]) == ([], [])
    assert (summary["job"]["ranks"], summary["job"]["complete"]) == (ranks, complete)
    files = [path for path in user.job.logs.rglob("*") if path.is_file()]
    assert [path for path in files if "ld.so.preload" not in path.name] == [user.job.log()]
    assert user.cluster.spool_files() == []
    return summary


def await_ranks(user, ranks=6):
    wait_until(lambda: len(list(user.job.data.glob("ready.*"))) == ranks)


def running_job(user):
    return user.cluster.ask("squeue", "-h", "-o%A").strip()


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


def test_what_a_node_saved_stands_in_for_it_if_it_is_lost(user, job):
    with user.start(srun(*SIX, job.build("step"), "stubborn")) as running:
        await_ranks(user)
        # Warnings, such as `--signal` asks for. The helpers save, and stay.
        for name in ("USR1", "TERM"):
            user.cluster.ask("scancel", f"--signal={name}", running_job(user))
        wait_until(lambda: len(list(job.logs.glob(".*/*.last"))) == 3)
        shutil.rmtree(user.cluster.shm("node3") / "iolens-0")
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
    wait_until(lambda: not user.cluster.spool_files())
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
    wait_until(lambda: not user.cluster.spool_files())
    check(user, 15, complete=True)


def test_run_with_mpirun_in_a_batch_job_has_helpers_on_all_nodes(user, job, mpi):
    user.cluster.set_epilog("/bin/rm -rf /dev/shm/iolens-*")
    argv = [command(), "run", "--", *mpi.launcher(6), job.build("step", mpi), "abort"]
    user.cluster.wait_for_job(user.sbatch(line(argv), "-N3", "--ntasks-per-node=2"))
    assert check(user, 10, complete=False)["job"]["hosts"] == list(NODES)


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (
            ["--container-im", "a#b", "--container-mounts=/old", "--container-mounts", "/u:/v:ro"],
            {},
        ),
        ([], {"PYXIS_CONTAINER_IMAGE": "a#b", "PYXIS_CONTAINER_MOUNTS": "/u:/v:ro"}),
        (["--container-name=kept", "--container-mounts=/u:/v:ro"], {}),
    ],
    ids=["image", "variables", "name"],
)
def test_a_container_is_given_the_users_mounts_and_ours(site, options, env):
    job = site.job
    site.configure(f"IOLENS_LOG_DIR={job.logs}/%Y/%m")
    words = shlex.split(site.iolens("srun", "--dry-run", *options, "app", env=env).stdout)
    (mounts,) = [word.partition("=")[2] for word in words if word.startswith("--container-mounts")]
    (preloads,) = job.logs.glob(".*/ld.so.preload*")
    assert preloads.read_text() == f"{site.library}\n"
    assert mounts.split(",") == [
        "/u:/v:ro",
        f"{job.logs}:{job.logs}",
        f"{job.spool}:{job.spool}",
        f"{site.library}:{site.library}:ro",
        f"{preloads}:/etc/ld.so.preload:ro",
        f"{site.file}:{site.file}:ro",
    ]
    # A container of that name may be running, and is then not given any mounts.
    assert ("LD_PRELOAD" in " ".join(words)) == ("--container-name=kept" not in options)
    assert words[-1] == "app"


def test_real_pyxis_keeps_the_images_preload_and_runs_musl(site):
    real("enroot")
    job, program = site.job, site.job.build("step")
    site.file.write_text(f"IOLENS_LOG_DIR={job.logs}\nIOLENS_VERBOSE=1\n")
    musl = shutil.copy(job.build("step", compiler="musl-gcc"), job.root / "musl")
    image = make_image(job, "sh", "cat", program, musl)
    (libc,) = image.glob("**/libc.so.6")
    shutil.copy(f"/{libc.relative_to(image).with_name('libm.so.6')}", image / "libown.so")
    for name, variables in {"plain": "", "own": "LD_PRELOAD=/libown.so\n"}.items():
        (image / "etc/environment").write_text(f"PATH=/bin\n{variables}")
        job.run([real("mksquashfs"), image, job.root / f"{name}.sqsh", "-quiet"], preload=False)

    with with_pyxis(job) as cluster:
        user = User(cluster, job)
        start = [site.command, "srun", *SIX, "-K", f"--container-mounts={job.data}:/work"]
        start += ["--container-workdir=/work"]
        script = "cat /proc/self/maps >&2; exec step end"
        result = user.run([*start, f"--container-image={job.root}/own.sqsh", "sh", "-c", script])
        assert "/libown.so" in result.stderr
        assert f"iolens: wrote {job.log()}" in result.warnings
        check(user, 15, complete=True)

        job.log().unlink()
        user.run([*start, f"--container-image={job.root}/plain.sqsh", "/bin/musl", "end"])
        check(user, 15, complete=True)

        job.log().unlink()
        for folder in job.data.glob("ready.*"):
            folder.rmdir()
        named = [f"--container-image={job.root}/own.sqsh", "--container-name=kept"]
        with user.start([*start, *named, "/bin/step", "wait"]) as running:
            await_ranks(user)
            cluster.ask("scancel", f"{running_job(user)}.0")
            running.wait()
        check(user, 10, complete=False)
