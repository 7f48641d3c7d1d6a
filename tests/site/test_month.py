"""`iolens site` on generated months: what it finds of what was planted, its page, and the same
figures from DuckDB and Spark."""

import json
import os
import platform
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from support import tools
from support.browser import chromium
from support.darshan_samples import packaged
from support.month import DAY, START, Month, Score

SQL = tools.ROOT / "contrib" / "spark"
KINDS = ["user", "account", "partition", "program", "mount", "finding"]
VIEWS = ["site_rows", "mount_users", "worth_a_call", "forecasts"]
PERIOD = [datetime.fromtimestamp(START + day * DAY, UTC).isoformat() for day in (3, 8)]


def site(job, *arguments):
    return json.loads(job.iolens("site", "--json", *arguments).stdout)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The tables of ten days."""
    folder = tmp_path_factory.mktemp("tables")
    Month(7, jobs=3000, days=10).write(folder)
    return folder


@pytest.fixture
def real(job):
    """The tables that `export` makes of real logs of both kinds."""
    for number, step in [(1, 0), (1, 1), (2, 0)]:
        slurm = {"SLURM_JOB_ID": str(number), "SLURM_STEP_ID": str(step), "SLURM_PROCID": "0"}
        held = {"SLURM_JOB_NUM_NODES": "3", "SLURM_JOB_ACCOUNT": "physics", "SLURM_NTASKS": "1"}
        job.calls("open a", "2000* write 10", env=slurm | held)
    job.calls("open a", "2000* write 10", env={"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "3"})
    for log in packaged():
        shutil.copy(log, job.logs)
    job.iolens("export", job.logs, "-o", "tables", "--append")
    return job.data / "tables"


def test_planted_incidents_and_runs_are_found_and_the_ranges_hold(job):
    score = Score()
    for seed in (2001, 2002):
        month, tables = Month(seed), job.data / str(seed)
        month.write(tables)
        answers = site(job, tables)
        score.add(month, answers)
        score.add_forecasts(tables, site(job, tables, "--until", str(START + 20 * DAY)))
        check = answers["forecast_check"]
        assert list(check["held"].values()) == pytest.approx([check["chance"]] * 5, abs=0.02)
    assert score.incidents_found >= 0.7 * score.incidents > 0, score
    assert score.false_incidents <= 1, score
    assert score.culprits_named >= 0.8 * score.culprits > 0, score
    assert score.unusual_found >= 0.7 * score.unusual > 0, score
    assert score.false_unusual <= 0.01 * score.jobs, score
    assert score.ranges_held == pytest.approx(score.chances, rel=0.05), score


def assert_agree(job, tables, options, views):
    """The engine's rows of each of VIEWS have the figures of `iolens site`."""

    def assert_same(theirs, ours):
        shared = {name: value for name, value in ours.items() if name in theirs}
        assert len(shared) >= 3
        for name, value in shared.items():
            is_float = isinstance(value, float)
            assert theirs[name] == (pytest.approx(value, 1e-9, 1e-9) if is_float else value), name

    rows, users, calls, forecasts = views
    for kind in KINDS:
        answers = site(job, tables, "--by", kind, *options)
        theirs = {row["key"]: row for row in rows if row["kind"] == kind}
        assert theirs.keys() == {row["key"] for row in answers["rows"]} != set()
        for row in answers["rows"]:
            assert row.keys() <= theirs[row["key"]].keys()
            assert_same(theirs[row["key"]], row)
    for mount in answers["mounts"]:
        theirs = {row["key"]: row for row in users if row["mount"] == mount["mount"]}
        for row in mount["most_bytes"] + mount["most_metadata_calls"]:
            assert_same(theirs[row["key"]], row)
        most = sorted((row["metadata_calls"] for row in theirs.values()), reverse=True)[:10]
        assert [row["metadata_calls"] for row in mount["most_metadata_calls"]] == [
            *filter(None, most)
        ]
    for theirs, ours in zip(calls, answers["worth_a_call"], strict=True):
        assert_same(theirs, ours)
    ranges = {(one["user"], one["program"], one["ranks"]): one for one in answers["forecasts"]}
    assert len(forecasts) == 5 * len(ranges)
    for row in forecasts:
        ours = ranges[row["user_name"], row["program"], row["ranks"]][row["name"]]
        # Bytes and calls are whole in the JSON, and a median may lie between two.
        error = 1e-9 if row["name"].endswith("_s") else 0.5
        assert {name: row[name] for name in ours} == pytest.approx(ours, abs=error)


def from_duckdb(tables, **variables):
    # It would fetch extensions that it lacks.
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2}) as engine:
        for name, value in {"tables": str(tables), **variables}.items():
            engine.execute(f"SET VARIABLE {name} = ?", [value])
        for name in ("duckdb.sql", "site.sql"):
            engine.execute((SQL / name).read_text())
        return [engine.sql(f"FROM {view}").to_arrow_table().to_pylist() for view in VIEWS]


