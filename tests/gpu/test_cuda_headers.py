"""The library's functions against NVIDIA's headers and runtimes.

The programs of test_cuda_copies.py are compiled against those headers, so they check arguments,
constants and layouts. These tests make sure that they, and the library, leave no function out.
"""

import re

import pytest

from support import cuda, process, tools
from support.cuda_calls import calls, driver_program, runtime_program

MAJORS = (12, 13)
COUNTED = r"Memcpy\w*|\w*Synchronize(?:_\w+)?|CtxCreate\w*|DevicePrimaryCtxRetain"
# Before 3.2 the copies and cuCtxCreate took 32-bit addresses.
FIRST_WIDE = 3020


def output_of(job, tool, *arguments, **options):
    return process.run([tools.need(tool), *arguments], job.env, job.data, **options).stdout


def exports(job, library):
    return set(re.findall(r" T (\w+)", output_of(job, "nm", "-D", library)))


def header(job, major, name):
    flags = ("-E", "-D__CUDA_API_VERSION_INTERNAL", *cuda.includes(major), "-")
    return output_of(job, "cc", *flags, stdin=f"#include <{name}>".encode())


def functions_called(job, program, route="handle"):
    output = job.run([program, route, "run"], preload=False, env=cuda.environment()).stdout
    return {tuple(call.function.split(":")) for call in calls(output)}


def driver_functions(job, major):
    found = re.findall(rf"\b(cu(?:{COUNTED}))\s*\(([^)]*)\)", header(job, major, "cuda.h"))
    is_narrow = re.compile(r"_v1\b|unsigned int ByteCount").search
    return {name for name, parameters in found if not is_narrow(parameters)} - {"cuCtxCreate"}


def runtime_functions(job, major):
    names = exports(job, cuda.real_runtime(major))
    return {name for name in names if re.fullmatch(f"cuda(?:{COUNTED})", name)}


def routes(*sources):
    """The names in the tables of routes in these files of cuda-shim."""
    text = "".join((tools.ROOT / "cuda-shim/src" / source).read_text() for source in sources)
    return set(re.findall(r'"(cu\w+)"', text))


def test_the_library_has_a_route_for_each_copy_wait_and_setup_and_nothing_else(job):
    theirs = {"cuInit", "cuGetProcAddress", "cuGetProcAddress_v2"}
    # These tell when cuFile's stream-ordered transfers are done.
    theirs |= {"cuStreamQuery", "cuStreamQuery_ptsz", "cuEventQuery"}
    # These may give an address to host memory.
    theirs |= {"cuMemAllocHost_v2", "cuMemHostAlloc", "cuMemHostRegister_v2", "cuMemMap"}
    theirs |= {"cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz"}
    # These free memory.
    theirs |= {"cuMemFree_v2", "cuMemFreeHost", "cuMemFreeAsync", "cuMemFreeAsync_ptsz"}
    theirs |= {"cuMemHostUnregister", "cuMemUnmap", "cuIpcCloseMemHandle", "cuCtxDestroy_v2"}
    theirs |= {"cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2"}
    for major in MAJORS:
        theirs |= driver_functions(job, major) | runtime_functions(job, major)
    assert routes("driver/mod.rs", "runtime.rs") == theirs


@pytest.mark.parametrize("major", MAJORS)
def test_the_tests_call_each_function_of_the_driver_at_each_of_its_versions(job, major):
    called = functions_called(job, driver_program(major))
    assert {symbol for symbol, _, _ in called} == driver_functions(job, major)
    types = re.findall(r"PFN_(\w+?)_v(\d+)(_pt..)?\b", header(job, major, "cudaTypedefs.h"))
    assert {(name, version, symbol[-5:-2] == "_pt") for symbol, name, version in called} == {
        (name, version, bool(twin))
        for name, version, twin in types
        if re.fullmatch(f"cu(?:{COUNTED})", name)
        and (int(version) >= FIRST_WIDE or "Synchronize" in name)
    }


@pytest.mark.parametrize("major", MAJORS)
def test_the_tests_call_each_function_of_the_runtime(job, major):
    called = set()
    for flags in ([], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
        called |= functions_called(job, runtime_program(major, "shared", *flags), "linking")
    assert {name for (name,) in called} == runtime_functions(job, major)


def test_the_newest_version_that_the_library_trusts_is_the_headers():
    source = (tools.ROOT / "cuda-shim/src/driver/entry_points.rs").read_text()
    (newest,) = re.findall(r"const NEWEST: u32 = ([\d_]+);", source)
    text = cuda.installed("nvidia/cu13/include/cuda.h").read_text()
    assert f"#define CUDA_VERSION {int(newest)}\n" in text
