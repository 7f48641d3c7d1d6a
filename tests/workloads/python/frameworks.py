"""Loops on real frameworks. Each prints the seconds that it has measured in each phase, as JSON."""

import contextlib
import json
import sys
import time

measured = {}


@contextlib.contextmanager
def timed(phase):
    start = time.monotonic()
    yield
    measured[phase] = measured.get(phase, 0) + time.monotonic() - start


def work(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def batches(loader, count):
    with timed("input"):
        iterator = iter(loader)
    for _ in range(count):
        with timed("input"):
            batch = next(iterator)  # input
        yield batch


def slow_item(item):
    time.sleep(0.15)
    return item


def pytorch(is_async=False):
    with timed("imports"):
        import torch
        import torch.distributed.checkpoint as distributed

    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8)))
    loader = torch.utils.data.DataLoader(range(99), num_workers=1, collate_fn=slow_item)
    for _ in batches(loader, 12):
        pass
    saving = None
    for step in range(8):
        work(1.5 if is_async else 0.6)
        with timed("checkpoint"):
            if is_async:
                saving = distributed.async_save(model.state_dict(), checkpoint_id=f"state{step}")
            else:
                torch.save(model.state_dict(), f"state{step % 2}")  # checkpoint
    if saving:
        work(1)
        saving.result()
        return
    with timed("model loading"):
        for _ in range(12):
            model.load_state_dict(torch.load("state0"))


def hugging_face():
    with timed("imports"):
        import datasets
        from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_layer=1))
    rows = datasets.Dataset.from_dict({"x": range(99)}).to_iterable_dataset().map(slow_item)
    for _ in batches(rows, 12):
        pass
    for _ in range(6):
        work(0.5)
        with timed("checkpoint"):
            model.save_pretrained("model")
    with timed("model loading"):
        while measured.setdefault("loads", 0) < 30:
            GPT2Model.from_pretrained("model")
            measured["loads"] += 1
    del measured["loads"]


def orbax():
    with timed("imports"):
        import os

        import jax
        import orbax.checkpoint as ocp

    state = {"weights": jax.random.normal(jax.random.key(0), (4096, 2048)).block_until_ready()}
    saver = ocp.Checkpointer(ocp.StandardCheckpointHandler())
    for step in range(5):
        work(0.6)
        with timed("checkpoint"):
            saver.save(os.path.abspath(f"state{step}"), state)
    with timed("model loading"):
        for _ in range(12):
            saver.restore(os.path.abspath("state0"), state)


def tf_data():
    with timed("imports"):
        import tensorflow as tf

    items = tf.data.Dataset.range(99).map(lambda it: tf.numpy_function(slow_item, [it], tf.int64))
    for _ in batches(items.prefetch(2), 16):
        pass


{"pytorch-async": lambda: pytorch(True), **globals()}[sys.argv[1]]()
print(json.dumps(measured))
