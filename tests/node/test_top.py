"""`iolens top` shows running jobs from outside, and leaves them and the terminal as they were."""

import json
import os
import re
import signal
import sys
import time

import pytest

from support import tools
from support.life import writes
from support.process import TIMEOUT, wait_until
from support.terminal import Terminal

RESTORED = b"\x1b[?7h\x1b[?25h\x1b[?1049l"
# Rank 1 of a job: its workers come and go, each writing 1,000 bytes, until stdin is closed.
BUSY = """
import os, select
print("ready", flush=True)
workers = 0
while not select.select([0], [], [], 0.01)[0]:
    if os.fork() == 0:
        os.write(os.open("busy", os.O_WRONLY | os.O_CREAT), bytes(1000))
        os._exit(0)
    workers += os.wait()[1] == 0
print(workers)
"""
OPENERS = """
import os, threading
folder = os.open("sub", os.O_RDONLY)
threading.Thread(target=lambda: os.open("one", os.O_RDONLY, dir_fd=folder)).start()
os.open("two", os.O_RDONLY)
"""


def rank(number):
    names = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_NTASKS": 2}
    return {name: str(value) for name, value in {**names, "SLURM_PROCID": number}.items()}


def top_when(job, condition):
    """The only job, in the first view in which it meets the condition."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        jobs = json.loads(job.iolens("top", "--json", "--interval", "0.2").stdout)["jobs"]
        if jobs and condition(*jobs):
            return jobs[0]
        assert time.monotonic() < deadline, jobs


def need_right_to_trace(pid):
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        pytest.skip("this system does not let one process read another's memory")
    scope = "/proc/sys/kernel/yama/ptrace_scope"
    if os.geteuid() != 0 and os.path.exists(scope):
        with open(scope) as file:
            if int(file.read()):
                pytest.skip("Yama lets only root or an ancestor read a process's memory")


def test_rates_per_job_rank_and_file_and_a_call_that_has_not_returned(job):
    neighbour = job.build("neighbour", flags=["-shared", "-fPIC", "-ldl"])
    stall = {"LD_PRELOAD": f"{tools.library()} {neighbour}", "NEIGHBOUR_STALLS": "1", **rank(0)}
    program, began = job.build("calls"), time.monotonic()
    with (
        job.start([program, "open a; write 4096; fsync"], env=stall) as stuck,
        job.start([sys.executable, "-IS", "-c", BUSY], env=rank(1)) as busy,
    ):
        stuck.read_line(), busy.read_line()
        stalled = time.monotonic()
        first = top_when(job, lambda one: one["bytes_written_per_second"] > 0)
        asked = time.monotonic()
        view = top_when(job, lambda one: one["bytes_written_per_second"] > 0)
        assert (view["id"], view["step"]) == ("9", 0)
        still, moving = view["ranks"]
        assert (still["bytes_written"], still["bytes_written_per_second"]) == (4096 + 1, 0)
        grown = moving["bytes_written"] - first["ranks"][1]["bytes_written"]
        assert 0 < moving["bytes_written_per_second"] * 0.2 <= grown
        assert moving["bytes_written_per_second"] == pytest.approx(
            1000 * moving["calls_per_second"]
        )
        assert view["bytes_written_per_second"] == moving["bytes_written_per_second"]
        assert view["files"][0]["name"] == str(job.data / "busy")
        assert str(job.data / "a") not in [file["name"] for file in view["files"]]
        (call,) = (call for call in view["unfinished_calls"] if call["rank"] == 0)
        assert (call["pid"], call["operation"]) == (stuck.pid, "sync")
        assert call["file"] == str(job.data / "a")
        assert asked - stalled < call["age_s"] < time.monotonic() - began

        screen = job.iolens("top", "-d", "0.2").stdout
        assert re.search(rf"^9\.0 +0 +{stuck.pid} +POSIX sync .* {job.data}/a$", screen, re.M)
        assert "\x1b" not in screen
        stuck.wait()
        workers = int(busy.wait().stdout)
    assert writes(job)["busy"] == (workers, 1000 * workers)
    assert job.summary()["job"]["complete"]
    job.assert_tidy()
    assert "No profiled job is running" in job.iolens("top", "--once", "-d", "0.1").stdout


@pytest.mark.parametrize("container", [False, True], ids=["plain", "pid-namespace"])
def test_a_stuck_open_is_named_from_outside(job, container):
    os.mkfifo(job.data / "pipe\x1b")
    unshare = [tools.need("unshare"), "--pid", "--kill-child"]
    if container and job.run([*unshare, "true"], preload=False, status=None).status != 0:
        pytest.skip("process namespaces are not allowed")
    preloaded = ["env", f"LD_PRELOAD={tools.library()}", job.build("calls"), "open_read ./pipe\x1b"]
    with job.start([*(unshare if container else []), *preloaded], preload=False) as process:
        need_right_to_trace(process.pid)
        view = top_when(job, lambda one: any(call["file"] for call in one["unfinished_calls"]))
        (call,) = view["unfinished_calls"]
        assert (call["operation"], call["file"]) == ("open", f"{job.data}/pipe\x1b")
        assert call["pid"] == (1 if container else process.pid)
        assert f"{job.data}/pipe\\x1b\n" in job.iolens("top", "-d", "0.1").stdout
        os.close(os.open(job.data / "pipe\x1b", os.O_WRONLY))
        assert process.wait().status == 0


def test_two_stuck_opens_of_one_process_are_not_guessed_apart_and_a_dead_job_is_gone(job):
    (job.data / "sub").mkdir()
    pipes = [str(job.data / name) for name in ("sub/one", "two")]
    for pipe in pipes:
        os.mkfifo(pipe)
    with job.start([sys.executable, "-IS", "-c", OPENERS]) as process:
        need_right_to_trace(process.pid)
        view = top_when(
            job, lambda one: [c["possible_files"] for c in one["unfinished_calls"]] == [pipes] * 2
        )
        assert [call["file"] for call in view["unfinished_calls"]] == [None, None]
        process.signal(signal.SIGKILL)
        process.wait()
    left = {path: path.read_bytes() for path in job.spool_files() if path.name == "state"}
    assert json.loads(job.iolens("top", "--json", "-d", "0.1").stdout)["jobs"] == []
    assert {path: path.read_bytes() for path in left} == left != {}
    assert job.all_logs() == []


@pytest.mark.parametrize("end", [b"q", b"\x03", signal.SIGTERM], ids=repr)
def test_the_live_view_gives_the_terminal_back(job, end):
    with job.start([job.build("family"), "tree"]) as process:
        process.read_line()
        with Terminal(job, [tools.command(), "top", "-d", "0.1"]) as terminal:
            terminal.await_output(b"family tree")
            assert terminal.modes() != terminal.modes_at_start
            terminal.resize(60)
            terminal.await_output(b"\x1b[60;1H")
            if isinstance(end, bytes):
                terminal.type(end)
            else:
                terminal.process.send_signal(end)
            assert terminal.wait() == 0
            assert terminal.output.endswith(RESTORED)
            assert terminal.modes() == terminal.modes_at_start
        process.wait()


def test_the_live_view_ends_when_its_window_is_closed(job):
    with Terminal(job, ["env", "--ignore-signal=HUP", tools.command(), "top"]) as terminal:
        terminal.await_output(b"q quits")
        terminal.hang_up()
        assert terminal.wait() in (0, 1)


def test_many_like_files_are_one_row_for_their_folder(job):
    (job.data / "set").mkdir()
    for number in range(50):
        (job.data / "set" / str(number)).write_bytes(bytes(100))
    loop = "import select\nwhile not select.select([0], [], [], 0.01)[0]:\n"
    loop += "    for n in range(50): open(f'set/{n}', 'rb').read()"
    with job.start([sys.executable, "-IS", "-c", loop]) as process:
        view = top_when(job, lambda one: [file["files"] for file in one["files"]] == [50])
        assert view["files"][0]["name"] == f"{job.data}/set/..."
        assert view["files"][0]["bytes_read_per_second"] == pytest.approx(
            view["bytes_read_per_second"]
        )
        wait_until(lambda: "/set/... (50 files)\n" in job.iolens("top", "-d", "0.2").stdout)
        process.wait()
