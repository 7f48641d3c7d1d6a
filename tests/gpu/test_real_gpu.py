"""Compiled programs on a real GPU: the driver, the runtime and cuFile."""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from signal import SIGKILL

import pytest

from support import real_gpu
from support.cuda_calls import Call, at_the_driver, calls, expected, logged, on_devices
from support.real_gpu import nvcc
from support.workloads import SOURCES

# The bytes of a copy of real/kernels.cu.
TRIP = 4096
SIZE = 100_000
RUNTIMES = pytest.mark.parametrize("runtime", ["static", "shared"])


@pytest.fixture(scope="module", autouse=True)
def device():
    real_gpu.need_gpu()


@pytest.fixture
def job(job):
    with real_gpu.using(job):
        yield job


def cufile_program():
    library, header = real_gpu.cufile()
    flags = [] if "cuFileReadv" in header.read_text() else ["-DNO_VECTORS"]
    flags += [f"-I{header.parent}", f"-Xlinker={library},-rpath={library.parent}", "-cudart=none"]
    return nvcc("cufile_calls", "../cufile_calls.c", *flags)


@pytest.fixture
def file(job):
    """A file that libcufile accepts. It needs udev for a disk, and a late release for tmpfs."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        for path in (job.data / "a", Path(in_memory, "a")):
            if job.run([cufile_program(), "cuda", "open", path], preload=False).stdout == "0\n":
                yield path
                return
    pytest.skip("libcufile refuses tmpfs, and the disk too, as it does where there is no udev")


def made_by(job, *argv):
    """A program's calls, whose results must be what they are without the library."""
    made = calls(job.run(argv).stdout)
    assert made == calls(job.run(argv, preload=False).stdout)
    return on_devices(made, real_gpu.devices())


def assert_counted(figures, made, mode):
    refused = [call for call in made if call.result]
    # A batch cannot be captured, nor can a copy between contexts.
    assert all(mode == "capture" and re.search("Batch|Peer", call.function) for call in refused)
    assert sum(counts.pop("failures", 0) for counts in figures.values()) == len(refused)
    done = [call for call in made if not call.result and call.activity != "setup"]
    found = {key: counts for key, counts in figures.items() if counts}
    assert found == expected(done, captured=mode == "capture")


def test_the_doctor_finds_every_route_right(job, file):
    folders = [real_gpu.cufile()[0].parent, real_gpu.toolkit() / "lib64"]
    path = ":".join(map(str, [*job.env.get("LD_LIBRARY_PATH", "").split(), *folders]))
    result = job.iolens("doctor", "--gpu", "--dir", file.parent, env={"LD_LIBRARY_PATH": path})
    _, *routes = result.stdout.splitlines()
    assert [line.split()[-1] for line in routes] == ["ok"] * 6, routes


@pytest.mark.parametrize(
    ("route", "mode"),
    [
        *((route, "run") for route in ("linking", "handle", "default", "next")),
        *((route, "run") for route in ("proc11030", "proc12000", "newest")),
        ("newest", "capture"),
    ],
)
def test_every_call_of_the_driver_counts_once(job, route, mode):
    linking = ["-DLINKED", "-lcuda"] if route == "linking" else []
    program = nvcc("driver_calls", "driver_calls.c", "-cudart=none", *linking)
    made = made_by(job, program, route, mode)
    assert_counted(logged(job.summary()), made, mode)


@RUNTIMES
@pytest.mark.parametrize("streams", ["legacy", "per-thread"])
@pytest.mark.parametrize("mode", ["run", "capture"])
def test_every_call_of_the_runtime_counts_once(job, runtime, streams, mode):
    flags = ("-DLINKED", "-DRUNTIME=NULL", f"-cudart={runtime}", f"-default-stream={streams}")
    program = nvcc("runtime_calls", "runtime_calls.c", "real/symbol.cu", *flags)
    made = made_by(job, program, "linking", mode)
    summary = job.summary()
    assert_counted(logged(summary), at_the_driver(made), mode)
    if runtime == "shared":
        assert_counted(logged(summary, "cuda_runtime"), made, mode)
    else:
        assert list(summary["transfers"]) == ["cuda"]


def kernels(runtime):
    return nvcc("kernels", "real/kernels.cu", f"-cudart={runtime}")


def trips(count, host):
    ways = ("host_to_device", "device_to_host")
    return [Call("", 0, way, 0, host, True, TRIP) for way in ways] * count


def waits(count):
    return [Call("", 0, "synchronize", 0, "-", False, 0)] * count


