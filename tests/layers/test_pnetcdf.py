"""PnetCDF's files and variables, in Debian's library."""

import csv
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import darshan_reference
from support.darshan_forge import Forge
from support.darshan_log import ALL_RANKS
from support.mpi import need_mpi
from support.process import TIMEOUT
from support.tools import lacking, need
from support.workloads import SOURCES

FILE, VARIABLE = "PNETCDF_FILE", "PNETCDF_VAR"
# The forms that every verb has, and the elements that the workload's six calls select together.
FORMS, ELEMENTS = ["VAR", "VAR1", "VARA", "VARS", "VARM", "VARN"], 24 + 1 + 6 + 4 + 5 + 3


@pytest.fixture
def launch(build):
    """`launch(ranks, *arguments)` is a command line that runs a workload."""
    asked = [need("pkg-config"), "--cflags", "--libs", "pnetcdf"]
    flags = subprocess.run(asked, capture_output=True, text=True).stdout.split()
    if not flags:
        lacking("Debian's PnetCDF is not installed")
    flags += [f"-I{of.parent}" for of in Path("/usr/lib").glob("*/fortran/*/pnetcdf.mod")]
    mpi = need_mpi("openmpi")
    return lambda ranks, *arguments, name="pnetcdf_calls": [
        *mpi.launcher(ranks),
        build(name, mpi, flags=flags),
        *arguments,
    ]


def pick(counters, *names):
    return tuple(counters[name] for name in names)


def test_each_function_counts_once_under_darshans_name(job, launch):
    job.run(launch(2, "every"))
    log = job.darshan()
    for name, types, size, by_datatype in (("numbers", 12, 4, 1), ("letters", 1, 1, 0)):
        record = log.record(f"out.nc:{name}", VARIABLE)
        blocking = 6 * types + by_datatype
        of_one_rank = {
            **{f"{verb}_{form}": 2 * types for verb in ("PUT", "GET") for form in FORMS},
            **{f"{verb}_{form}": types for verb in ("IPUT", "IGET", "BPUT") for form in FORMS},
            **dict.fromkeys(["PUT_VARD", "GET_VARD"], 2 * by_datatype),
            **dict.fromkeys(["COLL_READS", "COLL_WRITES", "INDEP_READS", "INDEP_WRITES"], blocking),
            **{"NB_READS": 6 * types, "NB_WRITES": 12 * types, "OPENS": 2, "RW_SWITCHES": 1},
            "BYTES_READ": size * (3 * types * ELEMENTS + 14 * by_datatype),
            "BYTES_WRITTEN": size * (4 * types * ELEMENTS + 14 * by_datatype),
            "SIZE_READ_AGG_0_100": 2 * blocking + 6 * types,
            "SIZE_WRITE_AGG_0_100": 2 * blocking + 12 * types,
        }
        assert record.rank == ALL_RANKS
        assert {key: record[key] / 2 for key in of_one_rank} == of_one_rank
        assert record.pick("NDIMS", "NPOINTS", "DATATYPE_SIZE") == (2, 24, size)

    file, counted = log.record("out.nc", FILE), job.summary()["layers"]["pnetcdf"]
    calls = file.pick("CREATES", "OPENS", "REDEFS", "SYNCS", "COLL_WAITS", "INDEP_WAITS")
    assert calls == (2, 2, 2, 2, 2 * 12 * 13, 2 * 6 * 13)
    assert file.pick("BYTES_READ", "BYTES_WRITTEN") == pick(
        job.files("mpiio")["out.nc"], "bytes_read", "bytes_written"
    )
    order = ["OPEN_START", "WAIT_START", "CLOSE_START", "OPEN_END", "WAIT_END", "CLOSE_END"]
    stamps = [file.times[f"F_{name}_TIMESTAMP"] for name in order]
    assert stamps == sorted(stamps)
    assert pick(counted, "files", "variables", "shared_files") == (1, 2, 1)
    assert counted["reads"] + counted["writes"] == 2 * 550
    assert counted["bytes_written"] == 2 * ((4 * 12 + 1) * 4 * ELEMENTS + 4 * 14)


