"""PyTorch, CuPy, JAX and Numba on a real GPU, and the sampling of its use."""

import json
import random
import sys
from collections import Counter

import pytest

from support import real_gpu
from support.real_gpu import WORKLOADS

FILES, FILE_SIZE, STEPS = 64, 4096, 20
# As in real/torch_jobs.py.
BATCH, FEATURES = 16, 1024
WEIGHTS = 4 * (FEATURES * 64 + 64 + 64 + 1)
TORCH = (sys.executable, WORKLOADS / "torch_jobs.py")
LAYERS = ("posix", "stdio")
WAYS = {"HtoD": "host_to_device", "DtoH": "device_to_host", "DtoD": "device_to_device"}


@pytest.fixture(scope="module", autouse=True)
def device():
    real_gpu.need_gpu()


def write_samples(job, count, size):
    real_gpu.need_module("torch")
    (job.data / "samples").mkdir()
    for index in range(count):
        (job.data / "samples" / str(index)).write_bytes(random.Random(index).randbytes(size))


@pytest.fixture
def torch(job):
    write_samples(job, FILES, FILE_SIZE)
    with real_gpu.using(job):
        yield job


def printed(result):
    return json.loads(result.stdout.splitlines()[-1])


def results_of(job, *argv):
    """What a job prints under `iolens run`, which must be what it prints by itself."""
    results = printed(job.iolens("run", "--", *argv, timeout=300))
    assert results == printed(job.run(argv, preload=False, timeout=300))
    job.assert_tidy()
    return results


def copies(job, way):
    return job.summary()["transfers"]["cuda"][way]


def assert_samples_were_read(job):
    read = sum((of for name, of in job.files().items() if name.startswith("samples/")), Counter())
    samples = STEPS * BATCH
    assert (read["opens"], read["reads"]) == (samples, samples)
    assert read["bytes_read"] == samples * FILE_SIZE


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync", ""])
def test_training_with_workers_and_a_checkpoint(torch, allocator):
    torch.env["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    assert len(results_of(torch, *TORCH, "train", STEPS)) == STEPS
    assert_samples_were_read(torch)
    there, back = copies(torch, "host_to_device"), copies(torch, "device_to_host")
    assert (there["pinned_calls"], there["pinned_bytes"]) == (STEPS, STEPS * BATCH * FEATURES)
    # Four tensors go up at the start and with the load, and come down for the checkpoint.
    assert (there["pageable_calls"], there["pageable_bytes"]) == (8, 2 * WEIGHTS)
    # So does each loss, and the truth of each of four comparisons.
    assert (back["calls"], back["bytes"]) == (4 + STEPS + 4, WEIGHTS + 4 * STEPS + 4)
    written = sum(torch.files(of).get("model.pt", {}).get("bytes_written", 0) for of in LAYERS)
    assert written >= (torch.data / "model.pt").stat().st_size


def assert_as_cupti_saw(job, seen):
    """Its names are the like of `Memcpy HtoD (Pinned -> Device)`."""
    theirs, ours = Counter(), Counter()
    for name, figures in seen.items():
        host = next((of.lower() + "_" for of in ("Pinned", "Pageable") if of in name), "")
        for figure, amount in zip(("calls", "bytes"), figures, strict=True):
            theirs[WAYS[name.split()[1]], host + figure] += amount
    for way in WAYS.values():
        hosts = [""] if way == "device_to_device" else ["pinned_", "pageable_"]
        for figure in (host + figure for host in hosts for figure in ("calls", "bytes")):
            ours[way, figure] = copies(job, way)[figure]
    assert theirs
    assert +ours == theirs


def test_torchs_own_profiler_works_alongside_and_counts_the_same(torch):
    assert_as_cupti_saw(torch, results_of(torch, *TORCH, "watched", "train", STEPS)["copies"])


def test_a_rank_under_torchrun_with_nccl(torch):
    torch.env["NCCL_SOCKET_IFNAME"] = "lo"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    seen = results_of(torch, *launcher, TORCH[1], "watched", "distributed", STEPS)["copies"]
    assert_samples_were_read(torch)
    assert_as_cupti_saw(torch, seen)


def test_a_graph_is_captured_and_replayed(torch):
    assert results_of(torch, *TORCH, "graph") == 5 * sum(range(1000))
    there = copies(torch, "host_to_device")
    assert (there["captured_calls"], there["captured_bytes"], there["calls"]) == (1, 4000, 0)


def test_a_compiled_model_trains(torch):
    assert len(results_of(torch, *TORCH, "compiled", STEPS)) == STEPS
    assert_samples_were_read(torch)
    assert copies(torch, "host_to_device")["pinned_bytes"] == STEPS * BATCH * FEATURES


@pytest.mark.parametrize("library", ["cupy", "jax", "numba"])
def test_arrays_count_on_their_way_there_and_back(job, library):
    real_gpu.need_module(library)
    job.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with real_gpu.using(job):
        job.run([sys.executable, WORKLOADS / "arrays.py", library, 7, 400_000])
    for way in ("host_to_device", "device_to_host"):
        assert (copies(job, way)["calls"], copies(job, way)["bytes"]) == (7, 7 * 400_000)


@pytest.mark.parametrize("how", ["jax", "orbax"])
def test_what_jax_moves_to_pinned_memory_comes_from_the_device(job, how):
    real_gpu.need_module(how)
    job.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with real_gpu.using(job):
        job.run([sys.executable, WORKLOADS / "checkpoint.py", how, 6, 64 << 20], timeout=300)
    back = copies(job, "device_to_host")
    assert (back["calls"], back["pinned_bytes"]) == (6, 6 * (64 << 20))
    # Each array's value is one word.
    assert copies(job, "device_to_device")["bytes"] <= 6 * 4


@pytest.mark.parametrize(("file_size", "products"), [(8 << 20, 0), (FILE_SIZE, 20)])
def test_only_a_gpu_that_waits_for_its_loader_is_called_starved(job, file_size, products):
    write_samples(job, 8, file_size)
    with real_gpu.using(job, alone=True):
        uuid = printed(job.iolens("run", "--", *TORCH, "feed", 6, products))
    (gpu,) = job.summary()["gpu"]["ranks"]
    assert gpu["uuid"] == uuid
    assert gpu["memory_peak_bytes"] > 2 * 8192 * 8192
    assert (gpu["idle_s"] > gpu["sampled_s"] / 2) == gpu["starved_by_io"] == (products == 0), gpu
    assert gpu["sampled_s"] - gpu["idle_s"] == pytest.approx(6 if products else 0, abs=1)
    severity = job.findings().get("gpu-starved", {}).get("severity", "note")
    assert (severity != "note") == (products == 0)
