"""A node's work in the log folder does not grow with the nodes, and a reader sees them all."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import tools
from support.step import SIZE, UNSHARE, Step

FEW = 32
STEPS = "mkdirat,write,renameat,unlinkat,rmdir"


@pytest.fixture
def step_of(job):
    for tool in ("unshare", "strace", "hostname"):
        tools.need(tool)
    if job.run([*UNSHARE, "true"], preload=False, status=None).status != 0:
        tools.lacking("host names of one's own are not allowed")
    return lambda nodes, **more: Step(tools.command(), tools.library(), job.root, nodes, **more)


def run_all(step, nodes):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step.run, nodes))


def read(job, *log):
    """The nodes whose reads a reader sees, and whether it takes them for all."""
    summary = json.loads(job.iolens("summary", "--json", *log).stdout)
    return summary["layers"]["posix"]["bytes_read"] / SIZE, summary["job"]["complete"]


def assert_joined(job):
    """The log is all that there is, but for the link to it."""
    assert set(job.logs.iterdir()) == {job.log(), job.logs / ".launches-0"}


def kills(step):
    """strace's options for a kill at each step of the command that was traced last."""
    calls = Counter(re.findall(r"^\d+ +(\w+)\(", step.trace.read_text(), re.MULTILINE))
    names = STEPS.split(",")
    return [[f"--inject={it}:signal=KILL:when={n + 1}"] for it in names for n in range(calls[it])]


def test_few_nodes_leave_one_whole_log_by_themselves(job, step_of):
    run_all(step_of(FEW), range(FEW))
    assert_joined(job)
    assert read(job, job.log()) == (FEW, True)


@pytest.mark.parametrize("says_nodes", [True, False])
def test_a_late_node_does_no_more_than_an_early_one(job, step_of, says_nodes):
    step, costs = step_of(81, says_nodes=says_nodes), []
    for first, probe in ((0, 40), (41, 79)):
        run_all(step, range(first, probe))
        step.run(probe, strace=[])
        costs.append(step.cost())
    # Where the launcher is silent, a node reads a listing's first page.
    assert costs[1].calls == costs[0].calls < 50
    assert costs[1].bytes < (2000 if says_nodes else 10_000)
    # The last to arrive joins all, if it can know that it is the last.
    step.run(80)
    assert read(job, job.log()) == (81, True)
    if not says_nodes:
        job.iolens("recover")
    assert_joined(job)


def test_a_save_lists_no_folder_but_its_nodes_own(job, step_of):
    step = step_of(1000)
    step.run(0)
    for node in (1, 2):
        step.save_and_die(node)
    step.save_and_die(3, strace=[])
    assert not re.search(r"getdents64\(\d+<[^>]*(logs|\.parts)>", step.trace.read_text())
    assert step.cost().calls < 50


@pytest.mark.parametrize("joined", [False, True], ids=["waiting", "in_the_log"])
def test_a_save_counts_beside_its_nodes_earlier_part_until_its_last_comes(job, step_of, joined):
    step = step_of(1000)
    run_all(step, (0, 1))
    if joined:
        job.iolens("recover")
    with step.running(1):
        step.save(1)
        for save in job.logs.glob(".*/*.save"):
            os.utime(save, (0, 0))
        assert read(job) == (3, False)
    assert read(job) == (3, False)
    job.iolens("recover")
    assert read(job) == (3, False)
    assert_joined(job)


def test_joins_and_readers_at_once_while_nodes_deliver_count_each_part_once(job, step_of):
    step = step_of(60)
    step.run(0)
    with ThreadPoolExecutor(3) as pool:
        look = lambda: job.iolens("recover") and read(job, job.log())  # noqa: E731
        readers = [pool.submit(look) for _ in range(9)]
        run_all(step, range(1, 60))
        assert all(1 <= reader.result()[0] <= 60 for reader in readers)
    assert read(job, 7) == (60, True)


def test_recover_on_one_of_many_nodes_leaves_the_log_alone(job, step_of):
    step = step_of(1000)
    step.run(0)
    before = job.log().read_bytes()
    with step.running(1) as task:
        task.kill()
    result = job.iolens("recover", env={"IOLENS_SPOOL_DIR": str(step.spool(1))})
    assert "where readers find it" in result.stderr
    assert job.log().read_bytes() == before
    assert read(job) == (2, False)


def test_a_node_of_many_survives_a_kill_at_every_step(job, step_of):
    step = step_of(1000)
    step.run(0)
    # Two processes, so that a staging folder can be half removed.
    with step.running(1) as first, step.running(1) as second:
        first.kill()
        second.kill()
    (kept := job.root / "kept").mkdir()
    # `cp` keeps the segments sparse.
    subprocess.run(["cp", "-a", job.root / "spools", job.logs, kept], check=True)
    recover = [tools.command(), "recover"]
    subprocess.run(step.on(1, recover, []), capture_output=True, check=True)
    for kill in kills(step):
        shutil.rmtree(job.logs)
        subprocess.run(["cp", "-a", *kept.iterdir(), job.root], check=True)
        for strace in (kill, None):
            subprocess.run(step.on(1, recover, strace), capture_output=True)
        assert read(job) == (3, False), kill
        job.iolens("recover")
        assert read(job) == (3, False), kill
        assert_joined(job)


def test_rank_0s_node_adds_a_later_part_to_the_log_itself(job, step_of):
    step = step_of(1000)
    for _ in range(2):
        step.run(0)
    assert read(job, shutil.copy(job.log(), job.root / "copy.iolens")) == (2, False)


def test_a_reader_that_cannot_trust_what_waits_says_so(job, step_of):
    run_all(step_of(1000), (0, 1))
    (hidden,) = job.logs.glob(".*.parts")
    # A folder that others may write is no more to be entered than another user's.
    hidden.chmod(0o777)
    assert "may lack data that lies beside it" in job.iolens("summary", job.log()).stderr
    hidden.chmod(0o700)
    assert job.iolens("summary", job.log()).stderr == ""


def test_a_log_with_every_rank_is_not_complete_while_more_waits_out_of_reach(job, step_of):
    run_all(step_of(2), (0, 1))
    assert read(job) == (2, True)
    key = job.log().stem.rpartition("_")[2]
    hidden = job.logs / f".{key}.parts"
    hidden.mkdir()
    hidden.chmod(0o777)
    assert read(job, job.log()) == (2, False)
