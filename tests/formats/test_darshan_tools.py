"""Darshan's own tools accept a converted log."""

import sys

import pytest

from support.tools import PYTHON_BIN, ROOT

PLAIN = ["open a.%r", "2000* write 100", "pread 4096 0", "close", "fopen b.%r w; fwrite 10; fclose"]
COLLECTIVE = "mpi_open shared; mpi_write_at_all 65536 %r*65536; mpi_read_at 100 0; mpi_close"


@pytest.fixture(scope="session")
def matplotlib_cache(tmp_path_factory):
    return {"MPLCONFIGDIR": str(tmp_path_factory.mktemp("matplotlib"))}


@pytest.fixture(params=["plain", "mpi"])
def converted(request, job):
    if request.param == "mpi":
        job.calls(*PLAIN, COLLECTIVE, mpi=request.getfixturevalue("any_mpi"), ranks=4)
    else:
        job.calls(*PLAIN)
    return job.darshan()


def test_the_format_and_module_versions_are_those_of_darshan_3_5(job, any_mpi):
    job.calls(*PLAIN, COLLECTIVE, mpi=any_mpi, ranks=2)
    log = job.darshan()
    assert log.job["log_ver"] == "3.41"
    versions = {name: module["ver"] for name, module in log.modules.items()}
    assert versions == {"POSIX": 4, "MPI-IO": 3, "STDIO": 2, "HEATMAP": 1}
    assert not any(module["partial_flag"] for module in log.modules.values())


def test_pydarshan_writes_its_summary(job, converted, matplotlib_cache):
    page = job.root / "summary.html"
    argv = [sys.executable, "-m", "darshan", "summary", converted.path, "--output", page]
    job.run(argv, preload=False, env=matplotlib_cache, timeout=300)
    html = page.read_text()
    assert "Heat Map: HEATMAP POSIX" in html
    for module in converted.modules.keys() - {"HEATMAP"}:
        assert f"Per-Module Statistics: {module}" in html


def test_drishti_finds_the_small_writes(job, converted, matplotlib_cache):
    env = {**matplotlib_cache, "COLUMNS": "300", "LC_ALL": "C.UTF-8"}
    result = job.run([PYTHON_BIN / "drishti", converted.path], preload=False, env=env, timeout=300)
    small = sum(
        record[f"SIZE_WRITE_{size}"]
        for record in converted.all_records
        if record.module == "POSIX"
        for size in ("0_100", "100_1K", "1K_10K", "10K_100K", "100K_1M")
    )
    assert small >= 2000 * converted.job["nprocs"]
    assert f"high number ({small}) of small write requests" in result.stdout


def test_compare_darshan_prints_the_counters_that_differ(job):
    for name, script in [("a", "write 100"), ("b", "write 100; fsync")]:
        job.calls(f"open f; {script}; close")
        job.darshan().path.rename(job.root / name)
        job.log().unlink()
    compare = [sys.executable, ROOT / "tests/compare_darshan.py", "--under", job.data]
    job.run([*compare, job.root / "a", job.root / "a"], preload=False)
    result = job.run([*compare, job.root / "a", job.root / "b"], preload=False, status=1)
    difference, _total = result.stdout.splitlines()
    assert difference.endswith("POSIX_FSYNCS A=0 B=1")
