"""The counters of Darshan's STDIO module, read back from a converted log."""

import pytest


def test_a_streams_whole_record_is_exact(job):
    job.calls(
        "fopen a w+",
        "3* fwrite 100 10",
        "fflush",
        "fseek 10000",
        "fwrite 50",
        "fflush",
        "rewind",
        "2* fread 8 100",
        "fclose",
    )
    assert job.darshan().record("a", "STDIO").exact() == {
        "OPENS": 1,
        "WRITES": 4,
        "READS": 2,
        "SEEKS": 2,
        "FLUSHES": 2,
        "BYTES_WRITTEN": 3050,
        "BYTES_READ": 1600,
        "MAX_BYTE_WRITTEN": 10049,
        "MAX_BYTE_READ": 1599,
    }


def test_a_streams_bytes_are_not_counted_as_posix_too(job):
    job.calls("fopen a w", "100* fwrite 1000", "fclose")
    log = job.darshan()
    assert log.record("a", "STDIO")["BYTES_WRITTEN"] == 100_000
    assert log.records("a", "POSIX") == {}


@pytest.mark.parametrize(
    ("call", "size"),
    [("fwrite 7 3", 21), ("fputs hello", 5), ("fprintf hello", 6), ("fputc", 1), ("putw", 4)],
)
def test_each_way_to_write_counts_its_bytes(job, call, size):
    job.calls("fopen a w", f"5000* {call}", "fclose")
    assert (job.data / "a").stat().st_size == 5000 * size
    counted = job.darshan().record("a", "STDIO").pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN")
    assert counted == (5000, 5000 * size, 5000 * size - 1)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("fread 2 3", "hello\n"),
        ("fgets hello", "hello\n"),
        ("fscanf hello", " hello"),
        ("fgetc", "h"),
        ("getw", "word"),
    ],
)
def test_each_way_to_read_counts_its_bytes(job, call, text):
    (job.data / "a").write_text(text * 6000)
    job.calls("fopen a r", f"5000* {call}", "fclose")
    counted = job.darshan().record("a", "STDIO").pick("READS", "BYTES_READ", "MAX_BYTE_READ")
    assert counted == (5000, 5000 * len(text), 5000 * len(text) - 1)


def test_a_short_read_counts_the_items_that_it_got(job):
    (job.data / "a").write_bytes(bytes(300))
    job.calls("fopen a r", "fread 100 5 3", "fclose")
    assert job.darshan().record("a", "STDIO").pick("READS", "BYTES_READ") == (1, 300)


@pytest.mark.parametrize(
    ("seek", "lands_at"),
    [
        ("fseek 700", 700),
        ("fseeko 700", 700),
        ("fseek_by 50", 350),
        ("fseek_end", 1000),
        ("rewind", 0),
        ("fsetpos", 100),
    ],
)
def test_each_way_to_seek_counts_and_moves_the_position(job, seek, lands_at):
    (job.data / "a").write_bytes(bytes(1000))
    job.calls("fopen a r+", "fread 100", "fgetpos", "fread 200", seek, "fwrite 10", "fclose")
    assert job.darshan().record("a", "STDIO").pick("SEEKS", "MAX_BYTE_WRITTEN") == (1, lands_at + 9)


def test_fdopen_counts_as_an_open_of_the_descriptors_file(job):
    job.calls("open a", "fdopen w", "fwrite 10", "fclose")
    log = job.darshan()
    assert log.record("a", "STDIO").pick("OPENS", "FDOPENS", "BYTES_WRITTEN") == (1, 1, 10)
    assert log.record("a", "POSIX").pick("OPENS", "BYTES_WRITTEN") == (1, 0)


def test_freopen_moves_the_stream_to_its_new_file(job):
    job.calls("fopen a w", "fwrite 10", "freopen b w", "fwrite 25", "fclose")
    log = job.darshan()
    counters = ("OPENS", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN")
    assert log.record("a", "STDIO").pick(*counters) == (1, 10, 9)
    assert log.record("b", "STDIO").pick(*counters) == (1, 25, 24)
