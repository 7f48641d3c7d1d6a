"""Another user can neither read what we record nor steer our writes."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from signal import SIGKILL

import pytest

from support import tools
from support.job import Job
from support.life import writes

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.fixture
def job(build):
    """A job in folders that all users share, with copies of the programs that all can run."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as a second user")
    tools.need("setpriv")
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder).resolve(), build)
        job.root.chmod(0o755)
        job.logs.mkdir()
        for shared in (job.data, job.spool, job.logs):
            shared.chmod(0o1777)
        for program in (tools.library(), build("family")):
            shutil.copy(program, job.root)
        yield job


def family_as_nobody(job, *scenario, umask="022"):
    line = f'umask {umask}; LD_PRELOAD={job.root}/libiolens.so exec "$@"'
    return [*AS_NOBODY, "sh", "-c", line, "sh", job.root / "family", *scenario]


def plant(job, path, what):
    """Has another user take `path`. Returns a check that nothing was written through it."""
    bait = job.root / "bait"
    bait.mkdir(mode=0o700, exist_ok=True)
    if what == "link":
        path.symlink_to(bait)
    elif what == "file":
        path.touch()
    else:
        path.mkdir()
    os.lchown(path, NOBODY, NOBODY)

    def check():
        assert path.lstat().st_uid == NOBODY
        assert not (path.read_bytes() if what == "file" else list(path.iterdir()))

    return check


@pytest.mark.parametrize("umask", ["000", "777"])
def test_segments_and_logs_are_private_whatever_the_umask(job, umask):
    job.logs /= "below"
    job.env["IOLENS_LOG_DIR"] = str(job.logs)
    with job.start(family_as_nobody(job, "tree", umask=umask), preload=False) as process:
        process.read_line()
        assert len(list(job.spool.rglob("*.segment"))) == 4
        assert {path.stat().st_mode & 0o777 for path in job.spool.rglob("*")} == {0o700, 0o600}
        assert process.wait().stderr == ""
    assert job.log().stat().st_mode & 0o777 == 0o600
    assert writes(job) == {"a": (5, 131)}


@pytest.mark.parametrize("what", ["folder", "link", "file"])
def test_what_is_planted_as_our_spool_is_not_used(job, what):
    untouched = plant(job, job.spool / "iolens-0", what)
    result = job.run([job.root / "family", "fork", "fork"], may_warn=True)
    assert ["cannot use the spool" in line for line in result.warnings] == [True]
    job.iolens("recover")
    untouched()
    assert writes(job) == {"a": (8, 1331)}


@pytest.mark.parametrize("what", ["folder", "link", "file"])
@pytest.mark.parametrize("name", ["parts", "log"])
def test_what_is_planted_in_the_log_folder_is_passed_over(job, name, what):
    # All commands of a scheduler's job share a key and a log, so the first gives the names away.
    job.env["SLURM_JOB_ID"] = "7"
    argv = [job.root / "family", "append", "a", 10]
    job.run(argv)
    log = job.log()
    log.unlink()
    planted = log if name == "log" else job.logs / f".{log.stem[-16:]}.parts"
    untouched = plant(job, planted, what)
    job.run(argv)
    job.run(argv)
    untouched()
    (ours,) = set(job.all_logs()) - {planted}
    assert job.files(log=ours)["a"]["bytes_written"] == 20


def test_a_trees_log_takes_another_name_if_its_own_is_planted(job):
    with job.start([job.root / "family", "unprofiled", "orphan", "/bin/true"]) as process:
        process.read_line()
        log = job.log()
        log.unlink()
        untouched = plant(job, log, "link")
        assert process.wait().stderr == ""
    untouched()
    (ours,) = set(job.logs.iterdir()) - {log}
    assert job.files(log=ours)["a"]["bytes_written"] == 100


def test_recover_as_root_has_only_the_rights_of_each_spools_owner(job):
    job.run(family_as_nobody(job, "die", "root", int(SIGKILL)), preload=False, status=-SIGKILL)
    job.logs.chmod(0o755)
    assert "Permission denied" in job.iolens("recover", status=1).stderr
    assert job.all_logs() == []
    job.logs.chmod(0o1777)
    job.iolens("recover")
    assert (job.log().stat().st_uid, job.log().stat().st_gid) == (NOBODY, NOBODY)
    assert writes(job) == {"a": (6, 51)}
    job.assert_tidy()


@pytest.mark.parametrize("mode", [0o755, 0o1777], ids=["own_folder", "shared_folder"])
@pytest.mark.parametrize("who", ["child", "exec"])
def test_a_child_that_changes_its_user_is_unharmed_and_owned_up_to(job, who, mode):
    job.logs.chmod(mode)
    env = {"LD_PRELOAD": str(job.root / "libiolens.so")}
    assert job.run([job.root / "family", "change_user", who], env=env).stderr == ""
    (ours,) = [log for log in job.all_logs() if log.stat().st_uid == 0]
    assert job.files(log=ours)["a"]["bytes_written"] == 101
    assert not job.summary(ours)["job"]["complete"]
    assert job.spool_files() == []


def test_a_root_that_changes_its_user_leaves_its_counts_to_recover(job):
    assert job.run([job.root / "family", "change_user", "root"]).stderr == ""
    job.iolens("recover")
    assert writes(job) == {"a": (2, 11)}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_top_shows_root_everybodys_jobs_and_a_user_only_their_own(job):
    command = shutil.copy(tools.command(), job.root)
    top = [command, "top", "--json", "-d", "0.1"]
    with job.start(family_as_nobody(job, "tree"), preload=False) as process:
        process.read_line()
        (seen,) = json.loads(job.run(top, preload=False).stdout)["jobs"]
        assert (seen["processes"], seen["bytes_written"]) == (4, 31)
        stranger = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"]
        assert json.loads(job.run([*stranger, *top], preload=False).stdout)["jobs"] == []
        process.wait()
