"""With `--ebpf`, the service counts in the kernel what no preload sees."""

import contextlib
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import process, tools
from support.expected import KIB, MIB
from support.kernel import mount_of
from support.process import group_members, wait_until
from support.service import (
    ADA,
    BO,
    children,
    helper_of,
    logs_of,
    running,
    series,
    share,
    start_job,
    summary,
    total,
)
from support.site import as_user
from support.workloads import SOURCES

SCRIPT = ["100* write 4096", "seek 0", "30* read 1000", "5* pwrite 10 0", "close"]
# Its reads and writes, and their bytes.
COUNTS = (30, 105, 30_000, 409_650)


def counts(of):
    return tuple(of.get(name, 0) for name in ("reads", "writes", "bytes_read", "bytes_written"))


@contextlib.contextmanager
def counting(site, *before):
    """A service that counts in the kernel."""
    tools.need("bpftrace")
    # Its first line is on stderr.
    joined = [*before, "sh", "-c", 'exec "$@" 2>&1', "sh"]
    with running(site, "--ebpf", "--metrics-file", metrics(site), before=joined) as service:
        line = service.read_line()
        if "cannot count" in line and re.search("not permitted|denied|BTF|not found", line):
            pytest.skip(line)
        assert line == "iolens: counting reads and writes in the kernel"
        yield service


@pytest.fixture
def probed(site):
    """A site that has one."""
    with counting(site):
        os.mkfifo(site.job.data / "gate", 0o644)
        yield site


def metrics(site):
    return site.job.root / "iolens.prom"


def let_go(site, jobs, *ids):
    """Opens the gate once the processes wait at it, and the service has found the jobs with `ids`.

    Those have series from the start, since the loader has read files for `env`.
    """

    def is_waiting(job):
        paths = (it for pid in group_members(job.pid) for it in Path(f"/proc/{pid}/task").glob("*"))
        with contextlib.suppress(OSError):
            return any((path / "wchan").read_text() == "wait_for_partner" for path in paths)

    wait_until(lambda: all(map(is_waiting, jobs)))
    for one in ids:
        wait_until(lambda one=one: series(metrics(site), "iolens_kernel_calls_total", job_id=one))
    return (site.job.data / "gate").open("r+b", buffering=0)


def log_of(site, uid):
    """The summary of a user's only log, once that has the kernel's layer."""

    def finished():
        found = [summary(site, log) for log in logs_of(site, uid)]
        return any("kernel" in it["layers"] for it in found) and found

    (found,) = wait_until(finished, 0.3)
    return found


def test_a_job_of_static_programs_has_one_log_with_each_ranks_counts_by_mount(probed):
    site, shm = probed, f"/dev/shm/iolens-test-{os.getpid()}"
    static = share(site, site.job.build("calls", flags=["-static"]))
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    step |= {"SLURM_JOB_ACCOUNT": "physics"}
    ranks = [
        start_job(site, ADA, static, "open_read gate", *script, SLURM_PROCID=rank, **step)
        for rank, script in enumerate([[f"open {shm}", *SCRIPT], ["open a", "3* write 7"]])
    ]
    with ranks[0], ranks[1], let_go(site, ranks, 7):
        assert [rank.wait().status for rank in ranks] == [0, 0]
    os.unlink(shm)
    found = log_of(site, ADA)
    assert (found["job"]["id"], found["job"]["step"], found["job"]["ranks"]) == ("7", 0, 2)
    assert found["job"]["command"].startswith(str(static))
    assert "physics" in str(found)
    # No file is named in it.
    assert not found["job"]["complete"]
    assert found["processes"]["unprofiled_programs"] == 2
    records = {(it["name"], it["rank"]): counts(it["counters"]) for it in found["files"]}
    assert records["/dev/shm", 0] == COUNTS
    # The reads there are those of the programs that started the ranks.
    (others,) = (it for (mount, _), it in records.items() if mount == mount_of(site.job.data))
    assert others[1::2] == (3, 21)
    assert counts(found["layers"]["posix"]) == (0, 0, 0, 0)
    assert "/dev/shm: 29.3 KiB in 30 reads" in site.iolens("summary", site.job.log()).stdout


