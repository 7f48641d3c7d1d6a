"""A log folder that hangs holds up no job, and one that changes owners still gets its log."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from support import tools
from support.job import Job
from support.life import assert_eight_operations_on_average, operations, writes
from support.mpi import need_mpi
from support.process import wait_until
from support.scenario import need_header

WRITE = "open a; write 100; close"
INODE_SERVER = Path("/usr/share/doc/libfuse3-dev/examples/passthrough_ll.c")
HANGS = "does not answer"


class Server:
    """The job's log folder on a FUSE server. The test itself sees the server's store."""

    def __init__(self, job: Job, pid: int) -> None:
        self.job = job
        self.enter = [tools.need("nsenter"), f"--target={pid}", "--mount", f"--wd={job.data}"]

    def line(self, *argv, preload=True, **variables):
        """A command line that has the server's folder for its logs."""
        variables["IOLENS_LOG_DIR"] = self.job.root / "mount" / "logs"
        variables |= {"LD_PRELOAD": tools.library()} if preload else {}
        return [*self.enter, "env", *(f"{name}={it}" for name, it in variables.items()), *argv]

    def run(self, *argv, status=0, **variables):
        return self.job.run(
            self.line(*argv, **variables), preload=False, may_warn=True, status=status
        )

    def run_elsewhere(self, *argv, **variables):
        """Runs a command on another node, which has the store itself at the folder's path."""
        bind = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1"; shift; exec "$@"']
        line = self.line(*argv, **variables)[len(self.enter) :]
        self.job.run([*bind, self.job.logs.parent, self.job.root / "mount", *line], preload=False)

    def iolens(self, *arguments, status=0):
        return self.run(tools.command(), *arguments, preload=False, status=status)

    @contextlib.contextmanager
    def hanging(self, sign="hang"):
        (path := self.job.logs.parent / sign).touch()
        try:
            yield
        finally:
            path.unlink()


@pytest.fixture
def server(job, request):
    if os.geteuid() != 0:
        pytest.skip("only root can enter the server's mount namespace")
    need_header("fuse3/fuse.h")
    store, mount = job.root / "store", job.root / "mount"
    job.logs = store / "logs"
    job.env["IOLENS_LOG_DIR"] = str(job.logs)
    job.logs.mkdir(parents=True)
    mount.mkdir()
    argv = [
        job.build("sick_fuse", flags=["-lfuse3"]),
        store,
        mount,
        getattr(request, "param", "plain"),
    ]
    with job.start([tools.need("unshare"), "--mount", *argv], preload=False) as process:
        if process.read_line() != "mounted":
            pytest.skip("FUSE cannot be mounted here")
        yield Server(job, process.pid)


def as_rank(rank):
    """The variables of one of a step's three ranks."""
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 3, "SLURM_PROCID": rank}
    return {name: str(value) for name, value in step.items()}


def await_worker(pid):
    """Waits until the process waits for the log folder."""
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_until(lambda: children.read_text().split())[0])


def test_a_script_goes_on_with_one_line_and_its_next_command_delivers_all(job, server):
    (job.data / "b").write_bytes(bytes(10))
    with server.hanging():
        # `run` waits for the pipes to close, so the worker that is stuck holds none. `cp` closes
        # standard error before it ends.
        (line,) = server.run("cp", "b", "c", SLURM_JOB_ID=7).warnings
        assert server.run(job.build("calls"), WRITE, SLURM_JOB_ID=7).warnings == []
    assert all(words in line for words in (HANGS, "mount/logs", "iolens recover"))
    assert job.all_logs() == []
    server.run(job.build("calls"), WRITE, SLURM_JOB_ID=7)
    assert writes(job)["a"] == (2, 200)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 210
    job.assert_tidy()


def test_a_signal_ends_a_process_that_waits_and_its_worker_holds_nothing(job, server):
    with server.hanging(), job.start(server.line(job.build("calls"), WRITE), preload=False) as it:
        worker = await_worker(it.pid)
        wait_until(lambda: not list(Path(f"/proc/{worker}/fd").iterdir()))
        it.signal(signal.SIGTERM)
        result = it.wait()
        # It has not waited for the deadline, which it would have told of.
        assert (result.status, result.stderr) == (-signal.SIGTERM, "")
    server.iolens("recover")
    assert writes(job) == {"a": (1, 100)}
    job.assert_tidy()


@pytest.mark.parametrize("end", ["exit", "signal"])
def test_a_stuck_worker_keeps_none_of_the_jobs_memory(job, server, end):
    code = "import os; held = b'x' * (200 << 20); os.write(os.open('a', 65), b'x'); os._exit(0)"
    line = server.line(sys.executable, "-ISc", code)
    with server.hanging(), job.start(line, preload=False) as it:
        worker = await_worker(it.pid)
        status = Path(f"/proc/{worker}/status")
        megabytes = lambda: int(re.findall(r"RssAnon:\s*(\d+)", status.read_text())[0]) >> 10  # noqa: E731
        assert megabytes() >= 200
        if end == "signal":
            it.signal(signal.SIGTERM)
        it.wait()
        wait_until(lambda: megabytes() < 10)
    server.iolens("recover")
    assert writes(job) == {"a": (1, 1)}


def test_a_clone_that_outlives_a_stuck_job_keeps_their_memory(job, server):
    # The clone waits for the test, and then needs its stack to leave a folder behind.
    with server.hanging():
        server.run(job.build("outliving_clone"))
        time.sleep(0.3)
        (job.data / "go").touch()
        wait_until((job.data / "lived").exists)


def test_a_stuck_worker_does_not_keep_the_job_from_changing_its_namespace(job, server):
    # `setns` refuses a process that shares its working folder with another.
    line = "echo x >a; exec env -u LD_PRELOAD nsenter --mount=/proc/self/ns/mnt echo entered"
    with server.hanging():
        assert server.run("sh", "-c", line).stdout == "entered\n"


