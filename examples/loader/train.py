"""A training loop whose worker decodes each image (slow), or reads it ready to use (fast)."""

import argparse
import bz2
import hashlib
import multiprocessing
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

EPOCHS = 4
BATCH = 16
PREFETCH = 4
SIDE, SMALL_SIDE = 256, 32
GREYS = bytes(value % 32 for value in range(256))


def decode(image: bytes) -> bytes:
    """Decompress an image and shrink it. bzip2 stands for JPEG, which Python's library lacks."""
    pixels, stride = bz2.decompress(image), SIDE // SMALL_SIDE
    return b"".join(
        pixels[row * SIDE : (row + 1) * SIDE : stride] for row in range(0, SIDE, stride)
    )


def prepare(data: Path, samples: int) -> None:
    """Store the same samples twice: compressed at full size, and decoded at the model's size."""
    generator = random.Random(0)
    with (data / "slow.bin").open("wb") as encoded, (data / "fast.bin").open("wb") as decoded:
        for _ in range(samples):
            image = bz2.compress(generator.randbytes(SIDE * SIDE).translate(GREYS))
            for file, sample in [(encoded, image), (decoded, decode(image))]:
                file.write(len(sample).to_bytes(4) + sample)


def epoch(form: str, data: Path) -> Iterator[bytes]:
    with (data / f"{form}.bin").open("rb", buffering=1 << 20) as file:
        while length := file.read(4):
            sample = file.read(int.from_bytes(length))
            yield decode(sample) if form == "slow" else sample


def work(form: str, data: Path, batches: "multiprocessing.Queue[bytes]") -> None:
    """The worker keeps a few batches ahead, as that of PyTorch's DataLoader does."""
    for _ in range(EPOCHS):
        samples = epoch(form, data)
        while batch := b"".join(islice(samples, BATCH)):
            batches.put(batch)
    batches.put(b"")


def step(weights: bytes, batch: bytes) -> bytes:
    """Some milliseconds of hashing stand for the model."""
    return hashlib.pbkdf2_hmac("sha256", batch, weights, 50_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["prepare", "slow", "fast"])
    parser.add_argument("data", type=Path, help="the data set's folder")
    parser.add_argument("--size", type=int, default=512, help="how many samples to prepare")
    arguments = parser.parse_args()
    if arguments.form == "prepare":
        prepare(arguments.data, arguments.size)
        return
    batches: multiprocessing.Queue[bytes] = multiprocessing.Queue(PREFETCH)
    worker = multiprocessing.Process(target=work, args=(arguments.form, arguments.data, batches))
    worker.start()
    weights, steps = b"", 0
    while batch := batches.get():
        weights, steps = step(weights, batch), steps + 1
    worker.join()
    print(f"{steps} steps, checksum {weights.hex()[:16]}")


if __name__ == "__main__":
    main()
