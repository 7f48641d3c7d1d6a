"""A log folder that hangs holds up no job, and one that changes owners still gets its log."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from support import tools
from support.job import Job
from support.life import writes
from support.mpi import need_mpi
from support.process import wait_until
from support.scenario import need_header

WRITE = "open a; write 100; close"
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
    [
        lambda _: {"SLURM_JOB_ID": 7},
        lambda n: {
            "SLURM_JOB_ID": 7,
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": 3,
            "SLURM_PROCID": n,
        },
    ],
    ids=["script", "step"],
)
def test_a_server_that_changes_owner_and_mode_gets_one_whole_log(job, server, variables):
    for n in range(3):
        assert server.run(job.build("calls"), WRITE, **variables(n)).stderr == ""
    assert '"bytes_written":300' in "".join(server.iolens("summary", "--json", 7).stdout.split())
    assert server.iolens("recover").stderr == ""
    assert writes(job) == {"a": (3, 300)}
    assert not list(job.logs.glob(".*.parts"))