def test_recover_waits_for_a_folder_that_is_too_slow_for_a_job(job, server):
    (job.data / "b").write_bytes(bytes(10))
    (slow := job.logs.parent / "slow").touch()
    # It closes standard error before the folder stalls.
    (line,) = server.run("cp", "b", "c").warnings
    assert HANGS in line
    slow.touch()
    server.iolens("recover")
    assert job.summary()["layers"]["posix"]["bytes_written"] == 10


def test_recover_keeps_data_if_it_cannot_learn_whether_its_job_has_a_log(job):
    job.calls(WRITE, env={"SLURM_JOB_ID": "7"})
    # By itself this command would get no log.
    job.calls(WRITE, "raise 9", env={"SLURM_JOB_ID": "7", "IOLENS_MPI_ONLY": "1"}, status=-9)
    aside = job.logs.rename(job.root / "aside")
    job.logs.symlink_to(job.logs)
    job.iolens("recover", status=1)
    job.logs.unlink()
    aside.rename(job.logs)
    job.iolens("recover")
    assert writes(job) == {"a": (2, 200)}


def test_a_handler_runs_although_the_folder_hangs_before_an_exec(job, server):
    code = "import os, signal; signal.signal(15, lambda *_: 0); open('a', 'w').write('x'); "
    code += "os.execve('/bin/echo', ['echo', 'went on'], {})"
    with (
        server.hanging(),
        job.start(server.line(sys.executable, "-ISc", code), preload=False) as it,
    ):
        await_worker(it.pid)
        it.signal(signal.SIGTERM)
        assert it.wait().stdout == "went on\n"


def test_a_reduction_that_lands_after_it_was_given_up_is_counted_once(job, server):
    mpi = need_mpi("openmpi")
    with server.hanging("hang-rename"):
        script = "open shared; pwrite 100 %r*100; close"
        (line,) = server.run(*mpi.launcher(2), job.build("calls", mpi), script).warnings
    assert HANGS in line
    wait_until(job.all_logs)
    server.iolens("recover")
    assert writes(job) == {"shared": (2, 200)}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_doctor_names_a_folder_that_hangs(job, server):
    with server.hanging():
        said = server.iolens("doctor", "--timeout=4", "--mpirun=/bin/true", status=1).stdout
    assert f"FAULT  cannot reach the logs in {job.root}/mount/logs" in said


@pytest.mark.parametrize("server", ["squash", "cifs"], indirect=True)
@pytest.mark.parametrize(
    "variables",
    [lambda _: {"SLURM_JOB_ID": 7}, as_rank],
    ids=["script", "step"],
)
def test_a_server_that_changes_owner_and_mode_gets_one_whole_log(job, server, variables):
    for n in range(3):
        assert server.run(job.build("calls"), WRITE, **variables(n)).stderr == ""
    assert '"bytes_written":300' in "".join(server.iolens("summary", "--json", 7).stdout.split())
    assert server.iolens("recover").stderr == ""
    assert writes(job) == {"a": (3, 300)}
    assert not list(job.logs.glob(".*.parts"))


@pytest.mark.parametrize("server", ["squash", "cifs"], indirect=True)
def test_a_scripts_commands_make_few_operations_on_such_a_server(job, server):
    (job.data / "b").write_bytes(bytes(10))
    loop = "for n in $(seq 200); do LD_PRELOAD=$PRELOAD cp b c; done"
    before = server.line(preload=False, SLURM_JOB_ID=7)
    assert_eight_operations_on_average(operations(job, loop, {}, job.root / "mount", before), 200)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 2000


@pytest.mark.parametrize("server", ["squash", "cifs"], indirect=True)
def test_a_scripts_only_command_leaves_a_log_on_such_a_server(job, server):
    (job.data / "b").write_bytes(bytes(10))
    server.run("cp", "b", "c", SLURM_JOB_ID=7)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 10


@pytest.mark.parametrize("server", ["caching"], indirect=True)
def test_a_node_that_has_cached_that_there_is_no_log_adds_to_it(job, server):
    server.run_elsewhere(job.build("calls"), WRITE, **as_rank(0))
    log = job.log()
    aside = log.rename(job.root / "aside")
    server.run("test", "-e", job.root / "mount/logs" / log.name, preload=False, status=1)
    aside.rename(log)
    server.run(job.build("calls"), WRITE, **as_rank(1))
    assert writes(job) == {"a": (2, 200)}
    job.assert_tidy()


def test_a_node_that_has_cached_a_replaced_log_does_not_bring_it_back(job):
    if os.geteuid() != 0 or not INODE_SERVER.exists() or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("it needs root, /dev/fuse and libfuse's examples")
    program, mount = job.root / "server", job.root / "mount"
    flags = ["-w", "-I/usr/include/fuse3", "-lfuse3"]
    job.run([tools.need("cc"), INODE_SERVER, "-o", program, *flags], preload=False)
    (job.root / "store/logs").mkdir(parents=True)
    mount.mkdir()
    job.logs = job.root / "store/logs"
    options = f"source={job.logs.parent},timeout=60"
    with job.start(
        ["unshare", "--mount", program, "-f", "-o", options, mount], preload=False
    ) as it:
        wait_until(lambda: str(mount) in Path(f"/proc/{it.pid}/mounts").read_text())
        server = Server(job, it.pid)
        server.run(job.build("calls"), WRITE, **as_rank(0))
        server.run_elsewhere(job.build("calls"), WRITE, **as_rank(1))
        server.run(job.build("calls"), WRITE, **as_rank(2))
    assert writes(job) == {"a": (3, 300)}
    job.assert_tidy()
