"""`iolens export --append` on real logs, as pyarrow reads its tables."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import stat
from collections import Counter

import pyarrow.parquet as pq
import pytest

from support import tools
from support.darshan_samples import sample

TABLES = "jobs,findings,mounts,mount_load"


def line(job, *options):
    return [tools.command(), "export", job.logs, "-o", "tables", "--append", *options]


def append(job, *options, **more):
    return job.run(line(job, *options), preload=False, may_warn=True, **more)


def rows(table):
    """Its rows in any order, without the column that the folders' names give."""
    return Counter(
        tuple(one.values())
        for one in table.select([name for name in table.column_names if name != "day"]).to_pylist()
    )


def assert_as_if_exported_at_once(job, names=None):
    shutil.rmtree(job.data / "flat", ignore_errors=True)
    job.iolens("export", job.logs, "-o", "flat/", *(["-t", names] if names else []))
    for flat in (job.data / "flat").iterdir():
        by_day = pq.read_table(job.data / "tables" / flat.stem)
        assert rows(by_day) == rows(pq.read_table(flat)), flat.stem


def step(job, number, script):
    job.calls(script, env={"SLURM_JOB_ID": str(number)})


def test_only_new_logs_are_opened_and_a_log_that_grew_is_replaced(job):
    step(job, 1, "open a; write 100")
    shutil.copy(sample("ior_hdf5_example"), job.logs)
    assert "2 new or changed logs added, 0 there" in append(job).stdout
    old = set(job.logs.glob("*.*n*"))
    step(job, 2, "open b; write 20")
    trace = [tools.need("strace"), "-f", "-o", "opened", "-e", "trace=open,openat"]
    result = job.run([*trace, *line(job)], preload=False)
    assert "1 new or changed log added, 2 there" in result.stdout
    opened = (job.data / "opened").read_text()
    assert [log.name in opened for log in job.all_logs()] == [
        log not in old for log in job.all_logs()
    ]
    assert "ior_hdf5" not in opened

    # A batch script's later commands leave parts beside its log, and `recover` joins those.
    for more in ("open a; write 3", "open c; write 4"):
        step(job, 1, more)
        assert "1 new or changed log added" in append(job).stdout
    assert_as_if_exported_at_once(job)
    job.iolens("recover")
    append(job)
    assert_as_if_exported_at_once(job)
    jobs = pq.read_table(job.data / "tables/jobs").to_pylist()
    assert {one["job_id"]: one["bytes_written"] for one in jobs if one["format"] == "iolens"} == {
        "1": 107,
        "2": 20,
    }


def test_a_large_table_is_carried_over_whole_and_can_lose_a_log(job):
    many = "import os\nfor n in range(9000): os.close(os.open(f'f{n}', os.O_CREAT))"
    job.run([tools.PYTHON_BIN / "python", "-c", many], env={"SLURM_JOB_ID": "1"})
    for number in (2, 3, 2):
        append(job, "-t", "files")
        step(job, number, "open a; write 1")
    append(job)
    assert {path.name for path in (job.data / "tables").glob("[a-z]*")} == {
        "jobs",
        "files",
        "exported",
    }
    assert_as_if_exported_at_once(job, "jobs,files")
    assert "3 new or changed logs" in append(job, "-t", "mounts").stdout
    assert_as_if_exported_at_once(job, "jobs,files,mounts")


