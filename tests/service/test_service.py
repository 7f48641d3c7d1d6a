"""As root, `iolens sample` serves all users' jobs, each as its owner and apart from the others."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from support import cuda, process, tools
from support.expected import MIB
from support.kernel import Kernel
from support.process import wait_until
from support.scenario import need_header
from support.service import (
    ADA,
    BO,
    CY,
    PYTHON,
    helper_of,
    logs_of,
    running,
    series,
    share,
    start_job,
    stop,
    summary,
    total,
)
from support.site import as_user

# It writes 1,000 bytes, and then waits in a queue until its input ends.
WAITS = """import os, queue, sys, threading
os.write(os.open(f"out{os.getpid()}", os.O_WRONLY | os.O_CREAT), bytes(1000))
print("ready", flush=True)
line = queue.Queue()
threading.Thread(target=lambda: line.put(sys.stdin.read())).start()
line.get()
"""


def waiting_job(site, uid, *before, **variables):
    job = start_job(site, uid, *before, PYTHON, "-IS", "-c", WAITS, **variables)
    assert job.read_line() == "ready"
    return job


def saves_of(site, uid):
    folders = [it for it in site.job.logs.glob(".*.parts") if it.stat().st_uid == uid]
    return [save for folder in folders for save in folder.glob("*.save")]


def await_saves(site, uid, count):
    """Waits until a user's only job has been saved so many more times."""

    def latest():
        try:
            return [save.stat().st_mtime_ns for save in saves_of(site, uid)]
        except FileNotFoundError:
            return []

    for _ in range(count):
        before = latest()
        wait_until(lambda before=before: (now := latest()) and now != before)


def written(found):
    return sum(
        record["counters"].get("bytes_written", 0)
        for record in found["files"]
        if "/out" in record["name"]
    )


def test_jobs_under_a_plain_preload_get_samples_saves_and_logs_as_their_owners(site):
    # As under Slurm's job_container/tmpfs, the second job has a /dev/shm of its own.
    private = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs job /dev/shm; exec "$@"', "sh"]
    preloaded = ["env", f"LD_PRELOAD={site.library}", PYTHON, "-IS", "-c", WAITS]

    def has_all_samples(log):
        found = summary(site, log)
        lines = [phase["where"] for phase in found["phases"]]
        return "node" in found and found["time"]["sampled_s"] > 0 and "<string>:6" in lines

    with (
        running(site, "--save-every=1", ROOTS_OWN="a secret") as service,
        waiting_job(site, ADA) as killed,
        site.job.start([*private, *as_user(BO), *preloaded], preload=False) as ending,
    ):
        helper = Path(f"/proc/{helper_of(service, ADA)}")
        status = (helper / "status").read_text()
        assert re.search(rf"^Uid:(\t{ADA}){{4}}\nGid:(\t{ADA}){{4}}$", status, re.M)
        assert re.search(r"^CapPrm:\t0+$", status, re.M)
        assert b"a secret" not in (helper / "environ").read_bytes()
        for uid in (ADA, BO):
            wait_until(lambda uid=uid: any(map(has_all_samples, saves_of(site, uid))), 0.3)
        assert [save.stat().st_uid for save in saves_of(site, ADA)] == [ADA]
        killed.kill_group()
        ending.wait()
        wait_until(lambda: logs_of(site, ADA))
        assert stop(service) == []
    assert not helper.exists()
    for uid in (ADA, BO):
        (log,) = logs_of(site, uid)
        found = summary(site, log)
        assert written(found) == 1000
        assert has_all_samples(log)
        assert found["job"]["complete"] == (uid == BO)
    assert site.job.spool_files() == []


def test_a_helper_does_not_get_roots_group_from_a_container_that_runs_in_it(site):
    become = [word.replace(f"--regid={ADA}", "--regid=0") for word in as_user(ADA)]
    preloaded = ["env", f"LD_PRELOAD={site.library}", PYTHON, "-IS", "-c", WAITS]
    with site.job.start([*become, *preloaded], preload=False) as job:
        assert job.read_line() == "ready"
        with running(site) as service:
            status = Path(f"/proc/{helper_of(service, ADA)}/status").read_text()
            job.wait()
            stop(service)
    assert "0" not in " ".join(re.findall(r"^(?:Gid|Groups):(.*)$", status, re.M)).split()


