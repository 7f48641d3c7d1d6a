"""With `--ebpf`, the service counts in the kernel what no preload sees."""

import os
import platform
import re

import pytest

from support import process, tools
from support.expected import KIB, MIB
from support.kernel import mount_of
from support.process import wait_until
from support.service import ADA, BO, helper_of, running, share, start_job, summary, total
from support.site import as_user, open_site
from support.workloads import SOURCES

SCRIPT = ["100* write 4096", "seek 0", "30* read 1000", "5* pwrite 10 0", "close"]
# Its reads and writes, and their bytes.
COUNTS = (30, 105, 30_000, 409_650)


def counts(of):
    return tuple(of.get(name, 0) for name in ("reads", "writes", "bytes_read", "bytes_written"))


@pytest.fixture(scope="module")
def probed(build):
    """A site whose service counts in the kernel."""
    tools.need("bpftrace")
    with open_site(build) as site:
        metrics = site.job.root / "iolens.prom"
        # Its first line is on stderr.
        joined = ["sh", "-c", 'exec "$@" 2>&1', "sh"]
        with running(site, "--ebpf", "--metrics-file", metrics, before=joined) as service:
            line = service.read_line()
            if "cannot count" in line and re.search("not permitted|denied|BTF|not found", line):
                pytest.skip(line)
            assert line == "iolens: counting reads and writes in the kernel"
            yield site, service


class Run:
    """A job whose processes wait at a pipe until their user's helper has found them."""

    def __init__(self, probed, uid):
        (self.site, self.service), self.uid = probed, uid
        self.gate = self.site.job.data / f"gate{uid}"
        self.gate.unlink(missing_ok=True)
        os.mkfifo(self.gate, 0o644)
        self.before = set(self.site.job.all_logs())

    def let_go(self, *jobs):
        helper_of(self.service, self.uid)
        # The file is written every second.
        metrics = self.site.job.root / "iolens.prom"
        first = metrics.stat().st_mtime
        wait_until(lambda: metrics.stat().st_mtime > first + 1)
        with self.gate.open("r+b", buffering=0):
            assert [job.wait().status for job in jobs] == [0] * len(jobs)

    def log(self):
        """The summary of its only log, once that has the kernel's layer."""

        def finished():
            logs = set(self.site.job.all_logs()) - self.before
            found = [summary(self.site, log) for log in logs]
            is_done = any("kernel" in it["layers"] for it in found)
            return is_done and not self.site.job.spool_files() and found

        (found,) = wait_until(finished, 0.3)
        return found


def test_a_job_of_static_programs_has_one_log_with_each_ranks_counts_by_mount(probed):
    site, run = probed[0], Run(probed, ADA)
    static = share(site, site.job.build("calls", flags=["-static"]))
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    shm = f"/dev/shm/iolens-test-{os.getpid()}"
    scripts = [[f"open {shm}", *SCRIPT], ["open a", "3* write 7"]]
    first, second = (
        start_job(site, ADA, static, f"open_read {run.gate}", *script, SLURM_PROCID=rank, **step)
        for rank, script in enumerate(scripts)
    )
    with first, second:
        run.let_go(first, second)
    os.unlink(shm)
    found = run.log()
    assert (found["job"]["id"], found["job"]["step"], found["job"]["ranks"]) == ("7", 0, 2)
    assert str(static) in str(found["job"])
    # No file is named in it.
    assert not found["job"]["complete"]
    records = {(it["name"], it["rank"]): counts(it["counters"]) for it in found["files"]}
    assert records["/dev/shm", 0] == COUNTS
    # The reads there are those of the programs that started the ranks.
    (others,) = (it for (mount, _), it in records.items() if mount == mount_of(site.job.data))
    assert others[1::2] == (3, 21)
    assert found["processes"]["unprofiled_programs"] == 2
    assert counts(found["layers"]["posix"]) == (0, 0, 0, 0)
    assert site.job.all_logs()[0].stat().st_uid == ADA


