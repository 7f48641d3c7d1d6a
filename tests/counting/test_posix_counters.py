"""The counters of Darshan's POSIX module, read back from a converted log."""

import pytest

from support.expected import MIB, SIZE_BINS, commonest

# A multiple of every file system's block size.
FAR = 16 * MIB


def test_a_files_whole_record_is_exact(job):
    job.calls(
        "open a 0640",
        "2* write 1000",
        "write 200",
        f"seek {FAR}",
        "write 200",
        "fsync",
        "2* fdatasync",
        "seek 0",
        "2* read 50",
        "misalign 1",
        "pread 1000 600",
        "misalign 0",
        "pwrite 200 0",
        "close",
    )
    assert job.darshan().record("a").exact() == {
        "OPENS": 1,
        "MODE": 0o640,
        "READS": 3,
        "WRITES": 5,
        "SEEKS": 2,
        "FSYNCS": 1,
        "FDSYNCS": 2,
        "BYTES_READ": 1100,
        "BYTES_WRITTEN": 2600,
        "MAX_BYTE_READ": 1599,
        "MAX_BYTE_WRITTEN": FAR + 199,
        "CONSEC_READS": 1,
        "CONSEC_WRITES": 2,
        "SEQ_READS": 2,
        "SEQ_WRITES": 3,
        "RW_SWITCHES": 2,
        "MEM_ALIGNMENT": 8,
        "MEM_NOT_ALIGNED": 1,
        "FILE_ALIGNMENT": (job.data / "a").stat().st_blksize,
        "FILE_NOT_ALIGNED": 4,
        "SIZE_READ_0_100": 2,
        "SIZE_READ_100_1K": 1,
        "SIZE_WRITE_100_1K": 5,
        **commonest("ACCESS", (1000, 3), (200, 3), (50, 2)),
        **commonest("STRIDE", (FAR - 2200, 1), (500, 1)),
    }


def test_sizes_fall_in_their_bins(job):
    sizes = [size for edges in SIZE_BINS.values() for size in edges]
    job.calls("open a", *(f"pwritev {size} 0; preadv {size} 0" for size in sizes), "close")
    (job.data / "a").unlink()
    record = job.darshan().record("a")
    for name, edges in SIZE_BINS.items():
        assert record.pick(f"SIZE_READ_{name}", f"SIZE_WRITE_{name}") == (len(edges),) * 2, name
    assert record.pick("BYTES_READ", "BYTES_WRITTEN") == (sum(sizes),) * 2


@pytest.mark.parametrize(("write", "read"), [("write", "read"), ("writev", "readv")])
def test_calls_at_the_position_count_once_and_move_it(job, write, read):
    job.calls("open a", f"3* {write} 300", "seek 100", f"2* {read} 150", "close")
    record = job.darshan().record("a")
    assert record.pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN") == (3, 900, 899)
    assert record.pick("READS", "BYTES_READ", "MAX_BYTE_READ") == (2, 300, 399)
    assert record.commonest("ACCESS") == [(300, 3), (150, 2)]


@pytest.mark.parametrize(
    ("write", "read"), [("pwrite", "pread"), ("pwritev", "preadv"), ("aio_write", "aio_read")]
)
def test_calls_at_an_offset_count_once_at_that_offset(job, write, read):
    job.calls("open a", f"3* {write} 300 %i*1000", f"2* {read} 150 %i*150", "close")
    record = job.darshan().record("a")
    assert record.pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN") == (3, 900, 2299)
    assert record.pick("READS", "BYTES_READ", "MAX_BYTE_READ") == (2, 300, 299)
    assert record.commonest("STRIDE") == [(700, 2)]


def test_each_request_of_a_list_is_a_call(job):
    job.calls("open a", "lio_write 300 1000", "lio_read 100 1000", "close")
    record = job.darshan().record("a")
    assert record.pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN") == (2, 600, 1599)
    assert record.pick("READS", "BYTES_READ", "MAX_BYTE_READ") == (2, 200, 1199)


@pytest.mark.parametrize("read", ["pread", "preadv", "aio_read"])
def test_a_short_read_counts_the_bytes_that_it_got(job, read):
    (job.data / "a").write_bytes(bytes(1000))
    job.calls("open_read a", f"{read} 5000 940 60", "close")
    record = job.darshan().record("a")
    assert record.pick("READS", "BYTES_READ", "MAX_BYTE_READ", "SIZE_READ_0_100") == (1, 60, 999, 1)


def test_dup_and_fileno_count_as_opens_too(job):
    job.calls("open a", "dup 1", "dup2 2", "3* use %i; write 10; close", "fopen a r", "fileno")
    record = job.darshan().record("a")
    assert record.pick("OPENS", "DUPS", "FILENOS") == (4, 2, 1)
    assert record.pick("WRITES", "MAX_BYTE_WRITTEN") == (3, 29)


def test_stats_count_by_name_and_by_descriptor(job):
    (job.data / "unopened").touch()
    job.calls("open a", "fstat", "2* stat a", "4* lstat a", "close", "stat unopened")
    log = job.darshan()
    assert log.record("a")["STATS"] == 7
    assert log.record("unopened").pick("STATS", "OPENS") == (1, 0)


def test_mappings_count_but_are_not_reads(job):
    (job.data / "a").write_bytes(bytes(8192))
    job.calls("open_read a", "2* mmap 8192", "close")
    assert job.darshan().record("a").pick("MMAPS", "READS", "BYTES_READ") == (2, 0, 0)


def test_a_rename_links_the_new_name_to_the_old(job):
    (job.data / "old").touch()
    job.calls("rename old new", "open made", "write 10", "close", "rename made final")
    log = job.darshan()
    old, new = log.record("old"), log.record("new")
    assert old.pick("RENAME_SOURCES", "RENAME_TARGETS", "BYTES_WRITTEN") == (1, 0, 0)
    assert new.pick("RENAME_SOURCES", "RENAME_TARGETS", "BYTES_WRITTEN") == (0, 1, 0)
    assert new["RENAMED_FROM"] % 2**64 == old.id
    assert log.record("final").pick("RENAME_SOURCES", "RENAME_TARGETS", "BYTES_WRITTEN") == (
        1,
        1,
        10,
    )
    assert f"{job.data}/made" in job.iolens("summary", "--json", "--files", log.path).stdout


def test_spellings_of_one_name_share_a_record(job):
    (job.data / "sub").mkdir()
    names = ["a", "./a", "sub/../a", f"{job.data}//a"]
    job.calls(*(f"open {name}; write 1; close" for name in names))
    assert job.darshan().record("a").pick("OPENS", "WRITES") == (4, 4)
