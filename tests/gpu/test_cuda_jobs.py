"""CUDA's figures across threads, processes, ranks, time and kills."""

from signal import SIGKILL

import pytest

from support import cuda


@pytest.fixture
def scenes(job):
    job.env.update(cuda.environment())
    return cuda.compiled("scenes", "scenes.c", *cuda.flags(), "-ldl")


def to_device(job):
    """Calls and bytes by rank and device."""
    return {
        (record["rank"], record["device"]): (record["calls"], record["bytes"])
        for record in job.summary()["devices"]
        if record["activity"] == "host_to_device"
    }


def test_threads_lose_no_copy(job, scenes):
    job.run([scenes, "threads"])
    assert to_device(job) == {(0, 0): (15_000, 150_000), (0, 1): (15_000, 150_000)}


@pytest.mark.parametrize("devices", ["1", "2"])
def test_an_address_that_passes_from_the_device_to_the_host_is_followed(job, scenes, devices):
    job.run([scenes, "reuse"], env={"STANDIN_CUDA_DEVICES": devices})
    copies = job.summary()["transfers"]["cuda"]
    assert (copies["device_to_device"]["bytes"], copies["device_to_host"]["bytes"]) == (100, 7)


def test_a_forked_child_counts_only_its_own_copies(job, scenes):
    job.run([scenes, "copies", 1000, "fork", 1])
    assert to_device(job) == {(0, 1): (3, 1002)}


def test_ranks_stay_apart(job, scenes, mpi):
    arguments = ("scenes.c", "-DWITH_MPI", *cuda.flags(), "-ldl")
    program = cuda.compiled("scenes", *arguments, compiler=mpi.tool("mpicc"))
    # MPI itself must not take the stand-in for a GPU.
    job.run([*mpi.launcher(3), program, "ranks"], env={"UCX_TLS": "self,sm"})
    assert to_device(job) == {(0, 0): (1, 1000), (1, 1): (2, 2002), (2, 0): (3, 3006)}


def test_sizes_fall_in_their_buckets(job, scenes):
    job.run([scenes, "copies", 0, 100, 101, 1024, 1025, 1 << 20, (1 << 20) + 1])
    sizes = job.summary()["transfers"]["cuda"]["host_to_device"]["sizes"]
    assert sizes == [2, 2, 1, 0, 1, 1, 0, 0, 0, 0]


def test_time_in_copies_waits_and_setup_is_kept_apart(job, scenes):
    job.run([scenes, "copies", 1, 1, 1, "wait", "wait"], env={"STANDIN_CUDA_DELAY_US": "20000"})
    summary = job.summary()
    figures = summary["transfers"]["cuda"]
    times = [figures[name]["time_s"] for name in ("host_to_device", "synchronize", "setup")]
    assert all(time >= 0.0199 * count for time, count in zip(times, (3, 2, 1), strict=True))
    assert figures["host_to_device"]["async_time_s"] == figures["device_to_host"]["time_s"] == 0


def test_bytes_lie_in_the_bins_in_which_they_were_copied(job, scenes):
    job.run([scenes, "copies", 1, "pause", 20, "pause", 300])
    (record,) = (of for of in job.summary()["devices"] if of["activity"] == "host_to_device")
    times, sizes = zip(*record["over_time"], strict=True)
    assert sizes == (1, 20, 300)
    assert times[2] - times[0] >= 0.4


def test_a_kill_loses_no_copy(job, scenes):
    job.iolens("run", "--", scenes, "copies", 10, 200, "kill", status=-SIGKILL)
    assert to_device(job) == {(0, 1): (2, 210)}
    summary = job.summary()
    assert sum(size for of in summary["devices"] for _, size in of["over_time"]) == 210
    assert summary["unfinished_calls"] == []


def test_a_kill_inside_a_copy_names_it(job, scenes):
    with job.start([scenes, "copies", 10, 77], env={"STANDIN_CUDA_HANG": "77"}) as process:
        process.read_line()
        process.signal(SIGKILL)
        process.wait()
    job.iolens("recover")
    assert to_device(job) == {(0, 1): (1, 10)}
    (call,) = job.summary()["unfinished_calls"]
    assert (call["pid"], call["layer"], call["operation"]) == (process.pid, "cuda", "copy")


@pytest.mark.parametrize(
    ("name", "version", "untouched"),
    [
        ("cuMemAlloc", 12000, True),
        ("cuMemcpyHtoD", 2000, True),
        ("cuMemcpyHtoD", 3020, False),
        # The stand-in's CUDA 14 has another cuMemcpyDtoH, and the same cuMemcpyHtoD.
        ("cuMemcpyDtoH", 14000, True),
        ("cuMemcpyHtoD", 14000, False),
    ],
)
def test_an_unknown_entry_point_or_version_is_untouched(job, scenes, name, version, untouched):
    result = job.run([scenes, "untouched", name, version], env={"STANDIN_CUDA_VERSION": "14000"})
    assert result.stdout == str(int(untouched))


def test_skipping_cuda_leaves_the_driver_alone(job, scenes):
    trace = job.root / "trace"
    job.env.update(IOLENS_SKIP="cuda", STANDIN_CUDA_TRACE=str(trace))
    job.run(["sh", "-c", 'echo a >file; exec "$0" copies 10 wait', scenes])
    assert trace.read_text().split() == [
        *("cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuMemAlloc_v2"),
        *("cuMemcpyHtoD_v2", "cuCtxSynchronize"),
    ]
    summary = job.summary()
    assert (summary["devices"], summary["transfers"]) == ([], {})
    assert job.files()["file"]["bytes_written"] == 2
    assert job.run([scenes, "untouched", "cuMemcpyHtoD", 12000]).stdout == "1"


@pytest.mark.parametrize(
    ("skipped", "files", "copies"),
    [("posix", [], {(0, 1): (1, 10)}), ("scenes", ["file"], {})],
)
def test_skipping_a_layer_or_a_program_leaves_the_rest(job, scenes, skipped, files, copies):
    script = 'echo a >file; "$0" copies 10; true'
    job.run(["sh", "-c", script, scenes], env={"IOLENS_SKIP": skipped})
    assert (list(job.files()), to_device(job)) == (files, copies)
