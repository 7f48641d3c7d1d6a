"""`iolens doctor --gpu`, over the stand-in driver."""

import os
import tempfile

import pytest

from support import cuda
from support.cuda_calls import runtime
from support.workloads import SOURCES

DRIVER_ROUTES = ("exported names", "dlsym", "cuGetProcAddress")


@pytest.fixture(autouse=True)
def stand_in(job):
    job.env.update(cuda.environment())


def add_library(job, library):
    job.env["LD_LIBRARY_PATH"] = f"{library.parent}:{job.env['LD_LIBRARY_PATH']}"


def doctor(job, *arguments, **options):
    lines = job.iolens("doctor", "--gpu", *arguments, **options).stdout.splitlines()
    return {line[:18].strip(): line[18:] for line in lines}


def test_each_route_is_ok_and_nothing_is_left_behind(job):
    add_library(job, runtime(13))
    # The user's settings, and the job that the command runs in, make no difference.
    job.env.update(IOLENS_SKIP="cuda", SLURM_JOB_ID="7", SLURM_STEP_ID="0")
    job.env.update(SLURM_PROCID="1", SLURM_NTASKS="4", SLURM_STEP_NUM_TASKS="4")
    lines = doctor(job)
    assert lines.pop("device 0") == "Stand-in 0"
    assert lines.pop("cuFile").startswith(("not tried", "ok"))
    assert lines == dict.fromkeys((*DRIVER_ROUTES, "shared runtime", "static runtime"), "ok")
    assert [path for path in job.root.rglob("*") if not path.is_dir()] == []


def test_nvidias_cufile_is_ok(job):
    add_library(job, cuda.real_cufile())
    job.env["LD_PRELOAD"] = str(job.build("no_modules", flags=["-shared", "-fPIC", "-ldl"]))
    # Without a real device, it reads only from tmpfs, and only into what it takes for host memory.
    job.env["STANDIN_CUDA_DISOWN"] = "1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert doctor(job, "--dir", folder)["cuFile"] == "ok"
        assert os.listdir(folder) == []


def test_a_file_that_cufile_refuses_is_not_tried_and_says_what_to_do(job):
    source = SOURCES / "cufile_standin.c"
    add_library(job, cuda.compiled("libcufile.so.0", source, *cuda.includes()))
    job.env["LD_PRELOAD"] = str(job.build("no_modules", flags=["-shared", "-fPIC", "-ldl"]))
    line = doctor(job, env={"STANDIN_CUFILE": "refuse"})["cuFile"]
    assert line.startswith("not tried: cuFileHandleRegister failed with error 5027; ")
    assert line.endswith("name another folder with --dir")


def test_reads_that_go_straight_to_the_device_are_ok(job):
    source = SOURCES / "cufile_standin.c"
    add_library(job, cuda.compiled("libcufile.so.0", source, *cuda.includes()))
    job.env["LD_PRELOAD"] = str(job.build("no_modules", flags=["-shared", "-fPIC", "-ldl"]))
    assert doctor(job, env={"STANDIN_CUFILE": "direct"})["cuFile"] == "ok"


def test_a_runtime_that_passes_the_driver_unseen_is_wrong_if_static(job):
    add_library(job, runtime(13, "-DUNSEEN"))
    lines = doctor(job, status=1)
    assert lines["shared runtime"] == "ok"
    assert lines["static runtime"].startswith("wrong: host_to_device calls 0 logged, 3 made; ")


def test_a_driver_that_will_not_tell_pinned_memory_is_wrong_with_both_figures(job):
    lines = doctor(job, status=1, env={"STANDIN_CUDA_REFUSE": "cuPointerGetAttributes"})
    for route in DRIVER_ROUTES:
        assert f"device_to_host pinned_bytes 0 logged, {1 << 19} made" in lines[route]


def test_a_route_that_fails_without_the_library_too_is_not_tried(job):
    lines = doctor(job, env={"STANDIN_CUDA_REFUSE": "cuGetProcAddress_v2"})
    assert lines["cuGetProcAddress"] == "not tried: cuGetProcAddress_v2 failed with error 801"
    assert lines["dlsym"] == "ok"


def test_a_hang_is_cut_short(job):
    env = {"STANDIN_CUDA_DELAY_US": "1000000000"}
    result = job.iolens("doctor", "--gpu", "--timeout", 1, env=env, status=1)
    assert "it had not finished after 1 s" in result.stderr


def test_no_device_is_a_failure_that_says_why(job):
    result = job.iolens("doctor", "--gpu", env={"STANDIN_CUDA_DEVICES": "0"}, status=1)
    assert result.stderr == "iolens: no CUDA device to test: cuInit failed with error 100\n"


def test_bad_usage_is_named(job):
    assert "--gpu" in job.iolens("doctor", "--dir", ".", status=2).stderr
    assert "absent" in job.iolens("doctor", "--gpu", "--dir", "absent", status=1).stderr
