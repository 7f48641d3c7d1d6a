"""Darshan's logs in the model, and out of it again. PyDarshan's C reader says what they hold."""

import json
import os
from collections import Counter

import pytest
from darshan.backend import cffi_backend as backend

from support import darshan_reference, darshan_samples
from support.darshan_forge import Forge, with_every_module
from support.darshan_log import DarshanLog

LAYERS = {"POSIX": "posix", "MPI-IO": "mpiio", "STDIO": "stdio"}


def summary_of(job, log):
    return json.loads(job.iolens("summary", "--json", log).stdout)


@pytest.mark.parametrize("source", [darshan_samples.packaged, darshan_samples.shared])
def test_totals_of_real_logs_are_exact(job, source):
    for path in source():
        theirs, ours = DarshanLog(path), summary_of(job, path)
        complete = not any(module["partial_flag"] for module in theirs.modules.values())
        facts = [theirs.job["nprocs"], str(theirs.job["jobid"]), complete]
        assert [ours["job"][key] for key in ("ranks", "id", "complete")] == facts, path
        assert ours["job"]["run_time_s"] == pytest.approx(theirs.job["run_time"], abs=1e-5)
        for module, layer in LAYERS.items():
            sums = Counter()
            for record in theirs.all_records:
                if record.module == module:
                    sums.update(record.counters)
            for key in ("READS", "WRITES", "BYTES_READ", "BYTES_WRITTEN"):
                ways = ["", "INDEP_", "COLL_", "SPLIT_", "NB_"]
                expected = sum(sums[way + key] for way in ways)
                assert ours["layers"][layer][key.lower()] == expected, (path, layer, key)


def test_an_incomplete_module_makes_the_job_incomplete_and_stays_marked(job):
    log = with_every_module("3.10", ">", 1)
    log.partial = ("STDIO",)
    (job.data / "log").write_bytes(log.pack())
    assert summary_of(job, "log")["job"]["complete"] is False
    modules = job.darshan(job.data / "log").modules
    assert [name for name, module in modules.items() if module["partial_flag"]] == ["STDIO"]


def test_two_ids_of_one_name_are_one_file_and_an_id_without_a_name_is_another(job):
    log = Forge(names={1: b"a", 2: b"a"})
    for file in (1, 2, 3):
        log.add("STDIO", 1, log.words(file, 0, 1, -1, 5, 0, 0, 100 * file, *[0] * 22))
    (job.data / "log").write_bytes(log.pack())
    files = job.files("stdio", job.data / "log")
    found = {name: (of["reads"], of["writes"], of["bytes_written"]) for name, of in files.items()}
    assert found == {"a": (0, 10, 300), "<record 3>": (0, 5, 300)}


def test_a_job_id_finds_a_darshan_log_but_ours_first(job):
    job.logs.mkdir()
    (job.logs / "a.darshan").write_bytes(with_every_module("3.21", "<", 1).pack())
    assert summary_of(job, "77")["job"]["ranks"] == 4
    job.calls("open a; write 100; close", env={"SLURM_JOB_ID": "77"})
    os.utime(job.log(), (0, 0))
    assert summary_of(job, "77")["job"]["ranks"] == 1


def traces(path):
    """Each call, by module, file, rank, host and direction. Times are in microseconds."""
    log, calls = backend.log_open(str(path)), {}
    names = backend.log_get_name_records(log)
    for module in ("DXT_POSIX", "DXT_MPIIO"):
        while record := backend.log_get_dxt_record(log, module):
            for way in ("read", "write"):
                for call in record[f"{way}_segments"]:
                    key = (module, names[record["id"]], record["rank"], record["hostname"], way)
                    times = (call["start_time"] * 1e6, call["end_time"] * 1e6)
                    calls.setdefault(key, []).extend((call["offset"], call["length"], *times))
    backend.log_close(log)
    return calls


