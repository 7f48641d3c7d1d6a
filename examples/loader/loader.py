"""One epoch of a training job's data loader, from loose files (slow) or tar shards (fast)."""

import argparse
import random
import tarfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

WORKERS = 2
CLASSES = 20
SAMPLES_PER_SHARD = 500
SAMPLE_BYTES = 12 << 10
TAR_BLOCK = 512

# A name such as `class07/000127.img`, and the image.
Sample = tuple[str, bytes]


def prepare(data: Path, samples: int) -> None:
    """Store the same samples twice: a file for each in its class's folder, and in shards."""
    generator = random.Random(0)
    names = [f"class{number % CLASSES:02}/{number:06}.img" for number in range(samples)]
    for name in names:
        path = data / "images" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(generator.randbytes(SAMPLE_BYTES))
    (data / "train.txt").write_text("\n".join(names))

    generator.shuffle(names)
    (data / "shards").mkdir(exist_ok=True)
    for first in range(0, samples, SAMPLES_PER_SHARD):
        shard = data / "shards" / f"{first:06}.tar"
        with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as tar:
            for name in names[first : first + SAMPLES_PER_SHARD]:
                tar.add(data / "images" / name, name)


def from_files(data: Path, worker: int) -> Iterator[Sample]:
    """Shuffle the names, and open each sample when its turn comes."""
    names = (data / "train.txt").read_text().split()
    random.Random(1).shuffle(names)
    for name in names[worker::WORKERS]:
        yield name, (data / "images" / name).read_bytes()


def from_shards(data: Path, worker: int) -> Iterator[Sample]:
    """Shuffle the shards, read each whole, and shuffle its samples in memory."""
    generator = random.Random(1)
    shards = sorted((data / "shards").iterdir())
    generator.shuffle(shards)
    for shard in shards[worker::WORKERS]:
        samples = list(members(shard.read_bytes()))
        generator.shuffle(samples)
        yield from samples


def members(tar: bytes) -> Iterator[Sample]:
    """The files of a shard. `tarfile` would take longer over a header than the disk over a file."""
    at = 0
    while name := tar[at : at + 100].rstrip(b"\0"):
        start, size = at + TAR_BLOCK, int(tar[at + 124 : at + 135], 8)
        yield name.decode(), tar[start : start + size]
        at = start + size + -size % TAR_BLOCK


def work(form: str, data: Path, worker: int) -> list[int]:
    """A worker's part of the epoch. A checksum of each sample stands for decoding it."""
    load = from_files if form == "slow" else from_shards
    return [zlib.crc32(image, zlib.crc32(name.encode())) for name, image in load(data, worker)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["prepare", "slow", "fast"])
    parser.add_argument("data", type=Path, help="the data set's folder")
    parser.add_argument("--size", type=int, default=10_000, help="how many samples to prepare")
    arguments = parser.parse_args()
    if arguments.form == "prepare":
        prepare(arguments.data, arguments.size)
        return
    with ProcessPoolExecutor(WORKERS) as pool:
        parts = list(pool.map(partial(work, arguments.form, arguments.data), range(WORKERS)))
    # The two forms shuffle differently, and a sum does not depend on the order.
    print(f"{sum(map(len, parts))} samples, checksum {sum(map(sum, parts)):x}")


if __name__ == "__main__":
    main()
