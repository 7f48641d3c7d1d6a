"""`iolens export`, as pyarrow and Perfetto's message definitions read it."""

import csv
import itertools
import json
import re
import shlex
import shutil
from collections import Counter

import darshan
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

from support import tools
from support.darshan_samples import sample
from support.perfetto_trace import PerfettoTrace
from support.terminal import Terminal

TRACED = sample("ior_hdf5_example")
SMALL_WRITES = sample("shane_macsio")
ODD = 'a,"b"\n\x1b\udcff'
SCRIPT = ["open a; write 100; write 100; pread 50 0; close", f"open {ODD}; write 7; close"]


def export(job, *arguments, **options):
    return job.iolens("export", *arguments, **options)


def tables(folder):
    return {path.stem: pq.read_table(path) for path in folder.glob("*.parquet")}


def total(rows, column, **where):
    return sum(row[column] for row in rows if where.items() <= row.items())


def test_parquet_has_the_figures_of_the_run_and_every_counter_of_the_summary(job):
    job.calls(*SCRIPT, env={"SLURM_JOB_ID": "77"})
    printed = export(job, "77", "-o", "out").stdout.splitlines()
    assert sorted(printed) == sorted(f"out/{path.name}" for path in (job.data / "out").iterdir())
    found = {name: table.to_pylist() for name, table in tables(job.data / "out").items()}
    summary = job.summary()

    (row,) = found["jobs"]
    assert (row["job_id"], row["program"], row["log"]) == ("77", "calls", str(job.log()))
    assert (row["bytes_read"], row["bytes_written"], row["complete"]) == (50, 207, True)
    assert row["start_time"].timestamp() == pytest.approx(summary["job"]["start"], abs=1e-5)
    assert {one["log_id"] for rows in found.values() for one in rows} == {row["log_id"]}
    assert total(found["files"], "bytes_written", name=f'{job.data}/a,"b"\n\x1b\\xff') == 7
    for exported, record in zip(found["files"], summary["files"], strict=True):
        assert record["counters"].items() <= exported.items()
    for name in ("layers", "ranks"):
        assert total(found[name], "writes", layer="posix") == 3
    for name in ("timeline", "rank_timeline"):
        assert total(found[name], "bytes", layer="posix", metric="bytes_written") == 207
    (posix,) = (one for one in found["layers"] if one["layer"] == "posix")
    for name in ("read_bytes_per_second", "write_bytes_per_second"):
        assert posix[name] == summary["layers"]["posix"][name]
    mount = max(
        (one["path"] for one in summary["job"]["mounts"] if job.data.is_relative_to(one["path"])),
        key=len,
    )
    for name in ("files", "mounts", "mount_load"):
        assert total(found[name], "bytes_written", mount=mount) == 207
    sizes = {one["bytes"]: one["calls"] for one in found["sizes"] if one["measure"] == "size"}
    assert sizes == {100: 2, 50: 1, 7: 1}


def test_the_formats_agree_and_the_schema_is_the_same_whatever_the_logs_hold(job):
    job.calls(*SCRIPT)
    export(job, "-o", "plain")
    logs = [job.log(), TRACED, SMALL_WRITES]
    for kind in ("parquet", "csv", "json"):
        export(job, *logs, "-o", "all", "--format", kind)
    plain, rich = tables(job.data / "plain"), tables(job.data / "all")
    assert plain["traces"].num_rows == plain["layouts"].num_rows == 0
    documented = (tools.ROOT / "docs" / "data.md").read_text()
    for name, table in rich.items():
        assert f"| `{name}` |" in documented
        assert table.schema == plain[name].schema
        assert len(set(table.schema.names)) == table.num_columns
        assert not any(pa.types.is_unsigned_integer(field.type) for field in table.schema)
        from_csv = pyarrow.csv.read_csv(
            job.data / "all" / f"{name}.csv",
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=table.schema, strings_can_be_null=True, null_values=[""]
            ),
        )
        assert from_csv.equals(table), name
        if table.num_rows:
            options = pyarrow.json.ParseOptions(explicit_schema=table.schema)
            lines = job.data / "all" / f"{name}.jsonl"
            assert pyarrow.json.read_json(lines, parse_options=options).equals(table), name
    assert rich["jobs"]["log_id"][0] == plain["jobs"]["log_id"][0]
    assert len(set(rich["jobs"]["log_id"].to_pylist())) == 3