def counters(path, skip):
    """Each row's value by module, file, rank and counter."""
    rows = (row.split("\t") for row in darshan_reference.rows(path))
    return {
        (module, name, rank, counter): value
        for module, rank, _, counter, value, name, *_ in rows
        if not any(part in counter for part in skip)
    }


@pytest.mark.parametrize("version", ["3.41", "3.21"])
@pytest.mark.parametrize("name", ["ior_hdf5", "shane_macsio", "sample-dxt-simple", "sample-good"])
def test_a_darshan_log_survives_conversion(job, name, version):
    source, converted = darshan_samples.sample(name), job.data / "converted"
    job.iolens("darshan", source, "--log-version", version, "-o", converted)
    # The model lacks selections' shapes, sorts commonest values anew, and keeps the spread only of
    # shared files. Darshan's reader misreads the variances of an old log.
    skip = ["ACCESS", "STRIDE", "_RANK", "HEATMAP", "PATTERN", "FLAGS", "MIRROR", "FILE_REC_ID"]
    before, after = counters(source, skip), counters(converted, skip)
    assert before.keys() == after.keys()
    for key, value in before.items():
        if value.startswith("-1"):
            assert after[key] in (value, "0", "0.000000"), key
        elif value != after[key]:
            assert float(after[key]) == pytest.approx(float(value), abs=1.1e-6), key
    expected, found = traces(source), traces(converted)
    assert found.keys() == expected.keys()
    for key, calls in expected.items():
        assert found[key] == pytest.approx(calls, abs=0.01, rel=0), key
    old, new = DarshanLog(source), DarshanLog(converted)
    assert (new.job["log_ver"], new.job["run_time"]) == (version, old.job["run_time"])
    assert new.modules.keys() - {"HEATMAP"} == old.modules.keys()


def test_format_3_21_has_the_module_versions_of_darshan_3_2(job):
    (job.data / "log").write_bytes(with_every_module("3.41", "<", 0).pack())
    job.iolens("darshan", "log", "--log-version", "3.21", "-o", "old")
    versions = {name: of["ver"] for name, of in DarshanLog(job.data / "old").modules.items()}
    assert versions == {
        **{"POSIX": 4, "MPI-IO": 3, "H5F": 3, "H5D": 1, "LUSTRE": 1, "STDIO": 2, "DXT_POSIX": 1}
    }
    job.iolens("darshan", "log", "--log-version", "3.10", status=2)


def test_lustre_components_and_a_datasets_file_are_written(job):
    (job.data / "log").write_bytes(with_every_module("3.41", "<", 0).pack())
    logs = [job.data / "log", job.darshan(job.data / "log").path]
    before, after = [
        {
            key[3]: value
            for key, value in counters(log, []).items()
            if key[:2] == ("LUSTRE", "/data/a")
        }
        for log in logs
    ]
    assert before == after
    assert after["LUSTRE_COMP2_STRIPE_PATTERN"] == "raid0,overstriped"
    source = darshan_samples.sample("ior_hdf5")
    rows = [row.split("\t") for row in darshan_reference.rows(job.darshan(source).path)]
    files = {row[2] for row in rows if row[0] == "H5F"}
    assert {row[4] for row in rows if row[3] == "H5D_FILE_REC_ID"} == files


@pytest.mark.parametrize(
    ("module", "version", "thread", "offset"),
    [("DXT_POSIX", 2, [1 << 40], 4096), ("DXT_MPIIO", 3, [7], 4096), ("DXT_MPIIO", 1, [], -1)],
)
def test_the_oldest_and_newest_traces_are_read(job, module, version, thread, offset):
    log = Forge(order=">", names={1: b"/a"})
    log.add(
        module, version, log.trace(1, 3, [(4096, n, n * 1.0, n + 0.5, *thread) for n in (1, 2)])
    )
    (job.data / "log").write_bytes(log.pack())
    calls = [offset, 1, 1e6, 1.5e6, offset, 2, 2e6, 2.5e6]
    assert traces(job.darshan(job.data / "log").path) == {
        (module, "/a", 3, "node3", "write"): calls
    }