@RUNTIMES
def test_each_kind_of_memory_is_known_for_what_it_is(job, runtime):
    job.run([kernels(runtime), "memories"])
    figures = expected(trips(1 + 4, "pageable") + trips(2 + 8 + 16, "pinned") + waits(6))
    figures["host_to_device", 0]["failures"] = 1
    assert logged(job.summary()) == figures


@RUNTIMES
def test_threads_lose_no_copy(job, runtime):
    job.run([kernels(runtime), "threads"])
    assert logged(job.summary()) == expected(trips(8 * 2000, "pinned") + waits(8))


@RUNTIMES
def test_a_capture_is_not_spoilt_and_its_copies_are_listed_once(job, runtime):
    job.run([kernels(runtime), "graph"])
    figures = expected(trips(2, "pinned") + waits(1))
    for key, counts in expected(trips(1, "pinned"), captured=True).items():
        figures[key] += counts
    assert logged(job.summary()) == figures


def test_a_kill_loses_no_copy_and_names_the_wait(job):
    with job.start([kernels("static"), "stuck"]) as process:
        process.read_line()
        process.kill_group()
    job.iolens("recover")
    summary = job.summary()
    assert logged(summary) == expected(trips(100, "pinned") + waits(1))
    (call,) = summary["unfinished_calls"]
    assert (call["layer"], call["operation"]) == ("cuda", "sync")


def test_nvidias_python_bindings_are_counted(job):
    real_gpu.need_module("cuda")
    job.run([sys.executable, SOURCES / "cuda" / "bindings.py"])
    figures = job.summary()["transfers"]["cuda"]
    there, back = figures["host_to_device"], figures["device_to_host"]
    assert (there["pageable_bytes"], there["pinned_bytes"], back["bytes"]) == (1000, 4096, 1000)


def cufile_counters(job, file, script, status=0):
    """What a script of workloads/cufile_calls.c does to a file, from and to device memory."""
    argv = [cufile_program(), "cuda", "device", "open", file]
    outputs = []
    for preload in (False, True):
        file.write_bytes(bytes(SIZE))
        # On a machine that has GPUDirect Storage too, so that the figures are the same everywhere.
        options = {"preload": preload, "env": {"CUFILE_FORCE_COMPAT_MODE": "true"}}
        outputs.append(job.run([*argv, *script.split()], status=status, **options).stdout)
    assert outputs[0] == outputs[1]
    job.iolens("recover")
    names = ("reads", "writes", "bytes_read", "bytes_written", "fallback_bytes")
    counters = job.files("cufile")[str(file).removeprefix(f"{job.data}/")].items()
    return +Counter({name: n for name, n in counters if name in names or "_transfers" in name})


MOVED = {"reads": 2, "writes": 1, "bytes_read": 9192, "bytes_written": 300, "fallback_bytes": 9492}
REQUESTS = ("r 8192 4096", f"r 5000 {SIZE - 1000}", "w 300 0")


@pytest.mark.parametrize("buffer", ["", "register 4194304"])
@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("io {} io {} io {}", None),
        ("submit 3 {} {} {} collect 3 destroy", "batch"),
        ("enqueue 1 {} enqueue 1 {} enqueue 1 {} sync-stream 1", "stream"),
        ("fix 1 enqueue 1 {} enqueue 1 {} enqueue 1 {} sync-context", "stream"),
    ],
)
def test_cufile_counts_what_it_moved_and_its_fallback(job, file, buffer, script, kind):
    counters = cufile_counters(job, file, f"{buffer} {script.format(*REQUESTS)} close")
    assert counters == MOVED | ({f"{kind}_transfers": 3} if kind else {})
    assert "gds-fallback" in job.findings()


def test_what_cufile_spreads_over_its_threads_counts_once(job, file):
    size = 60 << 20
    counters = cufile_counters(job, file, f"io w {size} 0 io r {size} 0 close")
    moved = {"bytes_read": size, "bytes_written": size, "fallback_bytes": 2 * size}
    assert counters == {"reads": 1, "writes": 1, **moved}
    # Its detour through host memory shows as copies.
    copies = job.summary()["transfers"]["cuda"]
    assert copies["host_to_device"]["bytes"] == copies["device_to_host"]["bytes"] == size


def test_a_kill_loses_no_transfer_of_cufiles(job, file):
    assert cufile_counters(job, file, "io {} io {} io {} die".format(*REQUESTS), -SIGKILL) == MOVED