def test_a_gpu_is_sampled_and_its_lost_time_is_a_metric(site, job, train):
    """The stand-in NVML is told its board when it is built, since helpers get few variables."""
    board, metrics = site.job.data / "board", site.job.root / "iolens.prom"
    board.write_bytes(bytes(32))
    board.chmod(0o666)
    (site.job.data / "samples").write_bytes(bytes(8192))
    header = job.root / "board.h"
    header.write_text(
        f"#include <stdlib.h>\n#define getenv(n) (n[8] == 'B' ? \"{board}\" : getenv(n))\n"
    )
    include = f"-isystem{cuda.installed('nvidia/cu13/include/nvml.h').parent}"
    nvml = cuda.compiled("libnvidia-ml.so.1", include, "-include", header, "training/nvml.c")
    slow, program, _, _ = (
        share(site, Path(it)) for it in (job.env["LD_PRELOAD"], train, nvml, cuda.driver())
    )
    site.job.env["LD_LIBRARY_PATH"] = str(site.prefix / "bin")
    variables = {"LD_PRELOAD": f"{site.library}:{slow}", "STANDIN_BOARD": board, "SLURM_JOB_ID": 5}
    options = ["steps=12", "read=200", "kernel=20", "device=1", "stay=1"]
    with (
        running(site, "--save-every=1", "--metrics-file", metrics) as service,
        start_job(site, ADA, program, *options, **variables) as training,
    ):
        idle = float(training.read_line())
        times = {name: f"iolens_gpu_{name}_seconds_total" for name in ("lost", "idle", "sampled")}
        wait_until(lambda: total(metrics, times["lost"], job_id=5, user=ADA) > idle / 2)
        lost, idled, sampled = (total(metrics, name) for name in times.values())
        assert lost <= idled <= sampled
        training.wait()
        assert stop(service) == []
    (gpu,) = summary(site, site.job.log())["gpu"]["ranks"]
    assert gpu["uuid"] == cuda.IDENTITIES[1]
    assert gpu["idle_owed_to_io_s"] > idle / 2


@pytest.mark.parametrize("has_service", [True, False])
def test_lustres_counters_in_debugfs_are_read_by_root_or_said_to_be_missing(site, has_service):
    kernel = Kernel(site.job, on_lustre=True)
    debugfs = kernel.root / "sys/kernel/debug"
    debugfs.mkdir(parents=True, mode=0o700)
    (kernel.root / "proc/fs/lustre").rename(debugfs / "lustre")
    before = [] if has_service else as_user(ADA)
    with running(site, "--save-every=1", before=before) as helper, waiting_job(site, ADA) as job:
        await_saves(site, ADA, 2)
        stats = debugfs / "lustre/osc/scratch-OST0000-osc-ffff8800/stats"
        more = f"ost_write 3 samples [usecs] 1 9 30 9\nwrite_bytes 3 samples [bytes] 1 9 {MIB} 9\n"
        kernel.put(str(stats), stats.read_text() + more)
        await_saves(site, ADA, 2)
        job.wait()
        assert stop(helper) == []
    found = summary(site, site.job.log())
    if has_service:
        assert (found["rpcs"]["count"], found["rpcs"]["bytes"]) == (3, MIB)
        assert "lustre_unread_time_s" not in found["node"]
    else:
        assert "rpcs" not in found
        assert found["node"]["lustre_unread_time_s"] == pytest.approx(found["node"]["sampled_s"])


def test_one_users_bad_spool_costs_no_other_user_anything_and_borrows_no_right(site):
    vault, metrics = site.job.root / "vault", site.job.root / "iolens.prom"
    vault.mkdir(mode=0o700)
    (vault / "state").write_text("root's own")
    # A log folder that is not the user's, in a job that is dead before the service starts.
    with waiting_job(site, CY, IOLENS_LOG_DIR=vault) as dead:
        dead.kill_group()
    spool = site.job.spool / f"iolens-{CY}"
    (segment,) = spool.glob("*/*.segment")
    with segment.open("rb") as file:
        sound = file.read(4096)
    # Spools in another's name, and one that leads elsewhere.
    (site.job.spool / "iolens-4104").symlink_to(vault)
    (site.job.spool / "iolens-4105").mkdir()
    (spool / f"{1:016x}").symlink_to(vault)
    for key in range(2, 6):
        folder = spool / f"{key:016x}"
        folder.mkdir()
        if key == 2:
            (folder / "state").symlink_to(vault / "state")
        os.mkfifo(folder / ("state" if key == 3 else "pipe.segment"))
        (folder / "link.segment").symlink_to(vault / "state")
        (folder / "cut.segment").write_bytes(sound[:1000])
        (folder / "noise.segment").write_bytes(sound[:64] + bytes(range(256)) * 4096)
    (spool / f"{6:016x}").mkdir()
    with (spool / f"{6:016x}" / "huge.compacted").open("wb") as huge:
        huge.truncate(1 << 40)
    for path in [site.job.spool / "iolens-4104", site.job.spool / "iolens-4105", *spool.rglob("*")]:
        if "vault" not in path.resolve().parts or path.is_symlink():
            os.chown(path, CY, CY, follow_symlinks=False)

    with (
        running(site, "--save-every=1", "--metrics-file", metrics) as service,
        waiting_job(site, ADA) as good,
        waiting_job(site, BO) as cut,
    ):
        await_saves(site, BO, 1)
        # A running job's segment is cut short under the helper that has it mapped.
        helper = helper_of(service, BO)
        cut.signal(signal.SIGSTOP)
        for mapped in site.job.spool.glob(f"iolens-{BO}/*/*.segment"):
            os.truncate(mapped, 0)
        wait_until(lambda: helper_of(service, BO) != helper)
        cut.kill_group()
        wait_until(lambda: list(series(metrics, "iolens_helper_up", user=CY).values()) == [0])
        await_saves(site, ADA, 1)
        assert total(metrics, "iolens_helper_up", user=ADA) == 1
        good.kill_group()
        (log,) = wait_until(lambda: logs_of(site, ADA))
        warnings = stop(service)
    assert written(summary(site, log)) == 1000
    assert {re.match(r"iolens: user (\d+): ", line)[1] for line in warnings} == {str(BO), str(CY)}
    assert [(it.name, it.read_text()) for it in vault.iterdir()] == [("state", "root's own")]
    assert (vault / "state").stat().st_uid == 0


