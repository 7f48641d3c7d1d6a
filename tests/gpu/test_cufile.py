"""cuFile's reads and writes, on NVIDIA's library and, for what needs a GPU, on a stand-in."""

import sys
import tempfile
from pathlib import Path
from signal import SIGKILL

import pytest

from support import cuda, tools
from support.workloads import SOURCES

SIZE = 100_000
# At these offsets the stand-in fails, is killed, and raises SIGUSR1.
BAD, FATAL, ESCAPE = 1 << 30, 2 << 30, 3 << 30
INVALID = 5022
ROUTES = pytest.mark.parametrize("route", ["linked", "dlsym"])


def standin(*flags):
    source = SOURCES / "cufile_standin.c"
    return cuda.compiled("libcufile.so.0", source, *cuda.includes(), *flags)


def calls(job, library, script, route="linked", mpi=None, **options):
    """Runs a script of workloads/cufile_calls.c, and returns the results that it printed."""
    how = ["-DBY_DLSYM", "-ldl"] if route == "dlsym" else [str(library), "-ldl"]
    program = job.build("cufile_calls", mpi, flags=[*cuda.includes(), *how])
    job.env["LD_LIBRARY_PATH"] = f"{library.parent}:{job.env.get('LD_LIBRARY_PATH', '')}"
    result = job.run([*(mpi.launcher(2) if mpi else []), program, *script.split()], **options)
    return [int(line) for line in result.stdout.split()]


def assert_has(counters, **expected):
    assert {name: counters[name] for name in expected} == expected


@pytest.fixture
def direct(job):
    """A job with a file `a`, whose stand-ins move data as GPUDirect Storage does."""
    (job.data / "a").write_bytes(bytes(SIZE))
    job.env.update(cuda.environment(), STANDIN_CUFILE="direct")
    return job


def record_of(job, script, **options):
    calls(job, standin(), f"cuda open a {script}", **options)
    return job.files("cufile")["a"]


@pytest.fixture
def real(job):
    """A file on tmpfs, where NVIDIA's library runs without a GPU, and the options for that."""
    shim = job.build("no_modules", flags=["-shared", "-fPIC", "-ldl"])
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        file = Path(folder) / "a"
        file.write_bytes(bytes(SIZE))
        yield file, {"env": {"LD_PRELOAD": f"{tools.library()}:{shim}"}, "timeout": 60}


@ROUTES
def test_nvidias_library_falls_back_for_every_byte(job, real, route):
    file, options = real
    script = f"""open {file} register 8192 io w 4096 0 io w 4096 4096 vector w 8192 8192
        io r 5000 {SIZE - 1000} vector r 6000 0 pread 77
        submit 3 r 4096 0 r 8192 4096 w 4096 16384 collect 3 destroy deregister close"""
    results = calls(job, cuda.real_cufile(), script, route, **options)
    assert results == [0, 0, 4096, 4096, 8192, 1000, 6000, 77, 0, 0]
    read, written = 1000 + 6000 + 4096 + 8192, 5 * 4096
    assert_has(
        job.files("cufile")[str(file)],
        opens=1,
        reads=4,
        writes=4,
        bytes_read=read,
        bytes_written=written,
        vectored_transfers=2,
        batch_transfers=3,
        fallback_bytes=read + written,
        unconfirmed_transfers=0,
        pending_transfers=0,
    )
    assert_has(job.files()[str(file)], bytes_read=read + 77, bytes_written=written)
    layer = job.summary()["layers"]["cufile"]
    assert_has(layer, bytes_read=read, buffer_registrations=1, bytes_registered=8192)
    assert layer["registration_time_s"] > 0
    assert "GPUDirect Storage was not in use" in " ".join(job.iolens("summary").stdout.split())
    assert job.findings()["gds-fallback"]["files"] == [str(file)]


@pytest.fixture
def with_driver(job, real):
    """The same, with a stand-in driver that has what NVIDIA's library asks of one."""
    sources = [*sorted(SOURCES.glob("cuda/driver/*.c")), SOURCES / "cufile_driver.c"]
    driver = cuda.compiled("libcuda.so.1", *cuda.includes(), *sources)
    job.env["LD_LIBRARY_PATH"] = str(driver.parent)
    return real