@pytest.mark.parametrize(
    "calls", ["?rename,?renameat,?renameat2", "fsync", "?mkdir,?mkdirat", "write"]
)
def test_a_kill_at_any_step_leaves_whole_days_and_the_next_run_finishes(job, calls):
    def written():
        result = job.iolens("site", "tables", "--json", "--by", "mount")
        site = json.loads(result.stdout)
        return site["total"]["bytes_written"], sum(one["bytes_written"] for one in site["rows"])

    step(job, 1, "open a; write 100")
    append(job, "-t", TABLES)
    shutil.copytree(job.data / "tables", job.data / "before")
    step(job, 1, "open a; write 20")
    step(job, 2, "open b; write 3")
    append(job)
    assert written() == (123, 123)
    expected = {name: rows(pq.read_table(job.data / "tables" / name)) for name in TABLES.split(",")}
    for nth in itertools.count(1):
        shutil.rmtree(job.data / "tables")
        shutil.copytree(job.data / "before", job.data / "tables")
        kill = f"inject={calls}:signal=KILL:when={nth}"
        strace = [tools.need("strace"), "-o", "/dev/null", "-e", f"trace={calls}", "-e", kill]
        if job.run([*strace, *line(job)], preload=False, status=None).status == 0:
            break
        # The second job may have started on the next day, which is a commit of its own.
        assert written() in [(100, 100), (120, 120), (123, 123)]
        append(job)
        assert {
            name: rows(pq.read_table(job.data / "tables" / name)) for name in expected
        } == expected
        assert [path.name for path in (job.data / "tables").glob(".*")] == [".lock"]
    assert nth > 3


def test_runs_at_the_same_time_take_turns(job):
    for number in (1, 2, 3):
        step(job, number, "open a; write 100")
    (job.data / "tables").mkdir()
    with contextlib.ExitStack() as stack, (job.data / "tables/.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        both = ["sh", "-c", 'exec "$@" 2>&1', "sh", *line(job)]
        runs = [stack.enter_context(job.start(both, preload=False)) for _ in range(2)]
        assert all("waiting for another export" in run.read_line() for run in runs)
        fcntl.flock(lock, fcntl.LOCK_UN)
        assert sorted(run.read_line().split()[1] for run in runs) == ["0", "3"]
    assert_as_if_exported_at_once(job)


def test_a_broken_log_is_named_and_keeps_the_rows_that_it_had(job):
    step(job, 1, "open a; write 100")
    log = job.log()
    append(job)
    log.write_bytes(log.read_bytes()[:-1])
    (job.logs / "gone.iolens").symlink_to("nowhere")
    step(job, 2, "open a; write 5")
    result = append(job)
    assert result.stdout.endswith("1 new or changed log added, 0 there already, 2 skipped\n")
    assert len(result.stderr.splitlines()) == 2
    assert f"{log.name} is cut short" in result.stderr
    assert sorted(pq.read_table(job.data / "tables/jobs")["bytes_written"].to_pylist()) == [5, 100]

    table = min((job.data / "tables/jobs").glob("*/*"))
    table.write_bytes(table.read_bytes()[:-9])
    assert (
        f"cannot read the table tables/jobs/{table.parent.name}"
        in job.iolens("site", "tables", status=1).stderr
    )


def test_a_day_from_an_earlier_release_gains_the_columns_that_it_lacks(job):
    log = sample("ior_hdf5_example")
    job.logs.mkdir()
    shutil.copy(log, job.logs)
    append(job, "-t", "jobs")
    (path,) = (job.data / "tables/jobs").glob("*/*")
    pq.write_table(pq.ParquetFile(path).read().drop_columns("ranks"), path)
    shutil.copy(log, job.logs / "second.darshan")
    append(job)
    assert set(pq.read_table(path)["ranks"].to_pylist()) == {None, 4}


def test_tables_are_private_unless_their_folder_passes_on_a_group(job):
    def modes():
        return {
            stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (job.data / "tables").rglob("*")
        }

    step(job, 1, "open a; write 100")
    umask = os.umask(0o022)
    try:
        append(job)
        assert modes() == {0}
        shutil.rmtree(job.data / "tables")
        (job.data / "tables").mkdir()
        (job.data / "tables").chmod(0o2750)
        append(job)
        assert modes() == {0o50, 0o40}
    finally:
        os.umask(umask)


def test_wrong_usage_says_what_append_needs(job):
    for options in (["-f", "csv", "-o", "out"], ["-o", "one.parquet"], ["-o", "-"]):
        assert (
            "Parquet tables in a folder"
            in job.iolens("export", "--append", *options, status=2).stderr
        )
    assert "--output" in job.iolens("export", "--append", status=2).stderr
