"""`iolens diagnose` on real libraries and on public logs: the cause that it names, and its advice.

These are quick forms of tests/suites/applications.py, and assert no timing.
"""

import sys

import pytest

from support import tools
from support.applications import python_scene
from support.darshan_samples import shared
from support.expected import MIB
from support.mpi import need_mpi


def run_scene(job, scene, form, size, launcher=()):
    if not launcher:
        job.run(python_scene(scene, "prepare", size), preload=False)
    job.run([*launcher, *python_scene(scene, form, size)])
    return job.findings()


def has_metadata_load(job, findings):
    """Whether many calls on the job's data are blamed. A slow disk may be blamed for a few."""
    found = findings.get("metadata-bound", {"files": []})
    is_on_data = any(name.startswith(str(job.data)) for name in found["files"])
    return is_on_data and found["figures"]["calls"] >= 100


def test_rows_across_chunks_are_told_the_shape_that_fits(job):
    findings = run_scene(job, "h5py_rows", "bad", 0.2)
    figures = findings["amplification"]["figures"]
    assert (figures["chunk"], figures["advised_chunk"]) == ([4096, 32], [1, 1024])
    assert figures["bytes_asked"] == 6 * 4096
    assert figures["bytes_moved"] > 40 * MIB
    assert "repeated-reads" not in findings


def test_rows_in_chunks_that_fit_are_not_amplified(job):
    assert "amplification" not in run_scene(job, "h5py_rows", "mended", 1)


def test_compression_is_no_waiting_and_no_metadata(job):
    job.run(python_scene("h5py_compressed", "bad", 0.5))
    findings = job.findings()
    assert not {"small-writes", "amplification"} & set(findings)
    assert not has_metadata_load(job, findings)
    summary = job.summary()
    lowest = [summary["layers"][layer] for layer in ("posix", "stdio")]
    storage = sum(of[f"{kind}_time_s"] for of in lowest for kind in ("read", "write", "meta"))
    # All but a little of HDF5's time is computing, unless a virtual machine's host takes the core.
    assert summary["io"]["waited_s"] < storage + summary["layers"]["hdf5"]["write_time_s"] * 0.9


def test_an_hdf5_file_that_is_opened_for_each_sample_is_told_to_stay_open(job):
    finding = run_scene(job, "h5py_samples", "bad", 0.3)["frequent-reopen"]
    assert finding["files"] == [str(job.data / "samples.h5")]
    assert finding["figures"]["calls"] == 1800
    assert "keep the handles" in finding["advice"]


@pytest.mark.parametrize(
    ("loop", "is_reopened"),
    [("echo $i >>out; done", True), ("echo $i; done >>out", False)],
    ids=["each-record", "once"],
)
def test_a_file_that_is_opened_for_each_record_is_not_told_to_flush_less(job, loop, is_reopened):
    job.run([tools.need("bash"), "-c", f"for ((i = 0; i < 20000; i++)); do {loop}"])
    findings = job.findings()
    assert ("frequent-reopen" in findings) == is_reopened
    if is_reopened:
        assert "done >>" in findings["frequent-reopen"]["advice"]
        assert "small-writes" not in findings
        assert not has_metadata_load(job, findings)


def test_hints_are_no_metadata_load(job):
    (job.data / "in").write_bytes(bytes(MIB))
    hints = "for at in range(100_000): os.posix_fadvise(3, at, 1, os.POSIX_FADV_WILLNEED)"
    script = f"import os\nos.dup2(os.open('in', os.O_RDONLY), 3)\nos.read(3, {MIB})\n{hints}"
    job.run([sys.executable, "-IS", "-c", script])
    assert job.files()["in"]["advice"] == 100_000
    assert not has_metadata_load(job, job.findings())


def test_tiny_row_groups_are_named_as_such(job):
    findings = run_scene(job, "parquet", "bad", 0.5)
    assert "row groups" in findings["small-reads"]["advice"]
    assert not has_metadata_load(job, findings)


def test_the_threads_of_a_query_are_no_data_loader(job):
    table = "CREATE TABLE t AS SELECT random() a FROM range(3000000) ORDER BY a"
    job.run([sys.executable, "-c", f"import duckdb; duckdb.connect('a.duckdb').execute({table!r})"])
    assert "loader-cpu" not in job.findings()


@pytest.mark.parametrize(("form", "is_sieved"), [("bad", True), ("mended", False)])
def test_romios_data_sieving_is_named_until_it_is_off(job, form, is_sieved):
    job.env["OMPI_MCA_io"] = "^ompio"
    findings = run_scene(job, "mpi_strided", form, 0.15, need_mpi("openmpi").launcher(2))
    assert ("amplification" in findings) == is_sieved
    if is_sieved:
        figures = findings["amplification"]["figures"]
        assert figures["mechanism"] == "data_sieving"
        assert figures["bytes_asked"] == 14 * 2 * 16 * MIB


def public(job, name):
    [log] = (log for log in shared() if log.stem == name)
    return job.findings(log), " ".join(job.iolens("diagnose", log).stdout.split())


def test_e3sm_has_its_writes_amplified_by_data_sieving(job):
    findings, screen = public(job, "e3sm_io_heatmap_only")
    assert list(findings) == ["amplification"]
    assert "71.8 GiB written into 282 GiB written" in screen
    assert "move less data" not in screen
    assert "This is more than the 279 s of waiting for I/O" in screen


def test_imbalanced_io_has_one_aggregator_because_it_has_one_stripe(job):
    findings, _ = public(job, "imbalanced-io")
    assert list(findings)[:2] == ["narrow-striping", "single-aggregator"]
    assert findings["single-aggregator"]["ranks"] == [0]
    assert findings["single-aggregator"]["explained_by"] == ["narrow-striping"]
    assert "late-rank" not in findings


def test_a_log_whose_io_is_in_skipped_modules_is_not_cleared(job):
    _, screen = public(job, "ior_daos")
    assert "Nothing to mend" not in screen
    assert "DFS, DAOS" in screen
