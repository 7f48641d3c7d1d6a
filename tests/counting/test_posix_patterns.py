"""Sequential and consecutive calls, strides, commonest sizes, switches and alignment.

As in Darshan, a call is compared with the last byte of the one before in the same direction, and
that byte is taken to be 0 when the file is opened.
"""

import pytest


@pytest.mark.parametrize(("call", "kind"), [("pread", "READS"), ("pwrite", "WRITES")])
@pytest.mark.parametrize(
    ("offsets", "sequential", "consecutive", "strides"),
    [
        pytest.param([0, 100, 200, 300], 3, 3, [], id="contiguous"),
        pytest.param([0, 150, 300, 500], 3, 0, [(50, 2), (100, 1)], id="strided"),
        pytest.param([300, 200, 100, 0], 1, 0, [], id="backwards"),
        pytest.param([0, 0, 0], 0, 0, [], id="repeated"),
        pytest.param([0, 99], 0, 0, [], id="overlapping"),
        pytest.param([1], 1, 1, [], id="first-at-one"),
        pytest.param([500], 1, 0, [], id="first-further-on"),
    ],
)
def test_access_patterns(job, call, kind, offsets, sequential, consecutive, strides):
    (job.data / "a").write_bytes(bytes(1000))
    job.calls("open a", *(f"{call} 100 {offset}" for offset in offsets), "close")
    record = job.darshan().record("a")
    assert record.pick(f"SEQ_{kind}", f"CONSEC_{kind}") == (sequential, consecutive)
    assert record.commonest("STRIDE") == strides


def test_reads_and_writes_each_follow_their_own_kind(job):
    job.calls("open a", "4* pwrite 100 %i*100; pread 60 %i*100", "close")
    record = job.darshan().record("a")
    assert record.pick("CONSEC_WRITES", "SEQ_READS", "CONSEC_READS") == (3, 3, 0)
    assert record.commonest("STRIDE") == [(40, 3)]
    assert record["RW_SWITCHES"] == 7


def test_reopening_starts_the_pattern_afresh(job):
    job.calls("open a", "2* write 100", "close", "open a", "pwrite 100 200", "close")
    assert job.darshan().record("a").pick("SEQ_WRITES", "CONSEC_WRITES") == (2, 1)


def test_reading_what_an_earlier_open_wrote_is_a_switch(job):
    job.calls("open a", "write 100", "close", "open_read a", "read 100", "close")
    assert job.darshan().record("a")["RW_SWITCHES"] == 1


def test_unlike_in_darshan_each_open_file_has_its_own_pattern(job):
    (job.data / "a").write_bytes(bytes(2000))
    job.calls("2* use %i; open_read a", "seek 1000", "3* use 0; read 100; use 1; read 100")
    record = job.darshan().record("a")
    assert record.pick("SEQ_READS", "CONSEC_READS", "MAX_BYTE_READ") == (5, 4, 1299)
    assert record.commonest("STRIDE") == []


def test_commonest_sizes_are_exact_among_32_and_ties_go_to_the_larger(job):
    once = [f"write {size}" for size in range(1, 33)]
    job.calls("open a", *once, "5* write 31", "3* write 2", "3* write 17", "write 1", "close")
    assert job.darshan().record("a").commonest("ACCESS") == [(31, 6), (17, 4), (2, 4), (1, 2)]


def test_commonest_strides_are_exact_among_32(job):
    offset, script = 0, ["open a", "pwrite 10 0"]
    for stride in [*range(1, 33), 32, 32, 32, 5, 5, 9]:
        offset += 10 + stride
        script.append(f"pwrite 10 {offset}")
    job.calls(*script, "close")
    assert job.darshan().record("a").commonest("STRIDE") == [(32, 4), (5, 3), (9, 2), (31, 1)]


def test_the_summary_says_when_commonest_sizes_are_approximate(job):
    job.calls("open few", "32* write 1%i", "close", "open many", "2000* write 1%i", "close")
    approximate = {file["name"]: file["approximate"] for file in job.summary()["files"]}
    assert not approximate[str(job.data / "few")]
    assert approximate[str(job.data / "many")]


def test_buffers_are_aligned_at_eight_bytes(job):
    job.calls("open a", "17* misalign %i; write 10", "close")
    assert job.darshan().record("a").pick("WRITES", "MEM_NOT_ALIGNED") == (17, 14)


def test_offsets_are_aligned_at_the_block_size(job):
    (job.data / "a").touch()
    block = (job.data / "a").stat().st_blksize
    offsets = [0, block, 3 * block, 1, block // 2, block - 1, block + 8]
    job.calls("open a", *(f"pwrite 10 {offset}" for offset in offsets), "close")
    assert job.darshan().record("a").pick("FILE_ALIGNMENT", "FILE_NOT_ALIGNED") == (block, 4)