def test_go_inline_system_calls_and_a_scripts_static_command_are_in_their_jobs_logs(probed):
    site = probed
    env = {"PATH": os.environ["PATH"], "HOME": str(site.job.root), "GO111MODULE": "off"}
    env |= {"GOCACHE": str(tools.ROOT / "target/go-cache"), "CGO_ENABLED": "0"}
    # Each writes 8 MiB past the hooks. All but the first have the library.
    programs = [site.prefix / "bin/exe", site.prefix / "bin/pie"]
    for program in programs:
        build = [tools.need("go"), "build", f"-buildmode={program.name}", "-o", program]
        process.run(build, env, SOURCES / "service/go", timeout=600)
    if platform.machine() == "x86_64":
        programs.append(share(site, site.job.build("inline_calls")))
    static = share(site, site.job.build("calls", flags=["-static"]))
    # The script's second command is too short to be looked at.
    half = "'open c' '64* write 65536'"
    script = f"{static} 'open_read ../gate' {half}; {static} {half}; echo 1234 >d; read line; true"
    lines = dict(enumerate([*([program] for program in programs), ["sh", "-c", script]], ADA))
    with contextlib.ExitStack() as stack:
        jobs = []
        for uid, line in lines.items():
            (folder := site.job.data / str(uid)).mkdir()
            folder.chmod(0o777)
            argv = [*as_user(uid), "env", "-C", folder, f"LD_PRELOAD={site.library}", *line]
            jobs.append(stack.enter_context(site.job.start([*argv, "../gate"], preload=False)))
        with let_go(site, jobs, *(job.pid for job in jobs)):
            labels = {"job_id": jobs[-1].pid, "operation": "write"}
            wait_until(
                lambda: total(metrics(site), "iolens_kernel_bytes_total", **labels) > 8 * MIB
            )
            assert [job.wait().status for job in jobs] == [0] * len(jobs)
    for uid, line in lines.items():
        found = log_of(site, uid)
        layers = found["layers"]
        assert found["job"]["command"].startswith(str(static if line[0] == "sh" else line[0]))
        # The loader's reads and the library's own files are counted too.
        read = 4 * MIB if line[0] in programs[:2] else 0
        assert read <= layers["kernel"]["bytes_read"] <= read + 64 * KIB
        assert 8 * MIB <= layers["kernel"]["bytes_written"] <= 8 * MIB + 64 * KIB
        assert layers["posix"]["bytes_written"] == (5 if line[0] == "sh" else 0)


def test_root_takes_no_log_folder_from_a_program_that_a_user_started(probed):
    """As `sudo` does, the program makes itself root's, and keeps the user's environment."""
    site, vault = probed, probed.job.root / "vault"
    vault.mkdir(mode=0o700)
    program = share(site, site.job.build("becomes_root", flags=["-static"]))
    os.chown(program, 0, ADA)
    program.chmod(0o4750)
    static = share(site, site.job.build("calls", flags=["-static"]))
    with start_job(site, ADA, program, IOLENS_LOG_DIR=vault) as users:
        if users.read_line() != "root":
            pytest.skip("set-user-id programs have no effect here")
        # Root's own job is found later, and ends later.
        with start_job(site, 0, static, "open_read gate", "open r", "write 5") as own:
            wait_until(lambda: series(metrics(site), "iolens_kernel_calls_total", job_id=own.pid))
            users.wait()
            with let_go(site, [own]):
                own.wait()
    assert log_of(site, 0)["layers"]["kernel"]["bytes_written"] == 5
    assert list(vault.iterdir()) == []


def test_root_takes_no_log_folder_from_a_containers_root(probed):
    site, vault = probed, probed.job.root / "vault"
    vault.mkdir(mode=0o700)
    static = shutil.copy(site.job.build("calls", flags=["-static"]), site.job.data / "static")
    env = {"LD_PRELOAD": str(site.library), "IOLENS_LOG_DIR": str(vault)}
    argv = ["/static", "open_read /gate", "open /contained", "write 7"]
    enter = f"import os; os.chroot('.'); os.execve('/static', {argv}, os.environ | {env})"
    with site.job.start([sys.executable, "-IS", "-c", enter], preload=False) as contained:
        wait_until(lambda: Path(f"/proc/{contained.pid}/comm").read_text() == "static\n")
        with (
            start_job(site, 0, static, "open_read gate", "open r", "write 5") as own,
            let_go(site, [contained, own], own.pid),
        ):
            assert [contained.wait().status, own.wait().status] == [0, 0]
    assert log_of(site, 0)["layers"]["kernel"]["bytes_written"] == 5
    assert list(vault.iterdir()) == []
    assert not series(metrics(site), "iolens_kernel_calls_total", job_id=contained.pid)


def test_a_program_under_an_id_that_is_lent_to_a_user_starts_no_helper(site):
    if not Path("/etc/subuid").exists():
        pytest.skip("this system lends no ids")
    (table := site.job.root / "subuid").write_text("ada:3100000:65536\n")
    lend = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/subuid && exec "$@"', table]
    with counting(site, *lend) as service:
        with site.job.start([*as_user(3_100_001), "cat"], preload=False) as lent:
            wait_until(lambda: Path(f"/proc/{lent.pid}/comm").read_text() == "cat\n")
            with site.job.start([*as_user(BO), "cat"], preload=False):
                helper_of(service, BO)
        for pid in children(service.pid):
            with contextlib.suppress(OSError):
                assert b"=3100001" not in Path(f"/proc/{pid}/cmdline").read_bytes()
                assert Path(f"/proc/{pid}").stat().st_uid != 3_100_001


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
