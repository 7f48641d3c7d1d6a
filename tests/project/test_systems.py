"""Other systems than this machine's: glibc 2.17, aarch64, musl, static and 32-bit programs.

For the first two, other files' tests are run again with a compiler from tests/systems.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from support.life import assert_whole, unharmed, writes
from support.packaging import as_developer, old_glibc
from support.tools import ROOT, TARGET, conda, lacking, library, need

pytestmark = pytest.mark.skipif(
    os.uname().machine != "x86_64", reason="the other systems are imitated on x86-64"
)

# These pass through most of the library's assembly, and through what differs in an old libc.
CORE = [
    "counting/test_random_mix.py::test_a_mix_of_posix_and_stdio_calls[1-any]",
    "project/test_systems.py::test_a_vfork_child_that_only_execs_is_counted",
    "delivery/test_every_process.py::test_each_way_out_writes_the_log_after_its_handlers",
    "counting/test_streams.py::test_each_byte_written_counts_once",
    "layers/test_posix_aio.py::test_failures_count_as_failures",
    "layers/test_linux_aio.py::test_a_linked_library_with_the_same_names_gets_its_arguments",
    "gpu/test_cuda_no_harm.py::test_dlsym_gives_each_caller_what_it_would_without_the_library[plain]",
    "safety/test_binding.py::test_of_several_libraries_a_caller_gets_the_loaders_choice",
    "safety/test_binding.py::test_a_first_call_returns_in_a_thread_that_a_constructor_waits_for",
    "safety/test_binding.py::test_nothing_waits_for_a_thread_that_is_in_dl_iterate_phdr[close-here]",
    "safety/test_binding.py::test_a_lender_that_needs_its_borrower_is_unloaded_with_it[lazy]",
    "safety/test_binding.py::test_a_library_that_was_found_by_default_goes_with_its_finder",
    "safety/test_binding.py::test_a_borrowers_destructor_runs_before_its_lenders",
    "safety/test_binding.py::test_that_holds_for_a_first_call_before_the_program_has_started",
    "safety/test_binding.py::test_a_call_at_the_end_of_a_stack_gets_all_its_arguments",
    "safety/test_binding.py::test_a_probe_finds_only_what_is_there[cc-profiled]",
    "safety/test_ways_in.py::test_a_library_that_looks_past_the_preload_is_counted",
    "gpu/test_cuda_copies.py::test_every_call_of_the_driver_counts_once[handle-13]",
    "gpu/test_cuda_copies.py::test_every_call_of_the_driver_counts_once[linking-12]",
]
FURTHER = [
    "safety/test_no_harm.py::test_io_in_a_handler_under_a_fast_timer_is_exact",
    "safety/test_no_harm.py::test_a_whole_life_on_a_small_signal_stack",
    "safety/test_no_harm.py::test_a_program_has_no_descriptor_left",
    "counting/test_stdio_counters.py::test_each_way_to_read_counts_its_bytes",
    "counting/test_stdio_counters.py::test_each_way_to_write_counts_its_bytes",
    "delivery/test_every_process.py::test_forked_children_and_grandchildren_count_only_their_own_writes",
    "project/test_systems.py::test_calls_through_syscall_count_on_any_processor",
]


def rerun(job, system, tests, **settings):
    path = f"{ROOT}/tests/systems/{system}:{os.environ['PATH']}"
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    argv += [f"--basetemp={job.root}/again", *(f"{ROOT}/tests/{test}" for test in tests)]
    assert "skipped" not in as_developer(job, argv, PATH=path, **settings).stdout


def newest_glibc(job, file):
    listing = job.run([need("readelf"), "--version-info", file], preload=False).stdout
    return max(tuple(map(int, one.split("."))) for one in re.findall(r"GLIBC_([\d.]+)", listing))


def test_the_library_runs_on_glibc_2_17(job):
    assert newest_glibc(job, library()) <= (2, 17)
    rerun(job, "glibc217", CORE, OLD_GLIBC=old_glibc())


def cross_compile(job, **settings):
    triple, folder = "aarch64-unknown-linux-gnu", TARGET / "aarch64"
    argv = [need("cargo"), "build", "--locked", f"--manifest-path={ROOT}/Cargo.toml"]
    argv += ["-p", "iolens-preload", "--features=freestanding", "--profile=preload"]
    as_developer(
        job,
        [*argv, f"--target={triple}", f"--target-dir={folder}"],
        RUSTC=conda("rust-aarch64") / "bin/rustc",
        CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=need("aarch64-linux-gnu-gcc"),
        **settings,
    )
    return folder / triple / "preload/libiolens.so"


def guest_root(job):
    """What qemu shows the guest: Debian's libc for aarch64, and that processor's clock source."""
    need("qemu-aarch64")
    clock = job.root / "guest/sys/devices/system/clocksource/clocksource0"
    clock.mkdir(parents=True)
    (clock / "current_clocksource").write_text("arch_sys_counter\n")
    (job.root / "guest/lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return job.root / "guest"


@pytest.mark.release
def test_the_library_builds_for_aarch64_and_counts_under_emulation(job):
    # As the compilers of Ubuntu and others do by default.
    guest = cross_compile(job, TARGET_CFLAGS="-D_FORTIFY_SOURCE=2 -fstack-protector-strong")
    assert newest_glibc(job, guest) == (2, 17)
    settings = {"GUEST_ROOT": guest_root(job), "GUEST_LIBRARY": guest}
    rerun(job, "aarch64", [*CORE, *FURTHER], **settings)
    rerun(job, "aarch64", CORE, QEMU_PAGESIZE=65536, **settings)


def test_a_vfork_child_that_only_execs_is_counted(job):
    # The one use of vfork that holds under qemu, which makes a fork of it.
    job.run([job.build("portable"), "vfork"])
    assert_whole(job, {"a": (3, 111), "last": (2, 10)})


def test_calls_through_syscall_count_on_any_processor(job):
    job.run([job.build("portable"), "syscalls"])
    assert_whole(job, {"b": (2, 11), "last": (1, 5)})
    assert job.files()["b"]["rename_targets"] == 1


def test_static_programs_run_unprofiled_below_a_profiled_shell(job):
    for compiler in ("cc", "musl-gcc"):
        program = job.build("portable", flags=["-static"], compiler=compiler)
        unharmed(job, ["sh", "-c", 'echo >shell; "$0" family; exit $?', program])
        assert (job.data / "a").stat().st_size == 111
        assert writes(job) == {"shell": (1, 1)}
        job.log().unlink()


def test_a_musl_child_of_a_shell_under_run_is_in_its_log(job):
    program = job.build("portable", compiler="musl-gcc")
    result = job.iolens("run", "--", "sh", "-c", 'echo >shell; "$0" family; exit $?', program)
    assert result.stdout == "descriptor 3, closed with 0\n"
    assert_whole(job, {"shell": (1, 1), "a": (3, 111), "last": (2, 10)})


def test_under_musl_missing_spellings_work_and_a_closed_stream_is_forgotten(job):
    job.run([job.build("portable", compiler="musl-gcc"), "foreign"])
    assert_whole(job, {"a": (1, 1), "c": (1, 8), "last": (1, 5)})


def test_a_32_bit_program_runs_unprofiled_with_only_the_loaders_remark(job):
    # glibc's own file is a program, which prints its version.
    program = Path("/lib32/libc.so.6")
    if not program.exists():
        lacking("libc6-i386 is not installed")
    argv = ["sh", "-c", 'echo >shell; "$0"; exit $?', program]
    plain = job.run(argv, preload=False, status=None)
    if plain.status == 126:
        pytest.skip("this kernel runs no 32-bit programs")
    result = job.run(argv)
    assert result.stdout == plain.stdout
    assert "GNU C Library" in result.stdout
    assert re.fullmatch(r"ERROR: ld.so: .*wrong ELF class.*: ignored.\n", result.stderr)
    assert_whole(job, {"shell": (1, 1)})
