"""Each of these ends and prints the same with and without the library, and is counted."""

import os
import re
from pathlib import Path

import pytest

from support.expected import MIB
from support.life import (
    assert_whole,
    empty,
    gaps_of,
    run_after_mounting,
    spool_bytes,
    unharmed,
    writes,
)
from support.tools import lacking, library, need


@pytest.fixture
def harm(build):
    # Lazy binding alone would overflow a small signal stack.
    return build("harm", flags=["-ldl", "-Wl,-z,now"])


def size(job, name):
    return (job.data / name).stat().st_size


@pytest.mark.parametrize("handler", ["plain", "altstack", "fork"])
def test_io_in_a_handler_under_a_fast_timer_is_exact(job, harm, handler):
    unharmed(job, [harm, "timer", handler])
    ticks = 50 if handler == "fork" else 1000
    expected = {"a": (size(job, "a") - ticks, size(job, "a")), "handler": (ticks, 3 * ticks)}
    assert_whole(job, expected | ({"child": (50, 250)} if handler == "fork" else {}))


@pytest.mark.parametrize(("handler", "interrupted"), [("siglongjmp", 1000), ("_exit", 1)])
def test_a_handler_that_never_returns_costs_only_the_interrupted_call(
    job, harm, handler, interrupted
):
    unharmed(job, [harm, "timer", handler])
    assert writes(job)["handler"] == (1000, 3000)
    assert 0 <= size(job, "a") - writes(job)["a"][1] <= interrupted
    assert size(job, "a") - writes(job)["a"][1] <= gaps_of(job).get("abandoned_calls", 0)
    job.assert_tidy()


def test_a_process_exits_while_its_timer_keeps_doing_io(job, harm):
    unharmed(job, [harm, "timer", "forever"])
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_a_whole_life_on_a_small_signal_stack(job, harm):
    unharmed(job, [harm, "life_on_signal_stack"])
    assert_whole(job, {"a": (1, 10)})


def test_a_whole_life_on_a_minimal_thread_stack(job, harm):
    unharmed(job, [harm, "life_on_minimal_stack"])
    assert_whole(job, {"a": (1, 10)})
    assert writes(job, "stdio") == {"b": (1, 5)}


def test_fork_while_threads_do_io(job, harm):
    unharmed(job, [harm, "busy_threads", "fork"])
    assert_whole(job, {"a": (size(job, "a"),) * 2, "child": (30, 150)})
    assert writes(job, "stdio") == {"b": (size(job, "b"),) * 2}


def test_exit_while_threads_do_io(job, harm):
    for _ in range(5):
        empty(job)
        unharmed(job, [harm, "busy_threads", "exit"])
        counted = {"a": writes(job)["a"][1], "b": writes(job, "stdio")["b"][1]}
        assert all(bytes_ >= 100 for bytes_ in counted.values())
        assert gaps_of(job) or counted == {name: size(job, name) for name in counted}
        job.assert_tidy()


@pytest.mark.parametrize("call", ["read", "fread", "open"])
def test_cancellation_inside_a_call_runs_handlers_and_destructors(job, call):
    unharmed(job, [job.build("unwind"), "cancel", call])
    assert_whole(job, {"a": (1, 10), "handler": (3, 3), "destructor": (3, 3)})
    assert job.files("stdio")["a"]["bytes_read"] == 10


@pytest.mark.parametrize("callback", ["scandir", "cookie"])
def test_an_exception_passes_through_a_hook(job, callback):
    assert unharmed(job, [job.build("unwind"), "exception", callback]).stdout == "caught it\n"
    gaps = {"abandoned_calls": 1} if callback == "scandir" else {}
    assert_whole(job, {"a": (1, 10), "destructor": (1, 1)}, **gaps)


