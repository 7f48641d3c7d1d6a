"""What jobs and readers ask of the log folder, and what an earlier release left in it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from support import tools
from support.life import assert_eight_operations_on_average, operations, writes

WRITE = "open a; write 100; close"
SCRIPT = {"SLURM_JOB_ID": "7"}
STEP = {**SCRIPT, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
RELEASED = tools.ROOT / "tests" / "data" / "released-parts.tar.gz"


def contents(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


@pytest.mark.parametrize("group", ["none", "4321" if os.geteuid() == 0 else str(os.getegid())])
def test_a_scripts_commands_make_few_operations(job, group):
    (job.data / "b").write_bytes(bytes(10))
    loop = "for n in $(seq 200); do LD_PRELOAD=$PRELOAD cp b c; done"
    made = operations(job, loop, {**SCRIPT, "IOLENS_LOG_GROUP": group})
    assert_eight_operations_on_average(made, 200)
    assert job.summary()["layers"]["posix"]["bytes_written"] == 2000
    assert job.summary()["job"]["complete"]
    assert job.spool_files() == []


@pytest.mark.parametrize("env", [{}, SCRIPT, STEP], ids=["tree", "script", "step"])
def test_a_job_never_lists_the_log_folder(job, env):
    line = f"LD_PRELOAD=$PRELOAD {job.build('calls')} '{WRITE}'"
    made = operations(job, f"{line}; {line}", env)
    assert made
    assert not [it for it in made if re.search(rf"getdents64\(\d+<{job.logs}>", it)]


@pytest.mark.parametrize("env", [{}, SCRIPT], ids=["tree", "script"])
@pytest.mark.parametrize(
    "line", ["/bin/echo", "IOLENS_MIN_SECONDS=1000 cp b c", "IOLENS_MPI_ONLY=1 cp b c"]
)
def test_a_job_that_leaves_no_log_does_not_touch_the_folder(job, env, line):
    (job.data / "b").write_bytes(bytes(10))
    assert operations(job, f"LD_PRELOAD=$PRELOAD {line}", env) == []


def test_a_step_on_several_nodes_that_starts_no_mpi_does_not_touch_the_folder(job):
    (job.data / "b").write_bytes(bytes(10))
    env = {**STEP, "SLURM_STEP_NUM_NODES": "2", "IOLENS_MPI_ONLY": "1"}
    assert operations(job, "LD_PRELOAD=$PRELOAD cp b c", env) == []


def test_nor_does_a_command_that_is_run_with_the_library_disabled(job):
    assert operations(job, f"{tools.command()} run true", {"IOLENS_DISABLE": "1"}) == []


def test_a_draft_is_synced_before_it_replaces_a_log_but_a_new_log_is_not(job):
    def steps(env):
        made = operations(job, f"LD_PRELOAD=$PRELOAD {job.build('calls')} '{WRITE}'", env)
        words = {"sync": r"fdatasync\(", "log": r'rename.*\.iolens"', "part": r'unlink.*\.part"'}
        return [step for it in made for step, word in words.items() if re.search(word, it)]

    assert steps({}) == ["log"]
    steps(STEP)
    assert steps({**STEP, "SLURM_PROCID": "1"}) == ["sync", "log", "part"]


def test_a_command_that_closes_standard_error_at_its_exit_visits_the_folder_once(job):
    (job.data / "b").write_bytes(bytes(10))
    made = operations(job, "LD_PRELOAD=$PRELOAD cat b", {})
    assert len({line.split()[0] for line in made}) == 1


def test_recover_ends_with_a_message_wherever_its_memory_runs_out(job):
    many = "import os\nfor _ in range(20000):\n name = os.urandom(16).hex()\n"
    many += " open(name, 'w').write('x'); os.unlink(name)"
    for job_id in "12":
        job.run([sys.executable, "-ISc", many], env={"SLURM_JOB_ID": job_id})
        job.calls(WRITE, "raise 9", env={"SLURM_JOB_ID": job_id}, status=-9)
    said = ""

    def limited(kilobytes, command):
        argv = ["sh", "-c", f'ulimit -d {kilobytes}; exec "$0" {command}', tools.command()]
        return job.run(argv, preload=False, may_warn=True, status=None)

    # With less, the loader cannot start the command.
    least = next(size for size in range(1000, 9000, 250) if limited(size, "-V").status == 0)
    for kilobytes in range(least, least + 2500, 250):
        result = limited(kilobytes, "recover")
        assert result.status in (0, 1), str(result)
        said += result.stderr
    assert "The writer ran out of memory" in said
    job.iolens("recover")
    assert [job.files(log=log)["a"]["bytes_written"] for log in job.all_logs()] == [100, 100]


def test_readers_see_waiting_parts_and_change_nothing(job):
    # A step that says it has many nodes leaves all its parts but rank 0's.
    step = {**STEP, "SLURM_STEP_NUM_TASKS": "40", "SLURM_STEP_NUM_NODES": "40"}
    for rank, has_log in ((1, False), (0, True), (2, True)):
        job.calls(WRITE, env={**step, "SLURM_PROCID": str(rank)})
        before = contents(job.logs)
        assert bool(job.all_logs()) == has_log
        for reader in (["jobs"], ["diagnose"], ["parse", 7], ["export", "-t", "jobs", job.logs]):
            assert job.iolens(*reader).stdout
        summary = json.loads(job.iolens("summary", "--json", 7).stdout)
        assert contents(job.logs) == before
    assert summary["layers"]["posix"]["bytes_written"] == 300


def test_a_reader_names_a_local_folder_as_the_cause_of_missing_nodes(job):
    kind = job.run(["stat", "-fc%T", job.root], preload=False).stdout.strip()
    if kind not in ("ext2/ext3", "xfs", "btrfs", "tmpfs", "overlayfs"):
        pytest.skip("the tests' folder is not on a local file system")
    job.calls(WRITE, env=STEP)
    assert "its folder is local to this node" in job.iolens("summary").stderr
    job.calls(WRITE, env={**STEP, "SLURM_PROCID": "1"})
    assert job.iolens("summary").stderr == ""


def test_the_log_group_reads_a_scripts_parts_without_a_right_to_write(site):
    if os.geteuid() != 0:
        pytest.skip("only root can act as a second user")
    job, reader = site.job, ["setpriv", "--reuid=1234", "--regid=4321", "--clear-groups"]
    job.logs.mkdir(mode=0o755, exist_ok=True)
    env = {**SCRIPT, "IOLENS_LOG_GROUP": "4321", "IOLENS_LOG_DIR": str(job.logs)}
    for _ in range(4):
        job.calls(WRITE, env=env)
    command = shutil.copy(tools.command(), job.root)
    result = job.run([*reader, command, "summary", "--json", job.log()], preload=False)
    assert json.loads(result.stdout)["layers"]["posix"]["bytes_written"] == 400


def test_a_large_log_is_not_rewritten_for_a_scripts_small_commands(job):
    many = "import os\nfor _ in range(8000): open(os.urandom(8).hex(), 'w').write('x')"
    job.run([sys.executable, "-ISc", many], env=SCRIPT)
    before = job.log().stat().st_ino
    while not list(job.logs.glob(".*/*.sum")):
        job.calls(WRITE, env=SCRIPT)
        assert job.log().stat().st_ino == before
    assert not list(job.logs.glob(".*/*.part"))
    seen = writes(job)["a"]
    job.iolens("recover")
    assert writes(job)["a"] == seen
    job.assert_tidy()


def test_a_process_that_has_unshared_its_pid_namespace_can_still_fork(job):
    if subprocess.run(["unshare", "--pid", "true"]).returncode != 0:
        pytest.skip("this user may not make a PID namespace")
    line = "echo x >a; exec unshare --pid env -u LD_PRELOAD sh -c '/bin/echo forked; :'"
    assert job.run(["sh", "-c", line], env={"IOLENS_INCLUDE": "/"}).stdout == "forked\n"


@pytest.mark.parametrize(
    ("job_id", "nodes"),
    [(1, 3), (2, 2), (3, 3)],
    ids=["a_log_and_parts", "parts_alone", "a_log_with_a_save_and_its_nodes_part"],
)
def test_what_an_earlier_release_left_waiting_is_read_and_joined(job, job_id, nodes):
    """Each node of three steps on 40 nodes read 100 bytes."""
    with tarfile.open(RELEASED) as archive:
        archive.extractall(job.logs, filter="data")
    read = lambda log: json.loads(job.iolens("summary", "--json", log).stdout)  # noqa: E731
    assert read(job_id)["layers"]["posix"]["bytes_read"] == 100 * nodes
    job.iolens("recover")
    assert not list(job.logs.glob(".*.parts"))
    (log,) = job.logs.glob(f"*_{job_id}.0_*.iolens")
    assert read(log)["layers"]["posix"]["bytes_read"] == 100 * nodes
