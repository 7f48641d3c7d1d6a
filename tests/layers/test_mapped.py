"""The layer `mmap` under a plain preload, where a process's totals are shared among its files."""

import csv
import io
import json
import shutil
import sys

import pytest

from support.mapped import PAGE, make, need_major_faults, spool_in_memory
from support.site import as_user

MIB = 1 << 20
NOBODY = 65534


@pytest.fixture(autouse=True)
def _storage(job):
    need_major_faults(job.data)
    with spool_in_memory(job):
        yield


def run(job, steps, user=(), **options):
    # The first run brings the program's own pages into the cache.
    job.run([job.build("mapped"), "wait"], preload=False)
    job.run([*user, job.build("mapped"), *steps.split()], **options)


def fetched(job):
    """Each mapped file's faults, and the pages that they fetched."""
    files = job.summary()["files"]
    found = {}
    for record in (record for record in files if record["layer"] == "mmap"):
        counters, name = record["counters"], record["name"].removeprefix(f"{job.data}/")
        found[name] = (counters.get("reads", 0), counters.get("bytes_read", 0) / PAGE)
    return found


def about(faults):
    """As many pages as faults. The file system reads a few blocks of its own."""
    return pytest.approx((faults, faults), rel=0.03, abs=2) if faults else (0, 0)


@pytest.mark.parametrize("ending", ["", "unmap"])
def test_each_cold_page_is_a_fault_of_unknown_time(job, ending):
    make(job.data / "a", 1000)
    run(job, f"map=a random touch=0,300,3 touch=0,300,3 {ending}")
    layer = job.summary()["layers"]["mmap"]
    assert fetched(job) == {"a": about(300)}
    assert layer["reads"] == layer["estimated_faults"] == layer["untimed_faults"]
    assert (layer["read_time_s"], layer["estimated"]) == (None, ["reads", "bytes_read"])


def test_a_warm_file_and_an_untouched_one_get_none_of_anothers_faults(job):
    for name in ("cold", "colder", "idle"):
        make(job.data / name, 1000)
    make(job.data / "warm", 1000, cold=False)
    steps = "map=idle map=warm touch=0,1000,1 map=cold random touch=0,200,1 "
    run(job, steps + "map=colder random touch=0,600,1")
    cold, colder = (pytest.approx((n, n), rel=0.06) for n in (200, 600))
    assert fetched(job) == {"cold": cold, "colder": colder, "idle": (0, 0), "warm": (0, 0)}


def test_a_large_file_is_judged_by_a_sample_of_its_pages(job):
    make(job.data / "a", 16384)
    run(job, "map=a random touch=5,150,101")
    assert fetched(job) == {"a": about(150)}


def test_code_and_excluded_files_are_not_data(job):
    job.env["IOLENS_EXCLUDE"] = str(job.data / "excluded")
    make(job.data / "code", 500), make(job.data / "excluded", 500)
    make(job.data / "warm", 500, cold=False)
    steps = "map=warm touch=0,500,1 map-code=code random touch=0,400,1 "
    run(job, steps + "map=excluded random touch=0,400,1")
    assert fetched(job) == {"warm": (0, 0)}
    assert "No page fault on them went to storage" in job.iolens("summary").stdout


def test_faults_while_no_file_is_mapped_are_left_out(job):
    make(job.data / "code", 1000), make(job.data / "a", 1000)
    steps = "map-code=code random touch=0,400,1 map=a random touch=0,100,1 unmap "
    run(job, steps + "use=0 touch=400,400,1")
    assert fetched(job) == {"a": about(100)}


def test_pages_that_the_job_drops_are_fetched_again(job):
    make(job.data / "a", 200)
    run(job, "map=a random touch=0,200,1" + " drop touch=0,200,1" * 2)
    assert fetched(job) == {"a": about(600)}


def test_workers_that_make_no_call_fault_on_what_they_inherited(job):
    make(job.data / "a", 1000)
    workers = "in-child touch=0,100,1 end in-child touch=100,200,1 end"
    run(job, f"map=a random in-thread touch=500,50,1 end wait {workers} unmap wait")
    assert fetched(job) == {"a": about(350)}
    assert job.files("mmap")["a"]["mmaps"] == 1


def test_a_user_who_may_not_ask_the_page_cache_gets_estimates_too(site):
    job, user = site.job, as_user(NOBODY)
    make(job.data / "a", 1000)
    program = shutil.copy(job.build("mapped"), job.root)
    with spool_in_memory(job):
        job.spool.chmod(0o1777)
        site.run(program, "map=a", "random", "touch=0,300,1", user=user)
    assert fetched(job) == {"a": about(300)}


