"""The counters of Darshan's MPI-IO module, with each MPI, read back from a converted log."""

import pytest

from support.darshan_log import ALL_RANKS
from support.expected import SIZE_BINS, commonest
from support.mpi import FORMS

# MPI_MODE_CREATE | MPI_MODE_RDWR
CREATE_READ_WRITE = 1 | 8


def test_a_files_whole_record_is_exact(job, mpi):
    job.calls(
        "mpi_open out hints",
        "mpi_view 4096",
        "3* mpi_write_at_all 4096 %i*4096",
        "1: mpi_write_at 500 0",
        "mpi_sync",
        "mpi_view 4096 hints",
        "2* mpi_read 50",
        "mpi_iwrite_at 500 0",
        "mpi_read_at_all_begin 4096 4096",
        "mpi_close",
        mpi=mpi,
        ranks=2,
    )
    record = job.darshan().record("out", "MPI-IO")
    assert record.rank == ALL_RANKS
    assert record.exact() == {
        "COLL_OPENS": 2,
        "MODE": CREATE_READ_WRITE,
        "HINTS": 4,
        "VIEWS": 4,
        "SYNCS": 2,
        "COLL_WRITES": 6,
        "INDEP_WRITES": 1,
        "NB_WRITES": 2,
        "INDEP_READS": 4,
        "SPLIT_READS": 2,
        "BYTES_WRITTEN": 6 * 4096 + 3 * 500,
        "BYTES_READ": 4 * 50 + 2 * 4096,
        "RW_SWITCHES": 6,
        "SIZE_WRITE_AGG_100_1K": 3,
        "SIZE_WRITE_AGG_1K_10K": 6,
        "SIZE_READ_AGG_0_100": 4,
        "SIZE_READ_AGG_1K_10K": 2,
        **commonest("ACCESS", (4096, 8), (50, 4), (500, 3)),
    }


@pytest.mark.parametrize("status", [[], ["mpi_ignore_status"]], ids=["status", "status-ignored"])
def test_each_form_of_read_and_write_counts_once_as_its_kind(job, mpi, status):
    script = [*status]
    for form in FORMS:
        write, read = form.format("write"), form.format("read")
        offset = "%r*300" if "_at" in form else ""
        script += [f"mpi_open {write}", f"3* mpi_{write} 300 {offset}", "mpi_close; barrier"]
        script += [f"mpi_open {write}", f"2* mpi_{read} 200 {offset}", "mpi_close"]
    job.calls(*script, mpi=mpi, ranks=2)

    log = job.darshan()
    for form, kind in FORMS.items():
        assert log.record(form.format("write"), "MPI-IO").exact() == {
            "COLL_OPENS": 4,
            "MODE": CREATE_READ_WRITE,
            f"{kind}_WRITES": 6,
            f"{kind}_READS": 4,
            "BYTES_WRITTEN": 1800,
            "BYTES_READ": 800,
            "RW_SWITCHES": 2,
            "SIZE_WRITE_AGG_100_1K": 6,
            "SIZE_READ_AGG_100_1K": 4,
            **commonest("ACCESS", (300, 6), (200, 4)),
        }, form


@pytest.mark.parametrize("form", ["{}_at", "{}_at_all", "i{}_at"])
def test_the_posix_calls_beneath_move_the_same_bytes(job, mpi, form):
    write, read = (f"mpi_{form.format(way)} 65536 %r*65536" for way in ("write", "read"))
    job.calls("mpi_open out", write, "mpi_sync; barrier", read, "mpi_close", mpi=mpi, ranks=2)
    log = job.darshan()
    assert log.record("out", "MPI-IO").pick("BYTES_WRITTEN", "BYTES_READ") == (131072, 131072)
    beneath = log.records("out", "POSIX").values()
    assert sum(record["BYTES_WRITTEN"] for record in beneath) == 131072
    assert sum(record["BYTES_READ"] for record in beneath) == 131072


def test_an_open_by_one_rank_is_independent(job, mpi):
    job.calls("1: mpi_open_self out; mpi_write 10; mpi_close", mpi=mpi, ranks=2)
    record = job.darshan().record("out", "MPI-IO")
    assert record.rank == 1
    assert record.pick("INDEP_OPENS", "COLL_OPENS", "HINTS") == (1, 0, 0)