def test_nvidias_fallback_to_device_memory_shows_as_copies_too(job, with_driver):
    file, options = with_driver
    script = f"cuda device open {file} io r 1000 0 submit 1 w 300 0 collect 1"
    assert calls(job, cuda.real_cufile(), script, **options) == [0, 1000, 0]
    counters = job.files("cufile")[str(file)]
    assert_has(counters, bytes_read=1000, bytes_written=300, fallback_bytes=1300)
    copies = job.summary()["transfers"]["cuda"]
    assert (copies["host_to_device"]["bytes"], copies["device_to_host"]["bytes"]) == (1000, 300)


@ROUTES
def test_nvidias_library_on_a_stream(job, with_driver, route):
    file, options = with_driver
    script = f"cuda open {file} enqueue 1 r 5000 {SIZE - 1000} enqueue 1 w 300 0 sync-stream 1"
    assert calls(job, cuda.real_cufile(), script, route, **options) == [0, 0, 0]
    assert_has(
        job.files("cufile")[str(file)],
        bytes_read=1000,
        bytes_written=300,
        stream_transfers=2,
        fallback_bytes=1300,
        unconfirmed_transfers=0,
    )


def test_nvidias_library_is_reduced_across_ranks(job, real, any_mpi):
    file, options = real
    script = f"open {file} io r 3000 0 close"
    calls(job, cuda.real_cufile(), script, mpi=any_mpi, **options)
    assert_has(job.files("cufile")[str(file)], opens=2, bytes_read=6000, fallback_bytes=6000)


def test_nvidias_library_survives_a_kill(job, real):
    file, options = real
    calls(job, cuda.real_cufile(), f"open {file} io r 3000 0 die", status=-SIGKILL, **options)
    job.iolens("recover")
    assert_has(job.files("cufile")[str(file)], reads=1, bytes_read=3000, fallback_bytes=3000)


BINDINGS = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[2])
from cuda.bindings import cufile
cufile.driver_open()
description = cufile.Descr()
description.type = cufile.FileHandleType.OPAQUE_FD
description.handle.fd = os.open(sys.argv[1], os.O_RDWR)
description.fs_ops = 0
handle = cufile.handle_register(description.ptr)
buffer = ctypes.create_string_buffer(8192)
assert cufile.write(handle, ctypes.addressof(buffer), 8192, 0, 0) == 8192
assert cufile.read(handle, ctypes.addressof(buffer), 5000, 100, 0) == 5000
cufile.handle_deregister(handle)
"""


def test_cuda_bindings_on_nvidias_library(job, real):
    file, options = real
    cuda.installed("cuda/bindings")
    job.run([sys.executable, "-c", BINDINGS, file, cuda.real_cufile()], **options)
    counters = job.files("cufile")[str(file)]
    assert_has(counters, opens=1, bytes_read=5000, bytes_written=8192, fallback_bytes=13192)


KVIKIO = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
import kvikio
driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
assert not driver.cuCtxSetCurrent(context)
assert not driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(65536))
class Array:
    __cuda_array_interface__ = dict(shape=(65536,), typestr="|u1", data=(address.value, False))
with kvikio.CuFile("a", "r+") as file:
    assert file.pwrite(Array(), task_size=16384).get() == 65536
    assert file.pread(Array(), 32768).get() == 32768
    # KvikIO makes small reads by POSIX itself.
    assert file.pread(Array(), 100).get() == 100
    late = file.raw_read_async(Array(), 0, size=5000, file_offset=99000)
    assert late.check_bytes_done() == 1000
"""


