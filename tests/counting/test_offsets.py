"""Offsets belong to the open file: not to its name, nor to one descriptor or one process."""

import pytest

from support.figures import Figures, script

APPEND = "fcntl.fcntl(a, fcntl.F_SETFL, O_APPEND)"


def in_child(code):
    return f"\nif not fork(): {code}; _exit(0)\nwait()\n"


@pytest.fixture(autouse=True)
def _file(job):
    (job.data / "a").write_bytes(bytes(1000))


@pytest.mark.parametrize(
    ("calls", "extent", "consecutive"),
    [
        pytest.param("put(a, 10); put(create('a'), 10); put(a, 10)", 20, 1, id="two-opens"),
        pytest.param("put(a, 10); put(dup(a), 10); put(a, 10)", 30, 2, id="dup"),
        # As in Darshan, any close ends a run of consecutive calls.
        pytest.param("b = dup(a); put(a, 10); close(a); put(b, 10)", 20, 0, id="dup-outlives"),
        pytest.param("lseek(dup(a), 500, 0); put(a, 10)", 510, 0, id="seek-of-a-dup"),
        pytest.param("pwrite(a, b'xx', 100); put(a, 150)", 150, 0, id="pwrite"),
        pytest.param("b = create('a', O_APPEND); put(b, 5); put(b, 5)", 1010, 1, id="append"),
        pytest.param(f"put(a, 5); b = dup(a); {APPEND}; put(b, 5)", 1005, 0, id="fcntl"),
        pytest.param(
            f"{APPEND}; put(a, 5); fcntl.fcntl(a, fcntl.F_SETFL, 0); pwrite(a, b'x', 2000)",
            2001,
            0,
            id="fcntl-off",
        ),
        pytest.param(f"{APPEND}; pwrite(a, b'xx', 5000)", 1002, 0, id="pwrite-appends"),
        pytest.param("pwritev(a, [b'xx'], 0, RWF_APPEND); put(a, 1)", 1002, 0, id="pwritev2"),
        pytest.param("put(a, 9)" + in_child("put(a, 100)") + "put(a, 9)", 118, 1, id="child"),
        pytest.param(in_child("lseek(a, 700, 0)") + "put(a, 9)", 709, 0, id="child-seeks"),
        pytest.param("dup2(a, 7); system('printf abc >&7'); put(a, 9)", 12, 0, id="program"),
    ],
)
def test_where_writes_go(job, calls, extent, consecutive):
    script(job, f"a = create('a')\n{calls}")
    assert Figures(job).of("write_extent", "consecutive_writes") == {"a": (extent, consecutive)}


def test_reads_past_the_end_count_only_what_they_got(job):
    script(job, "a = create('a'); lseek(a, 900, 0); read(a, 500); read(a, 5); pread(a, 5, 9000)")
    assert Figures(job).of("reads", "bytes_read", "read_extent") == {"a": (3, 100, 1000)}


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param("s = libc.fopen(b'a', b'a'); say(); say()", id="fopen"),
        pytest.param("s = libc.fopen(b'a', b'a+'); libc.fgetc(s); libc.rewind(s); say()", id="a+"),
        pytest.param("s = libc.fdopen(create('a'), b'a'); say()", id="fdopen"),
        pytest.param(
            "s = libc.fopen(b'a', b'a'); say(); put(create('a', O_APPEND), 50); say()",
            id="another-writer",
        ),
        pytest.param(
            "a = create('a'); lseek(a, 0, 2); s = libc.fdopen(dup(a), b'w'); say(); put(a, 50)",
            id="shared-position",
        ),
    ],
)
def test_a_stream_that_writes_last_reaches_the_end_of_the_file(job, calls):
    script(job, f"def say(): libc.fputs(b'hello', s)\n{calls}\nlibc.fclose(s)")
    size = (job.data / "a").stat().st_size
    assert size > 1000
    assert Figures(job).of("write_extent", layer="stdio") == {"a": size}


def test_a_descriptor_goes_on_from_where_its_stream_left_it(job):
    code = "s = libc.fopen(b'b', b'w'); libc.fputs(b'hello', s); libc.fflush(s)"
    script(job, f"{code}; put(libc.fileno(s), 10)")
    assert Figures(job).of("write_extent") == {"b": 15}
