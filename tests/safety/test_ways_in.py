"""Calls that go round a plain preload are counted, or the log says that they may be missing."""

import os
import sys
from errno import ENOENT
from signal import SIGABRT

import pytest

from support import tools
from support.binding import built, gaps, host, output
from support.mpi import need_mpi
from support.workloads import SOURCES

on_x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it is written for x86-64")


def files(*flags, compiler="cc"):
    return built("libfiles.so", "files.c", *flags, compiler=compiler)


def written(job, layer="posix"):
    counted = job.files(layer).items()
    return {name: it["bytes_written"] for name, it in counted if it["bytes_written"]}


@pytest.mark.parametrize("how", ["deep", "now,deep", "apart", "now,apart"])
def test_a_library_that_looks_past_the_preload_is_counted(job, how):
    assert output(job, host(), "open", how, files(), "call", 0, "by_linking") == f"{ENOENT} "
    counted = job.files()
    assert (written(job), gaps(job)) == ({"linked": 3000}, [])
    assert (counted["linked"]["opens"], counted["linked"]["write_extent"]) == (1, 2000)
    assert counted["missing"]["failed_lookups"] == 1


@pytest.mark.parametrize(
    ("how", "counted", "admitted"),
    [("deep", {"text": 5}, []), ("apart", {}, ["unhooked_libraries"])],
)
def test_its_streams_are_counted_unless_it_has_a_libc_of_its_own(job, how, counted, admitted):
    assert output(job, host(), "open", how, files(), "call", 0, "by_stream") == "5 "
    assert (written(job, "stdio"), gaps(job)) == (counted, admitted)


@pytest.mark.parametrize(
    ("how", "compiler"), [("lazy", "cc"), ("deep", "cc"), ("lazy", "musl-gcc")]
)
def test_functions_from_a_handle_to_libc_are_counted(job, how, compiler):
    argv = (host(compiler=compiler), "open", how, files(compiler=compiler), "call", 0, "by_handle")
    assert output(job, *argv) == "700 "
    assert written(job) == {"handled": 700}


@on_x86
def test_a_function_from_dlvsym_is_counted(job):
    plugin = files('-DVERSION="GLIBC_2.2.5"')
    assert output(job, host(), "open", "lazy", plugin, "call", 0, "by_version") == "90 "
    assert written(job) == {"versioned": 90}


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "theirs first"])
@pytest.mark.parametrize(("how", "marks"), [("lazy", "**"), ("deep", "")])
def test_another_preload_gets_the_calls_that_it_would_alone(job, how, marks, order):
    preloads = [str(tools.library()), str(built("libother.so", "preload.c"))][::order]
    argv = [host(), "open", how, files(), "call", 0, "by_linking", "call", 0, "by_handle"]
    printed = job.run(argv, env={"LD_PRELOAD": ":".join(preloads)}).stdout
    assert printed == f"{marks}{ENOENT} 700 "
    assert (written(job), gaps(job)) == ({"linked": 3000, "handled": 700}, [])


@pytest.mark.parametrize("kind", ["plain", "gprof", "musl"])
def test_a_constructor_that_runs_before_the_librarys_is_counted(job, kind):
    compiler, flags = "musl-gcc" if kind == "musl" else "cc", ["-pg"] * (kind == "gprof")
    library = files("-DEARLY", compiler=compiler)
    job.run([built("main", "main.c", *flags, library, compiler=compiler)])
    assert written(job) == {"linked": 3000, "child": 7}
    assert written(job, "stdio") == ({} if kind == "musl" else {"text": 5})
    job.assert_tidy()


def sanitized(job, *flags):
    # Older sanitizers cannot live with the address randomisation of newer kernels.
    program = built("main", "main.c", "-DWRITES", "-fsanitize=address", *flags, files())
    return [tools.need("setarch"), "-R", program]


@pytest.mark.parametrize("flags", [[], ['-DOPTIONS="abort_on_error=1"'], ["-static-libasan"]])
def test_a_program_with_addresssanitizer_is_counted(job, flags):
    assert job.run(sanitized(job, *flags)).stderr == ""
    assert written(job) == {"linked": 3000}


def test_addresssanitizer_still_finds_a_fault_with_the_programs_own_options(job):
    argv = [*sanitized(job, '-DOPTIONS="abort_on_error=1"'), "overflow"]
    assert "heap-buffer-overflow" in job.run(argv, status=-SIGABRT).stderr


@pytest.mark.parametrize("mode", ["bistro", "reloc"])
def test_ucx_hears_of_every_mapping_and_each_counts_once(job, mode):
    job.env["UCX_MEM_MMAP_HOOK_MODE"] = mode
    if not os.path.exists("/usr/include/ucm/api/ucm.h"):
        tools.lacking("UCX's headers are not installed")
    assert output(job, built("ucx", "ucx.c", "-lucm", "-lucs")).startswith("11")
    counted = job.files()["out"]
    assert (counted["mmaps"], counted["bytes_mapped"]) == (2, 3 * 4096)


@on_x86
@pytest.mark.parametrize("flags", [[], ["-DRELAYED"]])
def test_glibcs_newest_entry_points_are_followed(job, flags):
    job.run([built("newest", "newest.c", "-DPROGRAM", built("libnewest.so", "newest.c", *flags))])
    counted = job.files()["out"]
    # The shell's `dup2` and the program's count as opens, by Darshan's convention.
    assert counted["opens"] == 1
    assert (counted["bytes_written"], counted["write_extent"]) == (9, 9)


@pytest.mark.parametrize("how", ["now", "lazy"])
@pytest.mark.parametrize("order", [1, -1], ids=["stub first", "stub second"])
def test_a_stub_of_mpi_lives_beside_a_real_one(job, mpi, order, how):
    stub, real = (
        built("libstub.so", "mpi.c", "-DSTUB"),
        built("libreal.so", "mpi.c", compiler=mpi.tool("mpicc")),
    )
    first, second = (stub, real)[::order]
    calls = [word for at in (0, 1)[::order] for word in ("call", at, "work")]
    argv = [*mpi.launcher(2), host(), "open", how, first, "open", how, second, *calls]
    assert sorted(job.run(argv).stdout.split()) == ["0", "0", "77", "77"]
    assert written(job, "mpiio") == {"out": 10}
    assert job.summary()["job"]["complete"]


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "theirs first"])
def test_a_tool_that_finds_mpi_by_dlsym_is_counted_once(job, mpi, order):
    preloads = [str(tools.library()), str(built("libtool.so", "mpi.c", "-DTOOL"))][::order]
    program = built("real", "mpi.c", "-DPROGRAM", compiler=mpi.tool("mpicc"))
    job.run([*mpi.launcher(2), program], env={"LD_PRELOAD": ":".join(preloads)})
    assert written(job, "mpiio") == {"out": 10}


def test_pythons_ctypes_is_counted(job):
    script = (
        "import ctypes; c = ctypes.CDLL('libc.so.6'); c.write(c.creat(b'out', 0o600), b'12345', 5)"
    )
    job.run([sys.executable, "-S", "-c", script])
    assert written(job) == {"out": 5}


def test_julia_is_counted_by_every_way(job):
    julia, mpi = tools.conda("julia") / "bin" / "julia", need_mpi("mpich5")
    libmpi = mpi.prefix / "lib" / "libmpi.so"
    job.run([julia, "--startup-file=no", SOURCES / "binding" / "julia.jl", files(), libmpi])
    ours = {"stream": 4000, "ccall": 800, "linked": 3000, "out": 5}
    assert written(job).items() >= ours.items()
    assert (written(job, "mpiio"), gaps(job)) == ({"out": 5}, [])