@pytest.mark.parametrize(("how", "fallback"), [("direct", 0), ("thread", 65536 + 33768)])
def test_kvikio_on_the_stand_ins(direct, how, fallback):
    cuda.installed("kvikio")
    (direct.root / "cufile.json").write_text("{}")
    direct.env.update(
        STANDIN_CUFILE=how,
        STANDIN_CUFILE_EAGER="1",
        KVIKIO_COMPAT_MODE="OFF",
        KVIKIO_NTHREADS="2",
        KVIKIO_GDS_THRESHOLD="1024",
        CUFILE_ENV_PATH_JSON=str(direct.root / "cufile.json"),
    )
    direct.run([sys.executable, "-c", KVIKIO, standin()])
    assert_has(
        direct.files("cufile")["a"],
        writes=4,
        bytes_written=65536,
        reads=2,
        bytes_read=33768,
        stream_bytes=1000,
        unconfirmed_transfers=0,
        fallback_bytes=fallback,
    )


@ROUTES
def test_direct_transfers_have_the_detail_of_the_same_preads_and_no_fallback(direct, route):
    reads = [(4096, 0), (4096, 4096), (100, 10000), (100, 20000), (100, 30000), (500, 0)]
    script = " ".join(f"io r {size} {offset}" for size, offset in reads)
    script = f"pread 9 {script} askew 16 io w 7 4096 io r 1 {BAD} io w 1 {BAD} pread 9 close"
    assert_has(
        record_of(direct, script, route=route),
        reads=7,
        bytes_read=9008,
        writes=1,
        bytes_written=7,
        sequential_reads=4,
        consecutive_reads=1,
        reads_0_100=4,
        reads_100_1k=1,
        reads_1k_10k=2,
        read_extent=30100,
        file_unaligned=3,
        memory_unaligned=1,
        read_write_switches=1,
        failed_reads=1,
        failed_writes=1,
        fallback_bytes=0,
    )
    assert direct.files()["a"]["bytes_read"] == 18
    assert "fell back" not in direct.iolens("summary").stdout
    assert "gds-fallback" not in direct.findings()


@pytest.mark.parametrize(
    ("how", "binding"), [("thread", "lazy"), ("thread", "now"), ("aio", "now")]
)
def test_fallback_is_seen_on_cufiles_own_threads_descriptors_and_aio(direct, how, binding):
    direct.env["STANDIN_CUFILE"] = how
    script = f"open a pread 9 io r 5000 {SIZE - 1000} io w 30 0 submit 1 r 200 0 pread 9 collect 1"
    calls(direct, standin(f"-Wl,-z,relro,-z,{binding}"), script)
    assert_has(direct.files("cufile")["a"], bytes_read=1200, bytes_written=30, fallback_bytes=1230)


def test_calls_count_after_one_that_was_left_without_a_return(direct):
    assert_has(record_of(direct, f"escape {ESCAPE} io r 70 0"), reads=1, bytes_read=70)


def test_a_call_that_passes_two_hooks_counts_once(direct):
    counters = record_of(direct, "vector r 600 0 vector w 50 0")
    assert_has(counters, reads=1, bytes_read=600, writes=1, bytes_written=50, vectored_transfers=2)


def test_refusals_are_failures(direct):
    script = "open empty open a register 0 register 64 submit 2 r 0 0 w 5 0 enqueue 0 r 0 0"
    assert calls(direct, standin(), script) == [INVALID, 0, INVALID, 0, INVALID, INVALID]
    files = direct.files("cufile")
    assert_has(files["empty"], opens=0, failed_other=1)
    assert_has(files["a"], reads=0, writes=0, failed_reads=2, failed_writes=1, pending_bytes=0)
    layer = direct.summary()["layers"]["cufile"]
    assert_has(layer, buffer_registrations=1, bytes_registered=64, failed_registrations=1)


@pytest.mark.parametrize("submit", ["submit", "submit-alike"])
def test_a_batch_counts_what_completed_in_the_order_of_its_submission(direct, submit):
    batch = f"4 r 1000 0 r 2000 1000 r 5000 {SIZE - 2500} w 300 0"
    assert_has(
        record_of(direct, f"{submit} {batch} collect 4 destroy"),
        reads=3,
        bytes_read=5500,
        bytes_written=300,
        sequential_reads=2,
        consecutive_reads=1,
        batch_transfers=4,
        unconfirmed_transfers=0,
        pending_transfers=0,
    )