@pytest.mark.parametrize("cold", [True, False])
def test_read_calls_and_faults_each_keep_their_bytes(job, cold):
    make(job.data / "a", 1000), make(job.data / "b", 4096, cold=cold)
    run(job, "map=a random touch=0,1000,1 read=b")
    summary = job.summary()
    assert fetched(job) == {"a": about(1000)}
    assert summary["io"]["bytes_read"] == summary["page_cache"]["bytes_read"] == 4096 * PAGE
    from_cache = summary["page_cache"]["bytes_cached"] / (4096 * PAGE)
    assert from_cache == pytest.approx(0 if cold else 1, abs=0.02)
    assert "unseen-io" not in job.findings()


def test_each_rank_writes_its_block_of_a_shared_file(job, mpi):
    with (job.data / "out").open("wb") as file:
        file.truncate(2 * 2048 * PAGE)
    script = "r=${PMI_RANK:-$OMPI_COMM_WORLD_RANK}; "
    script += f"exec {job.build('mapped')} map-rw=out store=$((r * 2048)),2048 msync msync-inside"
    job.run([*mpi.launcher(2), "sh", "-c", script])
    summary = job.summary()
    layer = summary["layers"]["mmap"]
    assert (layer["msyncs"], layer["bytes_mapped"]) == (4, 4096 * PAGE)
    assert layer["bytes_written"] == pytest.approx(4096 * PAGE, rel=0.25)
    assert layer["write_time_s"] == layer["sync_time_s"] > 0
    assert (summary["io"]["bytes_written"], summary["io"]["write_time_s"]) == (0, 0)


def test_a_writable_mapping_that_is_only_read_dirties_nothing(job):
    make(job.data / "a", 500)
    run(job, "map-rw=a random touch=0,500,1")
    assert job.summary()["layers"]["mmap"]["bytes_written"] == 0


def test_a_file_that_is_mapped_four_times_has_its_size_once(job):
    make(job.data / "a", 2 * MIB // PAGE, cold=False)
    run(job, "map=a map=a unmap map=a map=a")
    layers = job.summary()["layers"]
    assert (layers["mmap"]["mmaps"], layers["mmap"]["bytes_mapped"]) == (4, 2 * MIB)
    assert layers["posix"]["bytes_mapped"] == 8 * MIB
    screen = job.iolens("summary").stdout
    assert "2.00 MiB" in screen
    assert "8.00 MiB" not in screen


def test_ten_thousand_short_mappings_take_little_memory_and_no_rule_on_calls_sees_them(job):
    make(job.data / "a", 10_000)
    job.env["IOLENS_MEMORY"] = "2M"
    code = f"""
import mmap, os
fd = os.open("a", os.O_RDONLY)
for n in range(10_000):
    with mmap.mmap(fd, {PAGE}, prot=mmap.PROT_READ, offset=n * 7919 % 10_000 * {PAGE}) as view:
        view.madvise(mmap.MADV_RANDOM), view[0]
"""
    job.run([sys.executable, "-c", code])
    assert fetched(job) == {"a": about(10_000)}
    assert not {"small-reads", "random-access", "repeated-reads"} & set(job.findings())


def test_every_view_marks_the_estimates_and_the_unknown_time(job):
    make(job.data / "a", 1000)
    run(job, "map=a random touch=0,400,1")
    faults = job.summary()["layers"]["mmap"]["reads"]
    for options in ([], ["--files"]):
        rows = [line for line in job.iolens("summary", *options).stdout.splitlines() if "~" in line]
        assert sum(f"~{faults} " in row and "unknown" in row for row in rows) == 1 + len(options)
    job.iolens("report", "-o", job.root / "page.html")
    section = (job.root / "page.html").read_text().split('id="mapped"')[1].split("</section>")[0]
    assert all(part in section for part in (f"~{faults}<", ">unknown<", "marks an estimate"))
    for table in ("files", "layers", "ranks"):
        job.iolens("export", "-t", table, "-o", out := job.root / f"{table}.csv")
        (row,) = (
            row for row in csv.DictReader(io.StringIO(out.read_text())) if row["layer"] == "mmap"
        )
        assert (row["read_time_s"], row["estimated"]) == ("", "reads bytes_read")
    first = job.log().rename(job.root / "cold.iolens")
    run(job, "map=a touch=0,400,1")
    assert "mmap reads (estimate)" in job.iolens("diff", first, job.log()).stdout
    compared = json.loads(job.iolens("diff", "--json", first, job.log()).stdout)
    assert "layers.mmap.reads" in compared["figures"]
    assert "layers.mmap.read_time_s" not in compared["figures"]


def test_a_kill_keeps_the_faults_up_to_the_last_call_on_a_mapping(job):
    make(job.data / "a", 1000)
    run(job, "map=a random touch=0,200,1 unmap map=a random touch=200,200,1 kill", status=None)
    job.iolens("recover")
    assert fetched(job) == {"a": about(200)}
