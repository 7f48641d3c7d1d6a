"""An inference server that loads prompts' keys and values from a cache on disk, page by page
(slow) or with the reads sorted and joined (fast)."""

import argparse
import errno
import mmap
import os
import random
import zlib
from pathlib import Path

# A block of tokens has a page of keys and a page of values in each of the model's 32 layers. The
# file holds whole blocks, wherever there was room; the model wants them layer by layer.
PAGE = 8 << 10
PAGES_PER_BLOCK = 2 * 32
BLOCK = PAGE * PAGES_PER_BLOCK
BLOCKS_PER_PROMPT = 16
MOST_BUFFERS = os.sysconf("SC_IOV_MAX")

# An offset in the file, and the memory that its page goes to.
Read = tuple[int, memoryview]


def prepare(path: Path, prompts: int) -> None:
    generator = random.Random(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for _ in range(prompts * BLOCKS_PER_PROMPT):
            file.write(generator.randbytes(BLOCK))


def open_uncached(path: Path) -> int:
    """Bypass the page cache if the file system can: the cache is on disk for want of memory."""
    try:
        return os.open(path, os.O_RDONLY | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return os.open(path, os.O_RDONLY)


def fill(file: int, offset: int, pages: list[memoryview]) -> None:
    """Read neighbours in the file with one call, each to its own place in memory."""
    if os.preadv(file, pages, offset) != len(pages) * PAGE:
        raise EOFError(f"the cache is cut short after byte {offset}; prepare it again")


def page_by_page(file: int, reads: list[Read]) -> None:
    for offset, page in reads:
        fill(file, offset, [page])


def sorted_and_joined(file: int, reads: list[Read]) -> None:
    runs: list[tuple[int, list[memoryview]]] = []
    end = None
    for offset, page in sorted(reads, key=lambda read: read[0]):
        if offset != end or len(runs[-1][1]) == MOST_BUFFERS:
            runs.append((offset, []))
        runs[-1][1].append(page)
        end = offset + PAGE
    for offset, pages in runs:
        fill(file, offset, pages)


def serve(form: str, path: Path) -> None:
    """Load each prompt once. A checksum of its memory stands for the copy to the GPU."""
    load = page_by_page if form == "slow" else sorted_and_joined
    file = open_uncached(path)
    blocks = list(range(0, os.fstat(file).st_size, BLOCK))
    random.Random(1).shuffle(blocks)
    # A mapping is aligned, as O_DIRECT demands.
    memory = memoryview(mmap.mmap(-1, BLOCKS_PER_PROMPT * BLOCK, flags=mmap.MAP_PRIVATE))
    pages = [memory[at : at + PAGE] for at in range(0, len(memory), PAGE)]
    checksum = 0
    for first in range(0, len(blocks), BLOCKS_PER_PROMPT):
        prompt = blocks[first : first + BLOCKS_PER_PROMPT]
        offsets = [block + within for within in range(0, BLOCK, PAGE) for block in prompt]
        load(file, list(zip(offsets, pages, strict=True)))
        checksum = zlib.crc32(memory, checksum)
    os.close(file)
    print(f"{len(blocks) // BLOCKS_PER_PROMPT} prompts, checksum {checksum:08x}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["prepare", "slow", "fast"])
    parser.add_argument("data", type=Path, help="the cache's folder")
    parser.add_argument("--size", type=int, default=32, help="how many prompts to prepare")
    arguments = parser.parse_args()
    if arguments.form == "prepare":
        prepare(arguments.data / "cache.bin", arguments.size)
    else:
        serve(arguments.form, arguments.data / "cache.bin")


if __name__ == "__main__":
    main()