@pytest.mark.parametrize(
    ("ending", "read", "canceled", "unconfirmed"),
    [
        ("cancel collect 1 destroy", 400, 2, 0),
        ("cancel", 400, 2, 0),
        ("destroy", 700, 0, 300),
        ("", 700, 0, 300),
    ],
)
def test_a_batch_that_is_not_collected_to_its_end(direct, ending, read, canceled, unconfirmed):
    assert_has(
        record_of(direct, f"submit 4 r 100 0 r 200 0 r 400 0 r 800 {BAD} collect 2 {ending}"),
        bytes_read=read,
        failed_reads=1,
        canceled_transfers=canceled,
        unconfirmed_bytes=unconfirmed,
        pending_transfers=0,
    )


@pytest.mark.parametrize("wait", ["sync-stream 1", "query-stream 1", "sync-context"])
def test_a_stream_counts_its_results_at_the_jobs_wait(direct, wait):
    queued = f"enqueue 1 r 5000 {SIZE - 1000} enqueue 1 r 9 {BAD} enqueue 1 w 900 0 change 70 5000"
    assert_has(
        record_of(direct, f"{queued} sync-stream 2 run {wait} unmap {wait}"),
        reads=1,
        bytes_read=1000,
        failed_reads=1,
        bytes_written=70,
        write_extent=5070,
        stream_transfers=2,
        stream_bytes=1070,
        unconfirmed_transfers=0,
        read_time_s=0,
        write_time_s=0,
    )
    cufile = direct.summary()["layers"]["cufile"]
    assert cufile["read_bytes_per_second"] is cufile["write_bytes_per_second"] is None


def test_fixed_inputs_are_read_at_the_call(direct):
    counters = record_of(direct, "fix 1 enqueue 1 r 900 100 change 1 2 run sync-stream 1")
    assert_has(counters, bytes_read=900, read_extent=1000, unconfirmed_transfers=0)


@pytest.mark.parametrize(
    "then",
    [
        "run",
        "run sync-event change 1 2 sync-stream 1",
        "run unmap sync-stream 1",
        "run scribble sync-stream 1",
    ],
)
def test_a_result_that_may_be_gone_counts_as_requested_and_is_marked(direct, then):
    counters = record_of(direct, f"enqueue 1 r 5000 {SIZE - 1000} {then}")
    assert_has(counters, reads=1, bytes_read=5000, unconfirmed_transfers=1, unconfirmed_bytes=5000)
    assert "as requested" in " ".join(direct.iolens("summary").stdout.split())


def test_a_result_that_a_later_request_overwrites_is_not_counted_twice(direct):
    script = "enqueue 0 r 500 0 run enqueue-again 0 r 30 0 run sync-stream 0"
    assert_has(record_of(direct, script), reads=2, bytes_read=530, unconfirmed_bytes=500)


def test_a_captured_request_has_not_run(direct):
    counters = record_of(direct, "capture 1 enqueue 1 r 500 0")
    assert_has(counters, reads=0, captured_transfers=1, pending_transfers=0)


def test_a_kill_leaves_what_was_in_flight(direct):
    script = f"open a submit 2 r 100 0 r 200 0 collect 1 enqueue 0 w 40 0 io r 1 {FATAL}"
    calls(direct, standin(), script, status=-SIGKILL)
    direct.iolens("recover")
    counters = direct.files("cufile")["a"]
    assert_has(counters, bytes_read=200, writes=0, pending_transfers=2, pending_bytes=140)
    (call,) = direct.summary()["unfinished_calls"]
    assert_has(call, layer="cufile", operation="read", file=str(direct.data / "a"))


@ROUTES
def test_the_layer_can_be_skipped(direct, route):
    direct.env["IOLENS_SKIP"] = "cufile"
    script = "open a io r 100 0 submit 1 r 5 0 collect 1 enqueue 0 r 5 0 close"
    assert calls(direct, standin(), script, route) == [0, 100, 0, 0]
    assert "cufile" not in direct.summary()["layers"]
