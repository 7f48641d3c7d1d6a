"""torch_jobs.py SCENE [ARGUMENT...]: PyTorch jobs that print their results as JSON."""

import json
import os
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader, Dataset

FEATURES, BATCH = 1024, 16
torch.manual_seed(0)


class Samples(Dataset):
    """Each is the first bytes of a file in `samples`, which is read whole by one call."""

    def __init__(self, length):
        self.paths, self.length = sorted(map(str, Path("samples").iterdir())), length
        self.buffer = bytearray(os.path.getsize(self.paths[0]))

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        with open(self.paths[index % len(self.paths)], "rb", buffering=0) as file:
            file.readinto(self.buffer)
        return torch.frombuffer(self.buffer[:FEATURES], dtype=torch.uint8)


def batches(count, workers):
    return DataLoader(Samples(count * BATCH), BATCH, num_workers=workers, pin_memory=True)


def network():
    layers = torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    return torch.nn.Sequential(*layers).cuda()


def losses(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for batch in loader:
        loss = model(batch.cuda(non_blocking=True).float() / 255).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def train(steps):
    model = network()
    results = list(losses(model, batches(int(steps), 4)))
    torch.save(model.state_dict(), "model.pt")
    loaded = torch.load("model.pt")
    assert all(torch.equal(value, loaded[name]) for name, value in model.state_dict().items())
    return results


def compiled(steps):
    return list(losses(torch.compile(network(), mode="reduce-overhead"), batches(int(steps), 0)))


def distributed(steps):
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    model = torch.nn.parallel.DistributedDataParallel(network())
    results = list(losses(model, batches(int(steps), 2)))
    torch.distributed.destroy_process_group()
    return results


def graph():
    host = torch.arange(1000, dtype=torch.float32).pin_memory()
    device, total = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        total += device.copy_(host, non_blocking=True)
    for _ in range(5):
        captured.replay()
    return total.sum().item()


def watched(scene, *arguments):
    """A scene's results, and the copies that CUPTI saw the device make, as calls and bytes."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        results = globals()[scene](*arguments)
        torch.cuda.synchronize()
    profiler.export_chrome_trace("trace.json")
    calls, size = Counter(), Counter()
    for event in json.loads(Path("trace.json").read_text())["traceEvents"]:
        if event.get("cat") == "gpu_memcpy":
            calls[event["name"]] += 1
            size[event["name"]] += event["args"]["bytes"]
    return {"results": results, "copies": {name: [calls[name], size[name]] for name in calls}}


def feed(seconds, products):
    """Trains for a time, with that many large products after each step."""
    # The first optimizer imports for seconds, in which the GPU would stand idle.
    torch.optim.SGD([torch.zeros(1)])
    large = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    end = None
    for _ in losses(network(), batches(10**6, 2)):
        for _ in range(int(products)):
            large @ large
        end = end or time.monotonic() + float(seconds)
        if time.monotonic() > end:
            return f"GPU-{torch.cuda.get_device_properties(0).uuid}"


def timed(steps):
    """The seconds that each step took."""
    times = [time.perf_counter() for _ in losses(network(), batches(int(steps), 4))]
    return [later - earlier for earlier, later in pairwise(times)]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