@pytest.mark.parametrize("first", [True, False], ids=["after_us", "before_us"])
def test_beside_jemalloc(job, harm, first):
    jemalloc = "libjemalloc.so.2"
    if job.run(["true"], preload=False, env={"LD_PRELOAD": jemalloc}).stderr:
        lacking("jemalloc is not installed")
    unharmed(job, [harm, "busy_threads", "fork"], others=jemalloc, first=first)
    assert_whole(job, {"a": (size(job, "a"),) * 2, "child": (30, 150)})


@pytest.mark.parametrize("first", [True, False], ids=["after_us", "before_us"])
def test_beside_another_profiler_both_see_every_call(job, harm, first):
    neighbour = job.build("neighbour", flags=["-shared", "-fPIC", "-ldl"])
    result = unharmed(job, [harm, "plain"], others=str(neighbour), first=first)
    assert result.stderr == "the neighbour saw 5 writes\n"
    assert_whole(job, {"a": (1, 10), "neighbour": (4, 1111)})


def test_bad_pointers_get_the_kernels_answer(job, harm):
    unharmed(job, [harm, "bad_pointers"])
    assert_whole(job, {"a": (1, 10)})


def test_a_file_with_no_name_keeps_its_mode(job, harm):
    assert unharmed(job, [harm, "tmpfile"]).stdout == "641\n"
    assert list(writes(job).values()) == [(1, 10)]


@pytest.mark.parametrize("way", ["close", "closefrom", "close_range"])
def test_a_program_closes_every_descriptor(job, harm, way):
    unharmed(job, [harm, "close_all", way])
    assert_whole(job, {"a": (2, 11)} | {f"f{index}": (1, 1) for index in range(500)})


@pytest.mark.parametrize("limit", ["soft", "hard"])
@pytest.mark.parametrize("when", ["first", "exit"])
def test_a_program_has_no_descriptor_left(job, harm, when, limit):
    unharmed(job, [harm, "no_descriptors", when, limit])
    assert size(job, "b") == 25
    assert_whole(job, {"b": (1, 10)} | ({"a": (1, 0)} if when == "exit" else {}))


@pytest.mark.parametrize("blocks", [0, 1, 7, 8, 31, 32, 200])
@pytest.mark.parametrize("profiled_shell", [True, False], ids=["inside", "outside"])
def test_a_limit_on_file_size_raises_no_signal(job, blocks, profiled_shell):
    (job.data / "a").write_bytes(bytes(10))
    script = f'ulimit -f {blocks}; LD_PRELOAD="$0" "$@"; exit $?'
    argv = ["sh", "-c", script, library(), job.build("calls"), "open_read a; read 10"]
    result = job.run(argv, preload=profiled_shell, may_warn=True)
    assert len(result.stderr.splitlines()) <= 1
    # Blocks have 512 bytes, and this log has fewer than seven.
    if blocks < 7:
        assert "ulimit -f" in result.stderr
    else:
        assert job.files()["a"]["bytes_read"] == 10
        job.assert_tidy()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_program_with_hardly_any_address_space_left(job, harm, when):
    for spare_kib in [0, 16, 128, *range(256, 1024, 64), 1500, 2000, 3000, 5000, 16000]:
        empty(job)
        result = unharmed(job, [harm, "address_space", when, spare_kib], may_warn=True)
        job.iolens("recover", status=None)
        assert job.spool_files() == []
        if not result.warnings:
            assert not job.summary()["job"]["complete"] or writes(job)["a"][1] == 10
    assert not result.warnings


def test_a_limit_on_address_space_from_the_start(job, harm):
    # Below this, the loader has no room for the library and libc.
    least = 2500 + int(job.run([need("size"), library()], preload=False).stdout.split()[9]) // 1024
    for limit_kib in range(least, least + 6001, 400):
        empty(job)
        limited = f'ulimit -v {limit_kib}; exec "$@"'
        unharmed(job, ["sh", "-c", limited, "sh", harm, "plain"], may_warn=True)