def test_a_derived_type_counts_its_data_and_not_its_gaps(job, mpi):
    # The second type is likely to get the handle of the first, which was freed.
    script = ["mpi_type 10; mpi_write 3", "mpi_type 25; mpi_write 3", "mpi_read_at 2 0"]
    job.calls("mpi_open out", *script, "mpi_moved 2", "mpi_close", mpi=mpi)
    assert (job.data / "out").stat().st_size == 420
    record = job.darshan().record("out", "MPI-IO")
    assert record.pick("BYTES_WRITTEN", "BYTES_READ") == (420, 200)
    assert record.commonest("ACCESS") == [(300, 1), (200, 1), (120, 1)]


def test_a_collective_call_with_no_data_is_a_call(job, mpi):
    job.calls("mpi_open out", "mpi_write_at_all %r*500 0", "mpi_close", mpi=mpi, ranks=2)
    record = job.darshan().record("out", "MPI-IO")
    assert record.pick("COLL_WRITES", "BYTES_WRITTEN", "SIZE_WRITE_AGG_0_100") == (2, 500, 1)


def test_sizes_fall_in_their_bins(job, any_mpi):
    sizes = [size for edges in SIZE_BINS.values() for size in edges]
    script = [f"mpi_write_at {size} 0; mpi_read_at {size} 0" for size in sizes]
    # Not closed, since a close may wait for the gibibyte to reach the disk.
    job.calls("mpi_open out", *script, mpi=any_mpi)
    (job.data / "out").unlink()
    record = job.darshan().record("out", "MPI-IO")
    for name, edges in SIZE_BINS.items():
        counted = record.pick(f"SIZE_READ_AGG_{name}", f"SIZE_WRITE_AGG_{name}")
        assert counted == (len(edges),) * 2, name


def test_a_file_system_prefix_is_not_part_of_the_name(job, mpi):
    # Of Open MPI's two MPI-IO components, only ROMIO knows prefixes.
    romio = {"OMPI_MCA_io": "^ompio"}
    job.calls(f"mpi_open ufs:{job.data}/out", "mpi_write 100", "mpi_close", mpi=mpi, env=romio)
    log = job.darshan()
    assert log.record("out", "MPI-IO")["BYTES_WRITTEN"] == 100
    assert log.record("out", "POSIX")["BYTES_WRITTEN"] == 100


@pytest.mark.parametrize(
    "read",
    ["mpi_read_at 5000 940; mpi_moved 60", "mpi_ignore_status; mpi_read_at 5000 940"],
    ids=["status", "status-ignored"],
)
def test_unlike_in_darshan_a_short_read_counts_the_bytes_that_it_got(job, mpi, read):
    (job.data / "out").write_bytes(bytes(1000))
    job.calls("mpi_open out", read, "mpi_close", mpi=mpi)
    assert job.darshan().record("out", "MPI-IO").pick("INDEP_READS", "BYTES_READ") == (1, 60)


def test_a_failed_open_is_not_an_open(job, mpi):
    job.calls("mpi_open_missing out", "mpi_open out", "mpi_close", mpi=mpi)
    assert job.darshan().record("out", "MPI-IO").pick("INDEP_OPENS", "COLL_OPENS") == (1, 0)


def test_files_that_are_open_at_once_are_kept_apart(job, mpi):
    opens, writes = "3* use %i; mpi_open f%i", "3* use %i; mpi_write 1%i"
    job.calls(opens, writes, writes, "3* use %i; mpi_close", mpi=mpi)
    log = job.darshan()
    assert [log.record(f"f{n}", "MPI-IO")["BYTES_WRITTEN"] for n in range(3)] == [20, 22, 24]


def test_large_count_calls_count_and_are_there_only_if_the_mpi_has_them(job, mpi):
    job.run([*mpi.launcher(1), job.build("large_counts", mpi)])
    counters = job.files("mpiio")["large"]
    assert (counters["independent_writes"], counters["bytes_written"]) == (1, 1200)
    assert (counters["collective_reads"], counters["bytes_read"]) == (1, 400)
