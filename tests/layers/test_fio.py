"""fio's engines, against fio's own count of what it did."""

import json

import pytest

from support.expected import MIB
from support.scenario import counted, gaps, play
from support.tools import need

ENGINES = {
    "sync": [],
    "psync": [],
    "vsync": [],
    "pvsync": [],
    "pvsync2": [],
    "posixaio": ["--iodepth=8"],
    "libaio": ["--iodepth=8", "--iodepth_batch_submit=4"],
    "libaio,reaping": ["--iodepth=8", "--userspace_reap", "--iodepth_batch_complete_min=0"],
}
FILES = ("f.0.0", "f.1.0")

workers = pytest.mark.parametrize("workers", [[], ["--thread"]], ids=["processes", "threads"])


def fio(job, engine, *options):
    """Run two workers on a file each, and return fio's reads and writes, with bytes, by file."""
    for name in FILES:
        # fio would otherwise lay the file out, with writes that it does not report.
        (job.data / name).write_bytes(bytes(2 * MIB))
    report = job.root / "report.json"
    workload = ["--name=f", "--numjobs=2", "--size=2m", "--rw=randrw", "--bsrange=1k-16k"]
    output = ["--output-format=json", f"--output={report}"]
    job.run([need("fio"), *output, *workload, f"--ioengine={engine}", *options])
    return {
        name: tuple(
            worker[way][key] for way in ("read", "write") for key in ("total_ios", "io_bytes")
        )
        for name, worker in zip(FILES, json.loads(report.read_text())["jobs"], strict=True)
    }


def ours(job, *counters):
    return {name: values for name, values in counted(job, *counters).items() if name in FILES}


@workers
@pytest.mark.parametrize("engine", ENGINES)
def test_calls_and_bytes_equal_fios(job, engine, workers):
    expected = fio(job, engine.partition(",")[0], *ENGINES[engine], *workers)
    assert all(all(figures) for figures in expected.values())
    assert ours(job, "reads", "bytes_read", "writes", "bytes_written") == expected
    assert gaps(job) == (False, 0)
    log = job.darshan()
    for name in FILES:
        assert (
            log.record(name).pick("READS", "BYTES_READ", "WRITES", "BYTES_WRITTEN")
            == expected[name]
        )


@workers
def test_the_mmap_engine_shows_as_the_length_mapped(job, workers):
    fio(job, "mmap", *workers)
    assert ours(job, "mmaps", "bytes_mapped", "reads", "writes") == dict.fromkeys(
        FILES, (1, 2 * MIB, 0, 0)
    )


@workers
def test_the_io_uring_engine_is_noted_as_unseen(job, workers):
    play(job, "raw_uring", "idle")
    job.log().unlink()
    fio(job, "io_uring", "--iodepth=8", *workers)
    assert ours(job, "reads", "writes") == {}
    assert gaps(job) == (False, 2)
    assert "io_uring" in job.iolens("summary", job.log()).stdout
