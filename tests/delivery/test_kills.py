"""A kill loses no completed call, and counts none twice, wherever it strikes."""

import contextlib
import random
import re
import shutil
from collections import Counter
from signal import SIGABRT, SIGKILL, SIGSEGV, SIGTERM

import pytest

from support import tools
from support.life import assert_whole, empty, writes

DEATHS = pytest.mark.parametrize("death", [SIGTERM, SIGKILL, SIGABRT, SIGSEGV], ids=repr)
# A kill before each of these leaves every state that the spool and the log folder go through.
STEPS = "mkdir,mkdirat,fchmod,ftruncate,fallocate,write,renameat,renameat2,unlinkat,rmdir"


@pytest.fixture
def family(build):
    return build("family")


def assert_killed(job, count, expected, complete=False):
    summary = job.summary()
    assert (summary["job"]["complete"], len(summary["killed"])) == (complete, count)
    assert writes(job) == {"a": expected}
    job.assert_tidy()


def kill_tree(job, family):
    """Leaves the segments of four processes, which wrote 31 bytes."""
    with job.start([family, "tree"]) as process:
        process.read_line()
        process.kill_group()


@DEATHS
def test_a_dead_workers_calls_are_in_the_log_that_its_parent_writes(job, family, death):
    job.run([family, "die", "worker", int(death)])
    assert_killed(job, 1, (7, 151), complete=death == SIGTERM)
    assert job.summary()["unfinished_calls"] == []


@DEATHS
def test_run_finishes_the_log_of_a_dead_root_and_dies_like_it(job, family, death):
    result = job.iolens("run", "--", family, "die", "root", int(death), status=-death)
    assert job.log().name in result.stderr
    assert_killed(job, 1, (6, 51))


def test_run_finishes_the_log_when_the_whole_tree_is_terminated(job, family):
    with job.start([tools.command(), "run", "--", family, "tree"], preload=False) as process:
        process.read_line()
        process.signal_group(SIGTERM)
        assert process.wait().status == -SIGTERM
    assert_killed(job, 4, (4, 31))


def test_recover_writes_the_log_of_a_killed_tree_and_is_safe_to_repeat(job, family):
    kill_tree(job, family)
    assert job.all_logs() == []
    assert job.iolens("recover").stdout == f"{job.log()}\n"
    assert job.iolens("recover").stdout == ""
    assert_killed(job, 4, (4, 31))


def test_the_log_names_the_call_that_had_not_returned(job, family):
    neighbour = job.build("neighbour", flags=["-shared", "-fPIC", "-ldl"])
    env = {"LD_PRELOAD": f"{tools.library()} {neighbour}", "NEIGHBOUR_STALLS": "1"}
    with job.start([family, "stuck"], env=env) as process:
        process.read_line()
        process.signal(SIGKILL)
        process.wait()
    job.iolens("recover")
    (call,) = job.summary()["unfinished_calls"]
    assert (call["pid"], call["layer"], call["operation"]) == (process.pid, "posix", "sync")
    assert call["file"] == str(job.data / "a")
    assert writes(job)["a"] == (1, 1)


def test_recover_leaves_a_live_job_alone(job, family):
    with job.start([family, "tree"]) as process:
        process.read_line()
        assert "left alone: 1" in job.iolens("recover").stderr
        assert job.all_logs() == []
        process.wait()
    assert_whole(job, {"a": (5, 131)})


def test_several_recovers_at_once_deliver_each_job_once(job, family):
    for _ in range(8):
        kill_tree(job, family)
    with contextlib.ExitStack() as stack:
        argv = [tools.command(), "recover"]
        running = [stack.enter_context(job.start(argv, preload=False)) for _ in range(6)]
        for result in [process.wait() for process in running]:
            assert result.status == 0, str(result)
    assert [job.files(log=log)["a"]["bytes_written"] for log in job.all_logs()] == [31] * 8
    assert job.spool_files() == []


def kill_at_each_step(job, argv, *, options=()):
    """Yields before a run that is traced, and then before each that is killed at one more step."""
    trace = job.root / "trace"
    strace = [tools.need("strace"), "-f", "-qq", "-o", trace, f"--trace={STEPS}", *options]
    yield lambda: job.run([*strace, *argv], preload=False)
    steps = Counter(re.findall(r"^(\d+) +(\w+)\(", trace.read_text(), re.MULTILINE))
    points = {(name, n + 1) for (_, name), count in steps.items() for n in range(count)}
    assert len(points) > 15
    for name, n in sorted(points):
        argv_killed = [*strace, f"--inject={name}:signal=KILL:when={n}", *argv]
        yield lambda killed=argv_killed: job.run(killed, preload=False, status=None, may_warn=True)


