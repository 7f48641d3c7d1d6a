"""OpenCL's copies, on PoCL and, for the USM extension, on a stand-in behind the real loader."""

import sys
from pathlib import Path
from signal import SIGKILL

import pytest

from support.tools import lacking

POCL = Path("/etc/OpenCL/vendors/pocl.icd")
ROUTES = pytest.mark.parametrize("route", ["-lOpenCL", "-DBY_DLSYM"])
# Calls, bytes, bytes of the calls that do not block, and failures.
BUFFERS = {
    "host_to_device": (5, 1024 + 2048 + 8 + 8192 + 16384, 2048 + 8192 + 16384, 1),
    "device_to_host": (4, 16 + 256 + 4096 + 8192, 256, 1),
    "device_to_device": (2, 512 + 64, 512 + 64, 0),
    # The third is a map that copies nothing.
    "synchronize": (3, 0, 0, 0),
    "setup": (1, 0, 0, 0),
}


def copies(job, route, *arguments, mpi=None, implementation=POCL, **options):
    if not POCL.exists() or not Path("/usr/include/CL/cl.h").exists():
        lacking("PoCL or OpenCL's headers are not installed")
    program = job.build("opencl_copies", mpi, flags=[route, "-ldl"])
    job.env["OCL_ICD_VENDORS"] = str(implementation)
    job.run([*(mpi.launcher(2) if mpi else []), program, *arguments], **options)


def figures(job, names=("calls", "bytes", "async_bytes", "failures")):
    transfers = job.summary()["transfers"]["opencl"]
    return {way: tuple(of[name] for name in names) for way, of in transfers.items() if of["calls"]}


@ROUTES
def test_buffers_are_read_written_copied_and_mapped(job, route):
    copies(job, route, "buffers")
    assert figures(job) == BUFFERS
    assert {record["device"] for record in job.summary()["devices"] if record["calls"]} == {0}


@ROUTES
def test_svm_copies_take_their_direction_from_the_allocations(job, route):
    copies(job, route, "svm")
    found = figures(job)
    # Which of the two depends on whether this PoCL has the USM extension, which can be asked.
    assert (found.pop("unknown_direction", None) or found.pop("host_to_host")) == (1, 8, 0, 0)
    assert found == {
        "host_to_device": (2, 1 + 16, 16, 0),
        "device_to_host": (2, 2 + 16, 2, 0),
        "device_to_device": (1, 4, 0, 0),
        "synchronize": (3, 0, 0, 0),
        "setup": (1, 0, 0, 0),
    }


def test_copies_are_reduced_across_ranks(job, mpi):
    copies(job, "-lOpenCL", "buffers", mpi=mpi)
    assert figures(job) == {way: tuple(2 * n for n in of) for way, of in BUFFERS.items()}
    assert {record["rank"] for record in job.summary()["devices"]} == {0, 1}


def test_copies_survive_a_kill(job):
    copies(job, "-lOpenCL", "buffers", "die", status=-SIGKILL)
    job.iolens("recover")
    assert figures(job) == BUFFERS


@ROUTES
@pytest.mark.parametrize("can_be_asked", [True, False])
def test_usm_copies_count_once_where_two_libraries_export_a_name(job, route, can_be_asked):
    # Behind a loader that is global, its table would otherwise lead back to the loader for ever.
    symbolic = ["-Wl,-Bsymbolic"] if route == "-lOpenCL" else []
    standin = job.build("opencl_standin", flags=["-shared", "-fPIC", *symbolic])
    (job.root / "standin.icd").write_text(f"{standin}\n")
    env = {} if can_be_asked else {"STANDIN_OPENCL_MUTE": "1"}
    copies(job, route, "usm", implementation=job.root / "standin.icd", env=env)
    assert figures(job, ("calls", "bytes", "async_bytes", "pinned_bytes", "pageable_bytes")) == {
        "host_to_device": (3, 1 + 2 + 32, 2, 2, 1 if can_be_asked else 0),
        "device_to_host": (1, 4, 0, 0, 4 if can_be_asked else 0),
        "device_to_device": (1, 8, 0, 0, 0),
        "host_to_host" if can_be_asked else "unknown_direction": (1, 16, 0, 0, 0),
        "synchronize": (1, 0, 0, 0, 0),
        "setup": (1, 0, 0, 0, 0),
    }
    identities = {record["identity"] for record in job.summary()["devices"]}
    assert identities == {"GPU-30313233-3435-3637-3839-616263646566"}


@ROUTES
def test_the_layer_can_be_skipped(job, route):
    copies(job, route, "buffers", env={"IOLENS_SKIP": "opencl"})
    assert not any(job.summary(log).get("devices") for log in job.all_logs())


def test_a_probe_finds_nothing_where_nothing_is_loaded(job):
    names = ["clGetPlatformIDs", "clCreateContext", "clFinish", "cuFileRead", "cuFileDriverOpen"]
    probe = f"import ctypes; print([n for n in {names} if hasattr(ctypes.CDLL(None), n)])"
    assert job.run([sys.executable, "-c", probe]).stdout == "[]\n"