def test_layouts_targets_and_findings_of_a_darshan_log(job):
    log = sample("sample-badost")
    export(job, log, "-o", "out", "--table", "layouts,targets")
    found = {name: table.to_pylist() for name, table in tables(job.data / "out").items()}
    assert set(found) == {"layouts", "targets"}
    with darshan.DarshanReport(str(log), read_all=False) as report:
        report.mod_read_all_lustre_records(dtype="dict")
        stripes = {
            (report.name_records[record["id"]], int(target))
            for record in report.records["LUSTRE"]
            for component in record["components"]
            for target in component["ost_ids"]
        }
    assert {(row["name"], row["target"]) for row in found["layouts"]} == stripes
    assert {row["target"]: row["files"] for row in found["targets"]} == Counter(
        target for _, target in stripes
    )
    lines = export(job, SMALL_WRITES, "-t", "findings", "-f", "json").stdout.splitlines()
    diagnosed = json.loads(job.iolens("diagnose", "--json", SMALL_WRITES).stdout)
    assert [json.loads(line)["code"] for line in lines] == [one["code"] for one in diagnosed] != []


def test_a_formula_stays_text_in_csv_and_is_unchanged_elsewhere(job):
    names = ["=SUM(1)", "+a", "-a", "@a", "\ta", "\ra"]
    for name in [*names, "a=b"]:
        job.run(["bash", "-c", 'exec -a "$0" "$1" "open a; write 1"', name, job.build("calls")])
    for kind in ("csv", "parquet"):
        export(job, job.logs, "--table", "jobs", "-o", f"jobs.{kind}")
    with (job.data / "jobs.csv").open(newline="") as file:
        programs = {row["program"] for row in csv.DictReader(file)}
    assert programs == {"a=b", *(f"'{name}" for name in names)}
    assert set(pq.read_table(job.data / "jobs.parquet")["program"].to_pylist()) == {"a=b", *names}


def test_one_table_goes_to_a_file_or_to_stdout(job):
    job.calls(*SCRIPT)
    export(job, "-o", "one.CSV")
    assert export(job).stdout == (job.data / "one.CSV").read_text()
    assert export(job).stdout.startswith("log_id,name,kind,layer,rank,")
    assert json.loads(export(job, "-t", "jobs", "-f", "jsonl").stdout)["bytes_written"] == 207
    assert "need a folder" in export(job, "-t", "jobs,files", "-o", "two.csv", status=2).stderr
    assert "rank_timeline" in export(job, "-t", "nonsense", status=2).stderr
    assert "log itself" in export(job, "-t", "jobs", "-o", job.log(), status=1).stderr
    with Terminal(job, [tools.command(), "export"]) as terminal:
        assert terminal.wait() == 0
        assert rb"\x0a\x1b\xff" in terminal.output
    with Terminal(job, [tools.command(), "export", "-f", "parquet"]) as terminal:
        assert terminal.wait() == 2


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_a_reader_that_has_had_enough_is_no_failure_but_a_full_disk_is(job, kind):
    line = shlex.join([str(tools.command()), "export", str(sample("sample-badost"))])
    script = f"set -o pipefail; {line} -f {kind} | head -c 1"
    assert job.run(["bash", "-c", script], preload=False).stderr == ""
    full = ["bash", "-c", f"{line} -f {kind} > /dev/full"]
    assert "No space left" in job.run(full, preload=False, status=1, may_warn=True).stderr


def test_a_bad_file_is_named_and_replaces_nothing(job):
    job.calls(*SCRIPT)
    (job.logs / "2026").mkdir()
    shutil.copy(TRACED, job.logs / "2026")
    shutil.copy(job.log(), job.logs / "2026")
    good, bad = job.log(), job.logs / "2026" / "cut.iolens"
    bad.write_bytes(good.read_bytes()[:-1])
    result = export(job, job.logs, "-t", "jobs", "-o", "jobs.parquet")
    assert "cut.iolens is cut short" in result.stderr
    assert "twice" in result.stderr
    export(job, bad, "-t", "jobs", "-o", "jobs.parquet", status=1)
    assert pq.read_table(job.data / "jobs.parquet").num_rows == 2
    export(job, bad, good, "-t", "jobs", "-o", "jobs.parquet", status=1)
    assert pq.read_table(job.data / "jobs.parquet").num_rows == 1
    assert not list(job.data.glob(".iolens-*"))


def dxt_calls(log):
    """Each traced call's layer, rank, file, operation, bytes and start, as PyDarshan has them."""
    with darshan.DarshanReport(str(log), read_all=False) as report:
        for module, layer in [("DXT_POSIX", "posix"), ("DXT_MPIIO", "mpiio")]:
            if module in report.modules:
                report.mod_read_all_dxt_records(module, dtype="dict")
                for record, way in itertools.product(report.records[module], ["read", "write"]):
                    key = (layer, record["rank"], report.name_records[record["id"]], way)
                    for call in record[f"{way}_segments"]:
                        yield (*key, call["length"], call["start_time"])