def test_recover_survives_a_kill_at_every_step(job, family):
    for attempt in kill_at_each_step(job, [tools.command(), "recover"]):
        empty(job)
        kill_tree(job, family)
        attempt()
        job.iolens("recover")
        assert_killed(job, 4, (4, 31))


@pytest.mark.parametrize("scenario", [["relay"], ["exec", "execv", "root"], ["daemon", "fork"]])
def test_folds_and_exits_survive_a_kill_at_every_step(job, family, scenario):
    preload = ["-E", f"LD_PRELOAD={tools.library()}"]
    for attempt in kill_at_each_step(job, [family, *scenario], options=preload):
        empty(job)
        attempt()
        job.iolens("recover")
        size = (job.data / "a").stat().st_size if (job.data / "a").exists() else 0
        if size or job.all_logs():
            assert job.summary()["layers"]["posix"]["bytes_written"] == size
            job.assert_tidy()
        assert job.spool_files() == []


def test_counts_that_wait_for_the_next_image_survive_a_kill_at_every_step(job, family):
    # The first command is too short for a log so far, and the second gives its job one.
    job.env["SLURM_JOB_ID"] = "7"
    options = ["-E", f"LD_PRELOAD={tools.library()}", "-E", "IOLENS_MIN_SECONDS=1000"]
    first = ["sh", "-c", "echo >a; LD_PRELOAD= exec true"]
    for attempt in kill_at_each_step(job, first, options=options):
        empty(job)
        attempt()
        job.run([family, "append", "a", 10])
        job.iolens("recover")
        assert writes(job)["a"][1] == (job.data / "a").stat().st_size
        job.assert_tidy()


def test_a_cut_segment_is_owned_up_to_and_the_others_are_kept(job, family):
    kill_tree(job, family)
    with next(job.spool.rglob("*.segment")).open("r+b") as segment:
        segment.truncate(5000)
    job.iolens("recover")
    assert writes(job)["a"] in [(3, 21), (3, 30)]
    assert job.summary()["processes"]["lost_calls"] == 1
    job.assert_tidy()


def test_recover_leaves_the_segments_of_an_older_release_in_place_and_says_so(job, family):
    kill_tree(job, family)
    for path in job.spool.rglob("*.segment"):
        with path.open("r+b") as segment:
            segment.write(b"iolseg\x02")
    assert "written by another release of iolens" in job.iolens("recover", status=1).stderr
    assert (len(list(job.spool.rglob("*.segment"))), job.all_logs()) == (4, [])


def test_damaged_segments_give_no_panic_or_hang(job, family):
    kill_tree(job, family)
    (victim, *_), chance = sorted(job.spool.rglob("*.segment")), random.Random(3)
    for segment in job.spool.rglob("*.segment"):
        with segment.open("r+b") as file:
            file.truncate(16384)
    sound, kept = victim.read_bytes(), shutil.copytree(job.spool, job.root / "kept")
    used = [at for at in range(8, len(sound), 4) if any(sound[at : at + 4])]
    for _ in range(100):
        empty(job)
        shutil.copytree(kept, job.spool, dirs_exist_ok=True)
        damaged = bytearray(sound)
        for at in chance.sample(used, 3):
            other = chance.choice(used)
            damage = [b"\xff" * 4, chance.randbytes(4), sound[other : other + 4]]
            damaged[at : at + 4] = chance.choice(damage)
        victim.write_bytes(damaged)
        job.iolens("recover")
        job.iolens("summary", job.log())
        job.assert_tidy()


@pytest.mark.parametrize("scheduler", [{}, {"SLURM_JOB_ID": "7"}], ids=["tree", "batch"])
def test_many_processes_with_no_spool_add_to_one_log_at_once(job, family, scheduler):
    (job.root / "obstacle").touch()
    env = {"IOLENS_SPOOL_DIR": str(job.root / "obstacle" / "spool"), **scheduler}
    (warning,) = job.run([family, "crowd", 40], env=env, may_warn=True).warnings
    assert "cannot use the spool" in warning
    assert writes(job) == {"a": (40, 400)}
    job.iolens("recover")
    assert_whole(job, {"a": (40, 400)})


def test_many_processes_that_end_at_once_fold_each_other_once(job, family):
    job.run([family, "crowd", 100])
    assert_whole(job, {"a": (100, 1000)})


def test_a_killed_process_that_had_no_segment_file_is_owned_up_to(job):
    job.run(
        [job.build("harm", flags=["-ldl", "-Wl,-z,now"]), "worker_without_descriptors_is_killed"]
    )
    summary = job.summary()
    assert (summary["job"]["complete"], summary["processes"]["lost_calls"]) == (False, 1)
