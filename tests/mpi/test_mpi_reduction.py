"""How the ranks' records become one log."""

from statistics import pvariance

import pytest

from support.darshan_log import ALL_RANKS


@pytest.mark.parametrize("ranks", [1, 3, 4, 64])
def test_every_ranks_data_is_in_one_log(job, mpi, ranks):
    shared = "open shared; pwrite 100 %r*100; close"
    job.calls(shared, "open own.%r; write 1%r; close", mpi=mpi, ranks=ranks, timeout=300)
    own = {rank: int(f"1{rank}") for rank in range(ranks)}

    log = job.darshan()
    assert log.job["nprocs"] == ranks
    counted = log.record("shared").pick("OPENS", "WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN")
    assert counted == (ranks, ranks, 100 * ranks, 100 * ranks - 1)
    for rank, size in own.items():
        record = log.record(f"own.{rank}")
        assert record["BYTES_WRITTEN"] == size
        assert record.rank == rank or ranks == 1

    summary = job.summary()
    assert (summary["job"]["ranks"], summary["job"]["complete"]) == (ranks, True)
    assert summary["layers"]["posix"]["files"] == ranks + 1
    assert summary["layers"]["posix"]["bytes_written"] == 100 * ranks + sum(own.values())
    job.assert_tidy()


def test_idle_ranks_are_not_missing(job, mpi):
    job.calls("2: open out; write 100; close", mpi=mpi, ranks=4)
    log = job.darshan()
    assert (log.job["nprocs"], log.record("out").rank) == (4, 2)
    summary = job.summary()
    assert summary["job"]["complete"]
    assert summary["missing_ranks"] == []


def test_a_job_with_no_io_still_has_a_log(job, mpi):
    job.calls("barrier", mpi=mpi, ranks=2)
    assert job.summary()["job"]["ranks"] == 2
    assert job.darshan().job["nprocs"] == 2


def test_a_file_of_some_ranks_keeps_a_record_for_each(job, mpi):
    job.calls("0,1,3: open out; pwrite 1%r %r*100; close", mpi=mpi, ranks=4)
    records = job.darshan().records("out")
    assert {rank: one["BYTES_WRITTEN"] for rank, one in records.items()} == {0: 10, 1: 11, 3: 13}


def test_summary_gives_each_ranks_totals(job, any_mpi):
    job.calls("open shared; pwrite %r*100 0; close", mpi=any_mpi, ranks=4)
    written = {
        rank["rank"]: rank["layers"]["posix"]["bytes_written"] for rank in job.summary()["ranks"]
    }
    assert written == {0: 0, 1: 100, 2: 200, 3: 300}


SHARED = {
    "POSIX": ("open out", "pwrite {} 0", "close"),
    "STDIO": ("fopen out w", "fwrite {}", "fclose"),
    "MPI-IO": ("mpi_open out", "mpi_write_at {} 0", "mpi_close"),
}


def shared_record(job, mpi, module, sizes):
    """The record of a file to which each rank wrote its own one of `sizes`."""
    opening, write, closing = SHARED[module]
    writes = [f"{rank}: {write.format(size)}" for rank, size in enumerate(sizes)]
    job.calls(opening, *writes, closing, mpi=mpi, ranks=len(sizes))
    record = job.darshan().record("out", module)
    assert record.rank == ALL_RANKS
    return record


def total_time(record):
    return sum(record.times[f"F_{kind}_TIME"] for kind in ("READ", "WRITE", "META"))


@pytest.mark.parametrize("module", SHARED)
def test_a_file_of_all_ranks_has_their_spread(job, mpi, module):
    sizes = [1000, 7000, 2000, 50000]
    record = shared_record(job, mpi, module, sizes)
    assert record["BYTES_WRITTEN"] == sum(sizes)
    assert record.times["F_VARIANCE_RANK_BYTES"] == pytest.approx(pvariance(sizes))
    assert record["FASTEST_RANK"] != record["SLOWEST_RANK"]
    for end in ("FASTEST", "SLOWEST"):
        assert record[f"{end}_RANK"] in range(4)
        assert record[f"{end}_RANK_BYTES"] == sizes[record[f"{end}_RANK"]]
    fastest, slowest = record.times["F_FASTEST_RANK_TIME"], record.times["F_SLOWEST_RANK_TIME"]
    assert 0 < fastest <= total_time(record) / 4 <= slowest


@pytest.mark.parametrize("module", SHARED)
def test_two_ranks_times_determine_their_variance(job, any_mpi, module):
    record = shared_record(job, any_mpi, module, [100, 4_000_000])
    times = [record.times["F_FASTEST_RANK_TIME"], record.times["F_SLOWEST_RANK_TIME"]]
    assert sum(times) == pytest.approx(total_time(record))
    assert record.times["F_VARIANCE_RANK_TIME"] == pytest.approx(pvariance(times), rel=1e-3)


def test_unlike_in_darshan_a_size_that_is_no_ranks_commonest_can_be_the_files(job, any_mpi):
    favourites = [f"3* pwrite 1%r{digit} 0" for digit in range(4)]
    job.calls("open out", *favourites, "2* pwrite 7 0", "close", mpi=any_mpi, ranks=4)
    assert job.darshan().record("out").commonest("ACCESS") == [(7, 8), (133, 3), (132, 3), (131, 3)]