def test_records_scalars_and_strides_have_their_bytes_and_shapes(job, launch):
    job.run(launch(1, "shapes"))
    log = job.darshan()
    series, grid, scalar, deep = (
        log.record(f"out_00:00.nc:{name}", VARIABLE)
        for name in ("series", "grid", "scalar", "deep")
    )
    assert series.pick("IS_RECORD_VAR", "NPOINTS", "BYTES_WRITTEN", "BYTES_READ") == (
        1,
        6,
        144,
        144,
    )
    assert series.commonest("ACCESS") == [(48, 3), (144, 1)]
    assert grid.exact() == {
        **{"OPENS": 1, "COLL_READS": 2, "COLL_WRITES": 1, "GET_VARS": 2, "PUT_VAR": 1},
        **{"BYTES_READ": 16, "BYTES_WRITTEN": 48, "RW_SWITCHES": 1},
        **{"SIZE_READ_AGG_0_100": 2, "SIZE_WRITE_AGG_0_100": 1},
        **{"ACCESS1_ACCESS": 8, "ACCESS1_COUNT": 2, "ACCESS2_ACCESS": 48, "ACCESS2_COUNT": 1},
        **{"ACCESS1_LENGTH_D1": 2, "ACCESS1_LENGTH_D2": 2},
        **{"ACCESS1_STRIDE_D1": 2, "ACCESS1_STRIDE_D2": 3},
        **{"NDIMS": 2, "NPOINTS": 24, "DATATYPE_SIZE": 2},
    }
    assert scalar.pick("NDIMS", "NPOINTS", "BYTES_WRITTEN") == (0, 1, 4)
    assert deep.pick("NDIMS", "BYTES_WRITTEN") == (7, 36)
    assert deep.pick(*(f"ACCESS1_LENGTH_D{n}" for n in range(1, 6))) == (3, 1, 2, 3, 1)
    rows = [row.split("\t") for row in darshan_reference.rows(log.path)]
    files = {int(row[4]) for row in rows if row[3] == "PNETCDF_VAR_FILE_REC_ID"}
    assert files == {log.record("out_00:00.nc", FILE).id}


def test_a_variable_is_known_by_its_file_and_its_present_name(job, launch):
    job.run(launch(1, "ids"))
    files = job.files("pnetcdf")
    moved = {name: pick(of, "bytes_written", "bytes_read") for name, of in files.items()}
    assert moved == {
        **{"a.nc": (0, 0), "a.nc:x": (96, 0)},
        **{"b.nc": (0, 0), "b.nc:y": (4, 48), "b.nc:z": (8, 0), "b.nc:w": (8, 0)},
    }
    assert pick(files["b.nc:y"], "opens", "collective_writes", "put_vara") == (1, 1, 0)


def test_failures_and_unused_arguments_reach_the_program_as_they_would(job, launch):
    bare, profiled = job.run(launch(1, "odd"), preload=False), job.run(launch(1, "odd"))
    assert (profiled.stdout, profiled.stderr) == (bare.stdout, bare.stderr)
    assert len(re.findall(r": -\d+\n", bare.stdout)) == 13

    files = job.files("pnetcdf")
    assert set(files) == {"absent.nc", "aborted.nc", "out.nc", "out.nc:x", "out.nc:none"}
    assert pick(files["absent.nc"], "opens", "failed_other") == (0, 1)
    assert files["aborted.nc"]["last_close_s"] > 0
    assert pick(files["out.nc"], "failed_other", "failed_reads", "failed_waits") == (2, 1, 1)
    assert pick(files["out.nc:x"], "failed_reads", "failed_writes", "reads") == (2, 1, 0)
    assert pick(files["out.nc:x"], "writes", "bytes_written") == (4, 2 * (1 + 2 + 3 + 2))
    assert pick(files["out.nc:none"], "writes", "bytes_written") == (4, 0)


@pytest.mark.parametrize(("direction", "other"), [("read", "write"), ("write", "read")])
def test_a_wait_is_time_in_the_direction_of_its_requests(job, launch, direction, other):
    job.run(launch(1, "waits", direction))
    file = job.files("pnetcdf")["out.nc"]
    assert file[f"{direction}_time_s"] == file["wait_time_s"] > 0
    assert file[f"{other}_time_s"] == 0


def test_both_fortran_interfaces_are_counted(job, launch):
    job.run(launch(3, name="pnetcdf_fortran"))
    field = job.darshan().record("out.nc:field", VARIABLE)
    assert field.pick("COLL_WRITES", "NB_WRITES", "COLL_READS") == (3, 3, 3)
    assert field.pick("BYTES_WRITTEN", "BYTES_READ", "NPOINTS") == (240, 120, 30)


@pytest.mark.parametrize("sort", ["-DUNRELATED", "-DPARTIAL"])
def test_a_library_that_has_only_some_of_the_names_is_left_alone(job, build, sort):
    library = build("pnetcdf_namesake", flags=[sort, "-DLIBRARY", "-shared", "-fPIC"])
    assert job.run([build("pnetcdf_namesake", flags=[sort, str(library)])]).stdout == "8 7 0 0\n"