@pytest.mark.parametrize("log", [TRACED, sample("dxt")], ids=lambda log: log.stem)
def test_the_table_and_the_perfetto_trace_have_every_call_of_a_dxt_log(job, log):
    export(job, log, "-o", "out.pftrace")
    export(job, log, "-o", "out", "-t", "traces,timeline")
    expected = sorted(dxt_calls(log))
    found = tables(job.data / "out")
    columns = ["layer", "rank", "name", "operation", "bytes", "start_s", "time_s", "file_offset"]
    rows = sorted(tuple(row.values()) for row in found["traces"].select(columns).to_pylist())
    assert [row[:5] for row in rows] == [call[:5] for call in expected] != []
    assert [row[5] for row in rows] == pytest.approx([call[5] for call in expected], abs=1e-6)

    trace = PerfettoTrace(job.data / "out.pftrace")
    if log != TRACED:
        # DXT does not tell threads apart, so this log has what asynchronous calls would give.
        calls = sorted((one.start, one.end) for one in trace.slices)
        assert any(later[0] < earlier[1] for earlier, later in itertools.pairwise(calls))
    assert Counter(
        (
            one.track[2].split()[0].strip(",").replace("-", "").lower(),
            int(one.track[1].split()[1].strip(",")),
            *(one.arguments["file"], one.name, one.arguments["bytes"]),
            *(one.end - one.start, one.arguments.get("offset")),
        )
        for one in trace.slices
    ) == Counter((*row[:5], round(row[6] * 1e9), row[7]) for row in rows)


def account_columns(time):
    """The summary's account, under the names that it has as columns."""
    split = {f"workers_{name}": value for name, value in time["workers"].items()}
    return {name: value for name, value in time.items() if name.endswith("_s")} | split


def test_summary_report_and_export_have_the_same_account_of_a_killed_job(job):
    loop = [job.build("training_loop"), "decode-thread", "100000"]
    # The kernel kills it when it has had a second on a core.
    line = [tools.command(), "run", "--", "sh", "-c", 'ulimit -t 1; exec "$@"', "sh", *loop]
    job.run(line, preload=False, may_warn=True, status=-9)
    summary = job.summary()
    (rank,), expected = summary["ranks"], account_columns(summary["time"])
    assert not summary["job"]["complete"]
    assert expected["workers_compute_s"] > 0

    export(job, "-o", "out")
    found = {name: table.to_pylist() for name, table in tables(job.data / "out").items()}
    (row,) = found["jobs"]
    assert (row["time_rank"], row["blind_spot"]) == (0, summary["blind_spot"])
    assert expected.items() <= row.items()
    (row,) = (one for one in found["ranks"] if one["compute_s"] is not None)
    assert (expected | {"layer": "process"}).items() <= row.items()
    assert {one["end_s"] for one in found["ranks"]} == {rank["end_s"]}
    stretches = found["time_account"]
    assert {name: total(stretches, name) for name in expected} == pytest.approx(expected, abs=1e-5)
    edges = [rank["start_s"], *(one["start_s"] + one["width_s"] for one in stretches)]
    assert edges == pytest.approx([*(one["start_s"] for one in stretches), rank["end_s"]])

    job.iolens("report", "-o", "page.html")
    page = json.loads(
        re.search(r'id="data">(.*?)</script>', (job.data / "page.html").read_text())[1]
    )
    (view,) = page["account"]["views"]
    shown = {f"{one['key']}_s": one["time_s"] for one in view["parts"]}
    shown |= {f"workers_{one['key']}_s": one["time_s"] for one in view["workers"]}
    parts = expected.keys() - {"sampled_s", "unexplained_s"}
    assert shown == {name: expected[name] for name in parts if expected[name]}

    export(job, "-o", "out.pftrace")
    counters = PerfettoTrace(job.data / "out.pftrace").counters
    areas = {
        track[-1]: sum(share * (end - start) for (start, share), (end, _) in itertools.pairwise(of))
        for track, of in counters.items()
    }
    for title, name in [
        ("Waiting for its workers", "workers_s"),
        ("Waiting for workers that were computing", "workers_compute_s"),
    ]:
        assert areas[title] / 100e9 == pytest.approx(expected[name], abs=1e-5)


def test_a_darshan_log_has_no_account_in_any_table(job):
    export(job, TRACED, "-o", "out", "-t", "jobs,ranks,time_account")
    found = tables(job.data / "out")
    assert found["time_account"].num_rows == 0
    assert {*found["jobs"]["compute_s"].to_pylist(), *found["ranks"]["other_s"].to_pylist()} == {
        None
    }


def test_the_throughput_track_of_a_trace_adds_up_to_the_bytes(job):
    job.calls("open a; write 1000", "sleep 250", "write 3000")
    assert "IOLENS_TRACE" in export(job, "--format", "perfetto", "-o", "out").stderr
    trace = PerfettoTrace(job.data / "out")
    (points,) = (points for track, points in trace.counters.items() if track[1] == "POSIX write")
    moved = [rate * (end - start) / 1e9 for (start, rate), (end, _) in itertools.pairwise(points)]
    assert sum(moved) == pytest.approx(4000)
    assert 0 in moved
    assert points[-1][1] == 0