def test_duckdb_gives_the_same_figures(job, small, real):
    since, until = PERIOD
    views = from_duckdb(small, since_time=since, until_time=until, ranks_per_node=8)
    assert_agree(job, small, ["--since", since, "--until", until, "--ranks-per-node", "8"], views)
    assert_agree(job, real, [], from_duckdb(real))


@pytest.mark.spark
def test_spark_gives_the_same_figures(job, small, real):
    prefix = tools.ROOT / ".venv" / "spark"
    submit = shutil.which("spark-submit", path=os.environ.get("SPARK_BIN", prefix / "bin"))
    submit = submit or tools.lacking("PySpark is not installed; `make test-spark` does that")
    # Its Snappy would load its build for musl on any machine that has musl's loader too.
    (jar,) = Path(submit).parents[1].glob("lib/*/site-packages/pyspark/jars/snappy-java-*.jar")
    with zipfile.ZipFile(jar) as archive:
        name = f"org/xerial/snappy/native/Linux/{platform.machine()}/libsnappyjava.so"
        snappy = Path(archive.extract(name, job.root)).parent
    settings = {
        "driver.extraJavaOptions": f"-Dorg.xerial.snappy.lib.path={snappy}",
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "ui.enabled": "false",
        "sql.shuffle.partitions": "2",
        "local.dir": job.env["TMPDIR"],
    }
    spark = [
        submit,
        "--master=local[2]",
        *(f"--conf=spark.{name}={value}" for name, value in settings.items()),
    ]
    env = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PATH": f"{Path(submit).parent}:{job.env['PATH']}",
    }
    chosen = ["--since", PERIOD[0], "--until", PERIOD[1], "--ranks-per-node", "8"]
    for tables, options in [(small, chosen), (real, [])]:
        queries = [f"SELECT * FROM {view}" for view in VIEWS]
        # The hash has it decode every column of every table.
        whole = "SELECT count(*) AS n, max(hash(*)) FROM parquet.`{}`"
        folders = sorted(tables.glob("[a-z]*"))
        queries += [whole.format(folder) for folder in folders]
        result = job.run(
            [*spark, SQL / "run.py", tables, *queries, *options],
            preload=False,
            env=env,
            timeout=900,
        )
        views = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
        assert_agree(job, tables, options, views[: len(VIEWS)])
        counts = [rows[0]["n"] for rows in views[len(VIEWS) :]]
        assert counts == [pq.read_table(folder).num_rows for folder in folders]


def test_real_logs_give_their_account_and_the_same_totals_by_mount(job, real):
    (row,) = (one for one in site(job, real, "--by", "account")["rows"] if one["key"] == "physics")
    assert (row["jobs"], row["bytes_written"]) == (2, 60_000)
    ours = [one for one in pq.read_table(real / "jobs").to_pylist() if one["format"] == "iolens"]
    assert {one["nodes"] for one in ours} == {3}
    answers = site(
        job,
        real,
        "--by",
        "mount",
        "--since",
        str(int(min(one["start_time"] for one in ours).timestamp())),
    )
    for name in ("bytes_written", "metadata_calls"):
        assert sum(row[name] for row in answers["rows"]) == answers["total"][name] > 0


def test_the_page_has_the_answers_and_keeps_names_as_text(job, small, tmp_path):
    name = "<script>alert(1)<\\script>\x1b"
    job.run(["bash", "-c", 'exec -a "$0" "$1" "open a; write 1"', name, job.build("calls")])
    assert "\x1b" not in job.iolens("site").stdout + job.iolens("site", "--by", "program").stdout
    assert job.iolens("site", "-o", "odd.html").stdout == "odd.html\n"
    answers = site(job, small, "-o", "page.html")
    with chromium(tmp_path) as browser:
        browser.open(job.data / "odd.html")
        assert name.replace("\x1b", "\\x1b") in browser.texts("#calls td")
        assert browser.texts("script") == []
        for width in (1280, 400):
            browser.open(job.data / "page.html", width)
            assert browser.run("return document.documentElement.scrollWidth") <= width
        assert browser.complaints() == []
        assert browser.requests() == [(job.data / "page.html").as_uri()]
        jobs = [row[0] for row in browser.rows("#calls tbody tr")]
        assert jobs == [one["job_id"] for one in answers["worth_a_call"]]
        assert len(browser.texts("#incidents li")) == len(answers["incidents"]) > 0
        assert len(browser.texts(".band")) == 2 * len(answers["incidents"])
        assert browser.texts("#load h3") == [one["mount"] for one in answers["mounts"]]


def test_an_empty_folder_or_period_and_missing_tables_are_named(job, small):
    assert "no logs or tables in" in job.iolens("site", job.data, status=1).stderr
    assert "cannot list absent" in job.iolens("site", "absent", status=1).stderr
    assert "No job in" in job.iolens("site", small, "--until", "2001-01").stdout
    assert site(job, small, "--since", "2090-01", "-o", "page.html")["rows"] == []
    job.calls("open a; write 1")
    job.iolens("export", "-o", "few", "-t", "jobs,files")
    assert "lacks the table findings" in job.iolens("site", "few", status=1).stderr