def test_functions_that_are_found_by_dlsym_are_counted(job, launch):
    job.run(launch(1, "ids"), preload=False)
    job.run([sys.executable, SOURCES / "pnetcdf_ctypes.py", "a.nc"])
    assert pick(job.files("pnetcdf")["a.nc:x"], "get_var", "bytes_read") == (1, 96)


def test_a_skipped_layer_leaves_the_others(job, launch):
    job.run(launch(1, "ids"), env={"IOLENS_SKIP": "pnetcdf"})
    assert "pnetcdf" not in job.summary()["layers"]
    assert job.files("mpiio")["a.nc"]["writes"] > 0


def test_the_layer_is_in_every_view(job, launch):
    job.run(launch(2, "small"))
    screen = job.iolens("summary").stdout
    assert re.search(r"^PnetCDF +1 +0 +200,000 ", screen, re.MULTILINE)
    assert "out.nc:x (variable)" in screen
    findings = job.findings()
    assert "1 PnetCDF variable" in findings["small-writes"]["title"]
    assert "ncmpi_wait_all" in findings["small-writes"]["advice"]
    assert "ncmpi_begin_indep_data" in findings["independent-mpiio"]["advice"]
    job.iolens("report", "-o", "page.html")
    page = (job.data / "page.html").read_text()
    assert all(text in page for text in ("PnetCDF throughput", "Variable opens", "Put var1"))
    job.iolens("export", "--format", "csv", "-o", "tables")
    with (job.data / "tables/layers.csv").open() as table:
        rows = {row["layer"]: row for row in csv.DictReader(table)}
    assert rows["pnetcdf"]["put_var1"] == "200000"
    assert "layers.pnetcdf.writes" in job.iolens("diff", "--json", job.log(), job.log()).stdout
    assert "\tPNETCDF_VAR_PUT_VAR1\t200000\t" in job.iolens("parse").stdout


def test_top_shows_a_busy_variable(job, launch):
    (job.data / "busy").touch()
    deadline, variables = time.monotonic() + TIMEOUT, []
    with job.start(launch(1, "small")) as running:
        while not variables and time.monotonic() < deadline:
            jobs = json.loads(job.iolens("top", "--json", "--interval", "0.2").stdout)["jobs"]
            files = [file for one in jobs for file in one["files"]]
            variables = [file["layer"] for file in files if file["name"].endswith("/out.nc:x")]
        (job.data / "busy").unlink()
        assert running.wait().status == 0
    assert variables == ["pnetcdf"]


def test_a_converted_log_is_read_back_and_summarised_by_pydarshan(job, launch):
    job.run(launch(2, "every"))
    log = job.darshan()
    assert [log.modules[name]["ver"] for name in (FILE, VARIABLE)] == [3, 1]
    ours, back = (job.summary(of)["layers"]["pnetcdf"] for of in (job.log(), log.path))
    # Darshan's module of files does not say which ranks had a part in a record.
    del ours["shared_files"]
    counts = [key for key, value in ours.items() if isinstance(value, int) and key in back]
    assert len(counts) > 70
    assert {key: back[key] for key in counts} == {key: ours[key] for key in counts}
    times = [of["read_time_s"] + of["write_time_s"] for of in (ours, back)]
    assert times[1] == pytest.approx(times[0], abs=1e-6)

    argv = [sys.executable, "-m", "darshan", "summary", log.path, "--output", "page.html"]
    job.run(argv, preload=False, timeout=300)
    assert "Per-Module Statistics: PNETCDF" in (job.data / "page.html").read_text()


def test_a_format_without_variables_gets_no_pnetcdf_and_a_warning(job, launch):
    job.run(launch(1, "ids"))
    result = job.iolens("darshan", "--log-version", "3.21", "-o", "old.darshan")
    assert result.warnings == ["iolens: left out, since Darshan's format cannot hold them: PnetCDF"]
    assert "pnetcdf" not in job.summary(job.data / "old.darshan")["layers"]


def test_old_logs_independent_and_collective_opens_are_added(job):
    log = Forge("3.21", names={1: b"/data/a.nc"})
    log.add(FILE, 2, log.words(1, 0, 2, 3, 1.0, 4.0, 2.0, 5.0))
    (job.data / "log").write_bytes(log.pack())
    layer = json.loads(job.iolens("summary", "--json", "log").stdout)["layers"]["pnetcdf"]
    assert pick(layer, "files", "opens", "creates", "last_close_s") == (1, 5, 0, 5.0)