def test_locking_all_memory_makes_no_more_of_it_real(job, harm):
    unharmed(job, [harm, "mlockall"])
    empty(job)
    with job.start([harm, "mlockall"]) as process:
        process.read_line()
        resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        assert int(resident[1]) < 8 * 1024
        assert spool_bytes(job) < MIB
        process.wait()
    assert_whole(job, {"a": (1, 10)})


TROUBLES = {
    "full": ("mount -t tmpfs -o size=4k tmpfs {0} && echo >{0}/filler", "No space left"),
    "read_only": ("mount -t tmpfs -o ro tmpfs {0}", "Read-only file system"),
    "missing": ("rmdir {0} && touch {0}", "Not a directory"),
}


@pytest.mark.parametrize("program", ["cp", "shell"])
@pytest.mark.parametrize("folders", [["spool"], ["logs"], ["spool", "logs"]], ids="+".join)
@pytest.mark.parametrize("trouble", TROUBLES)
def test_an_unusable_folder_costs_one_line(job, trouble, folders, program):
    script, reason = TROUBLES[trouble]
    job.logs.mkdir()
    (job.data / "a").write_bytes(bytes(10))
    script = " && ".join(script.format(job.root / folder) for folder in folders)
    argv = ["cp", "a", "b"] if program == "cp" else ["sh", "-c", "echo >c; cp a c; exec cp a b"]
    result = run_after_mounting(job, script, argv, may_warn=True)
    (line,) = result.stderr.splitlines()
    assert reason in line
    assert all(str(job.root / folder) in line for folder in folders)
    assert size(job, "b") == 10
    if folders == ["spool"]:
        assert job.files()["b"]["opens"] >= 1


def test_a_spool_that_fills_up_meanwhile_loses_nothing(job):
    mount = f"mount -t tmpfs -o size=64k tmpfs {job.spool}"
    run_after_mounting(job, mount, [job.build("family"), "files", 3000])
    assert job.summary()["layers"]["posix"]["bytes_written"] == 3000
    assert job.summary()["job"]["complete"]


def test_a_deleted_working_folder(job, harm):
    unharmed(job, [harm, "deleted_folder", job.data / "b"])
    assert_whole(job, {"a": (1, 10), "b": (1, 1)})


def test_a_name_beyond_path_max(job, harm):
    unharmed(job, [harm, "deep"])
    assert_whole(job, {("d" * 200 + "/") * 30 + "a": (1, 10)})


def test_names_that_are_not_utf8(job, harm):
    job.logs = job.root / os.fsdecode(b"logs\xfe")
    unharmed(job, [harm, "write_to", b"a\xff"], env={"IOLENS_LOG_DIR": str(job.logs)})
    assert_whole(job, {"a\\xff": (1, 1)})


@pytest.mark.parametrize("what", ["locks", "dlerror", "state", "plain"])
def test_locks_dlerror_signals_threads_descriptors_and_errno_are_left_alone(job, harm, what):
    unharmed(job, [harm, what])
    assert_whole(job, {"a": (1, 10)})


def test_a_musl_program_runs_and_has_its_posix_calls_counted(job):
    unharmed(job, [job.build("portable", compiler="musl-gcc"), "family"])
    assert_whole(job, {"a": (3, 111), "last": (2, 10)})


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_program_that_valgrind_moves_by_less_than_its_size_is_counted(job, compiler):
    (job.data / "large.c").write_text('__asm__(".section .rodata; .fill 8 << 20, 1, 0x7f");')
    flags = ["-fPIE", "-pie", str(job.data / "large.c")]
    program = job.build("portable", compiler=compiler, flags=flags)
    job.run([need("valgrind"), "-q", "--tool=none", program, "family"])
    assert job.files()["a"]["bytes_written"] == 111


def test_a_program_runs_under_valgrind_and_is_counted(job):
    job.run([need("valgrind"), "-q", "--tool=none", "sh", "-c", "echo a >a"])
    assert job.files()["a"]["bytes_written"] == 2
