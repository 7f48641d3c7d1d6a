"""Streams as programs use them: inlined, among threads, from C++ and from Fortran."""

import pytest

from support.figures import Figures, script
from support.tools import need

ROUNDS = 4 * 20_000
NUMBERS = b"".join(b"%d\n" % number for number in range(50_000))
WRITTEN = ("writes", "bytes_written", "write_extent")


def run(job, scenario):
    job.run([job.build("streams", flags=["-O2"]), scenario])
    return Figures(job)


def test_the_workloads_getc_and_putc_are_inlined(job):
    argv = [need("nm"), "--undefined-only", job.build("streams", flags=["-O2"])]
    imports = job.run(argv, preload=False).stdout
    assert "__uflow" in imports
    assert "__overflow" in imports
    assert "c_unlocked" not in imports


@pytest.mark.parametrize(
    ("scenario", "calls", "size"),
    [
        ("inline", 10_000, 10_000),
        ("mixed", 9000, 12_000),
        ("and_exit", 5000, 5000),
        ("and_flush_all", 1450, 1450),
        ("and_flush_all_elsewhere", 250, 250),
        ("and_hand_over", 151, 153),
        ("threads", 3 * ROUNDS, 6 * ROUNDS),
        ("after_threads", 3 * ROUNDS + 10, 6 * ROUNDS + 10),
        ("threads_locked", 4 * ROUNDS, 6 * ROUNDS),
        ("threads_either_way", 7 * ROUNDS // 2, 6 * ROUNDS),
        ("beside_memory_streams", 7, 7),
    ],
)
def test_each_byte_written_counts_once(job, scenario, calls, size):
    figures = run(job, f"put_{scenario}")
    assert (job.data / "a").stat().st_size == size
    assert figures.of(*WRITTEN, layer="stdio") == {"a": (calls, size, size)}
    assert figures.summary["layers"]["stdio"]["bytes_written"] == size


@pytest.mark.parametrize("how", ["among_threads", "without_handlers", "by_number"])
def test_a_forked_child_does_not_count_its_parents_inlined_reads(job, how):
    (job.data / "a").write_bytes(NUMBERS)
    counted = run(job, f"get_and_fork_{how}").stdio["a"]
    assert (counted["reads"], counted["bytes_read"]) == (100, 100)


def test_an_exit_does_not_take_a_call_in_progress_for_inlined_writes(job):
    counted = run(job, "put_and_exit_during_a_call").stdio["a"]
    assert (counted["writes"], counted["bytes_written"]) == (1, 3)


@pytest.mark.parametrize(
    ("scenario", "calls", "size"),
    [
        ("a_call_returns_meanwhile", 3, 4296),
        ("a_call_on_a_shared_stream_never_returns", 2, 200),
        ("an_idle_thread_has_read_inline", 100, 100),
        ("those_who_shared_the_stream_have_ended", 102, 102),
    ],
)
def test_an_exit_tells_other_threads_calls_from_inlined_reads(job, scenario, calls, size):
    (job.data / "a").write_bytes(NUMBERS)
    job.run([job.build("streams_at_exit", flags=["-O2"]), scenario])
    counted = job.files("stdio")["a"]
    assert (counted["reads"], counted["bytes_read"]) == (calls, size)


@pytest.mark.parametrize("way", ["plain", "locked"])
def test_an_exit_beside_a_running_reader_finds_no_inlined_reads(job, way):
    (job.data / "a").write_bytes(NUMBERS)
    job.run([job.build("streams_at_exit", flags=["-O2"]), "a_thread_reads_on", way])
    counted = job.files("stdio")["a"]
    # A last call may be half counted. One that passed for inlined reads would add 99 calls.
    assert counted["reads"] > 100
    assert abs(counted["reads"] - counted["bytes_read"] // 100) < 50


def test_inlined_writes_follow_a_dup2_under_their_stream(job):
    figures = run(job, "put_across_dup2")
    assert figures.of(*WRITTEN, layer="stdio") == {"a": (30, 30, 30), "b": (70, 70, 70)}


@pytest.mark.parametrize(
    ("scenario", "calls"),
    [
        ("inline", len(NUMBERS)),
        ("mixed", None),
        ("and_push_back", None),
        ("threads", 50_000),
        ("threads_locked", len(NUMBERS)),
        ("threads_either_way", None),
        ("threads_scanning", 50_000),
    ],
)
def test_each_byte_read_counts_once(job, scenario, calls):
    (job.data / "a").write_bytes(NUMBERS)
    counted = run(job, f"get_{scenario}").stdio["a"]
    assert (counted["bytes_read"], counted["read_extent"]) == (len(NUMBERS), len(NUMBERS))
    if calls:
        assert counted["reads"] == calls


def test_inlined_reads_count_though_the_stream_is_never_closed(job):
    (job.data / "a").write_bytes(NUMBERS)
    assert run(job, "get_some_and_exit").moved() == {"a": (5000, 0)}


@pytest.mark.parametrize("last", [b"", b"end", b"e\0nd", b"\0\0"])
def test_fgets_counts_lines_that_hold_nuls(job, last):
    text = (b"a\0b\n" + b"\0\n" + b"\0" * 100 + b"\n") * 100 + last
    (job.data / "a").write_bytes(text)
    counted = run(job, "get_lines").of("reads", "bytes_read", layer="stdio")
    assert counted == {"a": (400 + bool(last), len(text))}


def test_wide_text_counts_its_bytes_across_buffers(job):
    script(
        job,
        """
        libc.setlocale(0, b"C.UTF-8")
        stream = libc.fopen(b"a", b"w")
        for number in range(2000):
            libc.fwprintf(stream, "é%4d", number), libc.fputws("€ ", stream)
        libc.fclose(stream)
        stream, word = libc.fopen(b"a", b"r"), ctypes.create_unicode_buffer(20)
        while libc.fwscanf(stream, "%ls", word) == 1:
            libc.ungetwc(libc.fgetwc(stream), stream), libc.fgetwc(stream)
        """,
    )
    assert (job.data / "a").stat().st_size == 20_000
    assert Figures(job).moved() == {"a": (20_000, 20_000)}


@pytest.mark.parametrize("mode", ["synced", "unsynced"])
def test_cpp_streams(job, mode):
    for name in ("lines", "in"):
        (job.data / name).write_bytes(NUMBERS)
    job.run(["sh", "-c", f"{job.build('iostreams')} {mode} < in > out"])
    size = len(NUMBERS)
    assert Figures(job).moved() == {
        "lines": (size, 0),
        "copy": (0, size + 100_000),
        "in": (size, 0),
        "out": (0, size),
    }


def test_fortran_units(job):
    job.run(["sh", "-c", f"{job.build('units')} > out"])
    sizes = {"formatted": 50_000, "unformatted": 50 * 408, "stream": 20_000, "direct": 20_000}
    assert {name: (job.data / name).stat().st_size for name in sizes} == sizes
    expected = {name: (size, size) for name, size in sizes.items()}
    assert Figures(job).moved() == {**expected, "out": (0, 5)}
