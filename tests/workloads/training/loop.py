"""A PyTorch training loop with one planted cause of waiting, or none: loop.py SCENE DEVICE SECONDS

It knows nothing of iolens. It times its own waiting, and prints that as JSON.
"""

import http.client
import io
import json
import os
import sys
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

SCENE, DEVICE, SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3])
BATCH, FEATURES, CLASSES = 16, 1024, 10
# The least time that a step takes, so that the scenes are alike on any processor and on a GPU.
STEP = 0.02


def example(data):
    return torch.from_numpy(np.array(data[:FEATURES], dtype=np.float32)) / 255


class Endless(Dataset):
    def __len__(self):
        return 1 << 30


class Photos(Endless):
    """Large JPEGs, which take long to decode."""

    def __getitem__(self, index):
        with open(f"photos/{index % 32}.jpg", "rb") as file:
            image = Image.open(io.BytesIO(file.read())).convert("L").resize((32, 32))
        return example(np.asarray(image).reshape(-1))


class Mapped(Endless):
    """Rows of a mapped file that are not in the page cache, as in a data set larger than memory."""

    ROW = 16 << 20

    def __getitem__(self, index):
        rows = np.memmap("rows", np.uint8, "r").reshape(-1, self.ROW)
        row = index * 7919 % len(rows)
        total = rows[row, :: 1 << 16].sum()
        data = example(rows[row]) + float(total) * 0
        del rows
        with open("rows", "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return data


class Objects(Endless):
    """One request to an object store for each example."""

    connection = None

    def __getitem__(self, index):
        port = int(os.environ["STORE_PORT"])
        self.connection = self.connection or http.client.HTTPConnection("localhost", port, 30)
        self.connection.request("GET", f"/{index}")
        return example(np.frombuffer(self.connection.getresponse().read(), np.uint8))


class Records(Endless):
    """Examples that are put together from `calls` small reads."""

    def __init__(self, calls):
        self.calls = calls

    def __getitem__(self, index):
        with open("rows", "rb", buffering=0) as file:
            file.seek(index * self.calls * 16 % (1 << 27))
            data = b"".join(file.read(16) for _ in range(self.calls))
        return example(np.resize(np.frombuffer(data, np.uint8), FEATURES))


class Tensors(Endless):
    def __getitem__(self, index):
        return torch.full((FEATURES,), index % 7 / 7)


def import_plugins():
    """Many modules on a file system that is slow to open them, as a busy shared one is."""
    sys.path.insert(0, "far")
    for name in sorted(os.listdir("far")):
        __import__(name)


def train():
    waited = 0.0
    if SCENE == "slow-imports":
        start = time.perf_counter()
        import_plugins()
        waited = time.perf_counter() - start
    torch.set_num_threads(1)
    layers = [torch.nn.Linear(FEATURES, 512), torch.nn.ReLU(), torch.nn.Linear(512, CLASSES)]
    model = torch.nn.Sequential(*layers).to(DEVICE)
    state = {"model": model.state_dict()}
    if SCENE == "checkpoint-stall":
        state["moments"] = [torch.rand(1 << 20, device=DEVICE) for _ in range(40)]
    sets = {
        "loader-cpu": Photos,
        "page-faults": Mapped,
        "network-wait": Objects,
        "healthy-prefetch": lambda: Records(200),
    }
    data = sets.get(SCENE, Tensors)()
    workers = int(SCENE in sets)
    loader = iter(DataLoader(data, BATCH, sampler=range(len(data)), num_workers=workers))
    labels = torch.arange(BATCH, device=DEVICE) % CLASSES
    began, step = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        start = time.perf_counter()
        batch = next(loader)
        waited += (time.perf_counter() - start) * workers
        start, batch = time.perf_counter(), batch.to(DEVICE)
        while time.perf_counter() - start < STEP:
            model.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
            loss.backward()
            with torch.no_grad():
                for weights in model.parameters():
                    weights -= 0.001 * weights.grad
            loss.item()
        step += 1
        if SCENE == "checkpoint-stall" and step % 20 == 0:
            start = time.perf_counter()
            torch.save(state, f"checkpoint-{step // 20 % 2}.pt")
            waited += time.perf_counter() - start
    print(json.dumps({"waited_s": waited, "steps": step}))


if __name__ == "__main__":
    train()