@pytest.mark.parametrize("mode", ["exe", "pie"], ids=["static", "dynamic"])
def test_a_go_programs_own_system_calls_are_in_its_log(probed, mode, tmp_path):
    site, run = probed[0], Run(probed, BO)
    program = site.prefix / f"bin/{mode}"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GO111MODULE": "off", "CC": "cc"}
    env |= {"GOCACHE": str(tools.ROOT / "target/go-cache"), "CGO_ENABLED": "0"}
    build = [tools.need("go"), "build", f"-buildmode={mode}", "-o", program]
    process.run(build, env, SOURCES / "service/go", timeout=600)
    with start_job(site, BO, program, run.gate) as job:
        run.let_go(job)
    layers = run.log()["layers"]
    # The loader's reads and the library's own files are counted too.
    slack = 64 * KIB
    assert 4 * MIB <= layers["kernel"]["bytes_read"] <= 4 * MIB + slack
    assert 8 * MIB <= layers["kernel"]["bytes_written"] <= 8 * MIB + slack
    assert layers["posix"]["bytes_written"] == 0


def test_inline_system_calls_join_the_log_of_a_program_that_has_the_library(probed):
    site, run = probed[0], Run(probed, ADA)
    if platform.machine() != "x86_64":
        pytest.skip("the program is written for x86-64")
    with start_job(site, ADA, share(site, site.job.build("inline_calls")), run.gate) as job:
        run.let_go(job)
    layers = run.log()["layers"]
    assert 8 * MIB <= layers["kernel"]["bytes_written"] <= 8 * MIB + 64 * KIB
    assert layers["posix"]["bytes_written"] == 0


def test_root_takes_no_log_folder_from_a_program_that_a_user_started(probed):
    """As `sudo` does, the program makes itself root's, and keeps the user's environment."""
    site, run = probed[0], Run(probed, ADA)
    program = share(site, site.job.build("becomes_root", flags=["-static"]))
    os.chown(program, 0, ADA)
    program.chmod(0o4750)
    vault = site.job.root / "vault"
    vault.mkdir(mode=0o700)
    with start_job(site, ADA, program, IOLENS_LOG_DIR=vault) as job:
        if job.read_line() != "root":
            pytest.skip("set-user-id programs have no effect here")
        run.let_go(job)
    # Root's own later job shows that the service is past that one.
    static = share(site, site.job.build("calls", flags=["-static"]))
    with start_job(site, 0, static, f"open_read {run.gate}", "open r", "write 5") as job:
        run.let_go(job)
    assert run.log()["layers"]["kernel"]["bytes_written"] == 5
    assert list(vault.iterdir()) == []


def test_a_scripts_short_static_command_joins_its_log_and_its_metrics(probed):
    site, run = probed[0], Run(probed, BO)
    static = share(site, site.job.build("calls", flags=["-static"]))
    script = f": <{run.gate}; {static} 'open c' '50* write 100000'; echo 1234 >d; read line; true"
    with start_job(site, BO, "sh", "-c", script, SLURM_JOB_ID=8) as job:
        run.let_go()
        with run.gate.open("r+b", buffering=0):
            metrics, name = site.job.root / "iolens.prom", "iolens_kernel_bytes_total"
            wait_until(lambda: total(metrics, name, job_id=8, operation="write") >= 5_000_005)
        job.wait()
    layers = run.log()["layers"]
    assert layers["posix"]["bytes_written"] == 5
    assert 5_000_005 <= layers["kernel"]["bytes_written"] < 5_000_005 + 64 * KIB


def test_without_root_or_bpftrace_or_the_kernels_consent_it_says_which(site):
    tools.need("bpftrace")
    powerless = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]
    for before, cause in [
        (as_user(ADA), "only root may load the probes"),
        (["env", "PATH=/nowhere"], "bpftrace is not on the PATH"),
        (powerless, "the kernel (or bpftrace )?refused"),
    ]:
        result = site.iolens("sample", "--ebpf", user=before, status=1)
        assert re.match(f"iolens: --ebpf cannot count in the kernel: {cause}", result.stderr)