def test_a_stopped_helper_and_a_hung_log_folder_hold_up_no_other_user(site):
    need_header("fuse3/fuse.h")
    store, mount, metrics = (site.job.root / name for name in ("store", "mount", "iolens.prom"))
    for folder in (store, mount):
        folder.mkdir()
        folder.chmod(0o777)
    as_user(BO)
    server = ["unshare", "--mount", site.job.build("sick_fuse", flags=["-lfuse3"]), store, mount]
    with site.job.start([*server, "cifs"], preload=False) as files:
        if files.read_line() != "mounted":
            pytest.skip("FUSE cannot be mounted here")
        enter = ["nsenter", f"--target={files.pid}", "--mount"]
        with (
            running(site, "--save-every=1", "--metrics-file", metrics, before=enter) as service,
            waiting_job(site, BO, IOLENS_LOG_DIR=mount, SLURM_JOB_ID=2) as hung,
            waiting_job(site, CY) as unserved,
        ):
            wait_until(lambda: list(store.glob(".*.parts/*.save")))
            (store / "hang").touch()
            stopped = helper_of(service, CY)
            os.kill(stopped, signal.SIGSTOP)
            try:
                with waiting_job(site, ADA) as good:
                    await_saves(site, ADA, 2)
                    good.kill_group()
                    wait_until(lambda: logs_of(site, ADA))
                assert total(metrics, "iolens_processes", job_id=2, user=BO) == 1
            finally:
                (store / "hang").unlink()
                os.kill(stopped, signal.SIGCONT)
            hung.kill_group()
            unserved.wait()
            wait_until(lambda: list(store.glob("*.iolens")))
            assert all(line.startswith(f"iolens: user {BO}: ") for line in stop(service))


def test_a_job_under_iolens_run_keeps_its_own_helper_and_still_has_metrics(site):
    metrics = site.job.root / "iolens.prom"
    line = [*as_user(ADA), site.command, "run", "--", PYTHON, "-IS", "-c", WAITS]
    with running(site, "--metrics-file", metrics) as service:
        with site.job.start(line, preload=False, env={"SLURM_JOB_ID": "3"}) as run:
            run.read_line()
            helper = helper_of(service, ADA)
            wait_until(lambda: total(metrics, "iolens_processes", job_id=3))
            # Both the service's helper and that of `iolens run` have had some rounds.
            first = metrics.stat().st_mtime
            wait_until(lambda: metrics.stat().st_mtime > first + 2)
            os.kill(helper, signal.SIGSTOP)
            result = run.wait()
            os.kill(helper, signal.SIGCONT)
        assert "with other jobs: CPU" in result.stderr
        assert stop(service) == []
    found = summary(site, site.job.log())
    assert found["node"]["sampled_s"] < found["job"]["run_time_s"] + 2
    site.job.assert_tidy()


def test_top_tells_staff_that_they_lack_the_right_and_shows_root_all(site):
    with waiting_job(site, ADA) as job:
        screen = site.iolens("top", "-d", "0.1", user=as_user(BO)).stdout
        assert "no right to see the jobs of 1 other user" in screen
        assert "No profiled job" not in screen
        for user, expected in [(as_user(BO), (0, 1)), (None, (1, 0))]:
            view = json.loads(site.iolens("top", "--json", "-d", "0.1", user=user).stdout)
            assert (len(view["jobs"]), view["unreadable_users"]) == expected
        job.wait()


def test_systemd_accepts_the_unit(job):
    if not (analyze := shutil.which("systemd-analyze")):
        pytest.skip("systemd-analyze is not installed")
    text = (tools.ROOT / "contrib/systemd/iolens.service").read_text()
    unit = job.root / "iolens.service"
    unit.write_text(text.replace("/usr/local/bin/iolens", str(tools.command())))
    result = process.run([analyze, "verify", "--man=no", unit], job.env, job.root)
    assert "iolens.service" not in result.stdout + result.stderr
