"""Random calls for workloads/replay.py, and a simple model of the kernel and of the counters."""

import copy
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

# Sizes and offsets are multiples of UNIT, so that a file has at most 32 distinct strides.
UNIT, UNITS, LONGEST = 1536, 20, 8
FOLDERS = (".", "d", "d/e")
SLOTS, STREAMS = 8, 2
_BINS = {"0_100": 100, "100_1k": 1 << 10, "1k_10k": 10 << 10, "10k_100k": 100 << 10}


@dataclass
class Tally:
    """What a file's record should hold."""

    counters: Counter[str] = field(default_factory=Counter)
    sizes: Counter[int] = field(default_factory=Counter)
    strides: Counter[int] = field(default_factory=Counter)


@dataclass(eq=False)
class Open:
    """An open file, which descriptors and processes share."""

    name: str
    appends: bool
    position: int = 0


@dataclass
class Process:
    """What each process has of its own."""

    folder: str = "."
    slots: dict[int, Open] = field(default_factory=dict)
    last_byte: dict[tuple[Open, bool], int] = field(default_factory=dict)
    last_wrote: dict[str, bool] = field(default_factory=dict)
    inherited: list[Open] = field(default_factory=list)
    calls: list[list[Any]] = field(default_factory=list)


class Model:
    """`process.calls` are the calls, each after its result, and `tallies` is by layer and name."""

    def __init__(self, seed: int, steps: int, block: int) -> None:
        self._random, self._block = random.Random(seed), block
        self._lengths: dict[str, int] = {}
        self._streams: dict[int, Open] = {}
        self.process = Process()
        self.tallies: dict[tuple[str, str], Tally] = defaultdict(Tally)
        for _ in range(steps):
            self._random.choices([self._step, self._stream_step, self._fork], [80, 19, 1])[0]()

    def _call(self, result: object, *call: object) -> None:
        self.process.calls.append([result, *call])

    def _count(self, name: str, *counters: str, layer: str = "posix") -> None:
        self.tallies[layer, name].counters.update(counters)

    def _relative(self, name: str) -> str:
        return os.path.relpath(name, self.process.folder)

    def _units(self, most: int) -> int:
        return UNIT * self._random.randint(0, most)

    def _fork(self) -> None:
        parent = self.process
        slots, inherited = copy.copy(parent.slots), list(parent.slots.values())
        self.process = Process(parent.folder, slots, dict(parent.last_byte), inherited=inherited)
        for _ in range(15):
            self._step()
        calls, self.process = self.process.calls, parent
        self._call(0, "fork", calls)

    def _step(self) -> None:
        pick, slots = self._random, self.process.slots
        slot, choice = pick.randrange(SLOTS), pick.randrange(100)
        name = os.path.normpath(f"{pick.choice(FOLDERS)}/{pick.choice('ab')}")
        if not (file := slots.get(slot)):
            appends, empties = pick.random() < 0.25, pick.random() < 0.1
            flags = os.O_RDWR | os.O_CREAT | appends * os.O_APPEND | empties * os.O_TRUNC
            self._call(None, "open", slot, self._relative(name), flags)
            slots[slot] = Open(name, appends)
            self._lengths[name] = 0 if empties else self._lengths.get(name, 0)
            self._count(name, "opens")
        elif choice < 60:
            self._transfer(slot, file)
        elif choice < 70:
            file.position, whence = self._units(UNITS), pick.choice([os.SEEK_SET, os.SEEK_END])
            by = file.position - (self._lengths[file.name] if whence == os.SEEK_END else 0)
            self._call(file.position, "seek", slot, by, whence)
            self._count(file.name, "seeks")
        elif choice < 80:
            self._call(None, "close", slot)
            del slots[slot]
            # As in Darshan, closing any of its descriptors ends an open file's patterns.
            self.process.last_byte |= {(file, False): 0, (file, True): 0}
        elif choice < 87:
            new = (slot + pick.randrange(1, SLOTS)) % SLOTS
            self._call(None, "dup2" if new in slots else "dup", slot, new)
            slots[new] = file
            self._count(file.name, "dups")
        elif choice < 90 and file not in self.process.inherited:
            file.appends = not file.appends
            self._call(0, "append", slot, file.appends)
        elif choice < 93:
            self._call(self._lengths[file.name], "fstat", slot)
            self._count(file.name, "stats")
        elif choice < 96:
            self._call(name in self._lengths, "access", self._relative(name))
            self._count(name, "accesses" if name in self._lengths else "failed_lookups")
        else:
            folder = pick.choice(FOLDERS)
            self._call(None, "chdir", self._relative(folder))
            self.process.folder = folder

    def _transfer(self, slot: int, file: Open) -> None:
        pick, name = self._random, file.name
        writes, size, skew = pick.random() < 0.5, UNIT + self._units(LONGEST - 1), pick.randrange(2)
        # A child's preads on its parent's descriptors form a pattern of their own.
        placed = pick.random() < 0.4 and file not in self.process.inherited
        given = self._units(UNITS) if placed else None
        offset = file.position if given is None else given
        if writes and file.appends:
            offset = self._lengths[name]
        if offset > UNITS * UNIT:
            self._lengths[name] = self._units(UNITS // 2)
            self._call(None, "truncate", slot, self._lengths[name])
            return self._count(name, "truncates")
        moved = self._move("posix", name, writes, offset, size)
        self._call(moved, "transfer", slot, writes, size, given, skew)
        if given is None:
            file.position = offset + moved
        self._follow(file, writes, offset, moved)
        return self._count(name, *["memory_unaligned"] * skew)

    def _move(self, layer: str, name: str, writes: bool, offset: int, size: int) -> int:
        counters = self.tallies[layer, name].counters
        if writes:
            self._lengths[name] = max(self._lengths[name], offset + size)
        moved = max(0, min(size, self._lengths[name] - offset))
        if moved or layer == "posix":
            counters["writes" if writes else "reads"] += 1
        if moved:
            counters["bytes_written" if writes else "bytes_read"] += moved
            extent = "write_extent" if writes else "read_extent"
            counters[extent] = max(counters[extent], offset + moved)
        return moved

    def _follow(self, file: Open, writes: bool, offset: int, moved: int) -> None:
        """The counters of patterns, by Darshan's rules."""
        tally, way = self.tallies["posix", file.name], "writes" if writes else "reads"
        last = self.process.last_byte.get((file, writes), 0)
        self.process.last_byte[file, writes] = offset + moved - 1
        tally.counters[f"{way}_{next(b for b, most in _BINS.items() if moved <= most)}"] += 1
        tally.counters[f"sequential_{way}"] += offset > last
        tally.counters[f"consecutive_{way}"] += offset == last + 1
        tally.counters["file_unaligned"] += offset % self._block != 0
        before = self.process.last_wrote.get(file.name, writes)
        tally.counters["read_write_switches"] += before != writes
        self.process.last_wrote[file.name] = writes
        if moved:
            tally.sizes[moved] += 1
        if last != 0 and offset > last + 1:
            tally.strides[offset - last - 1] += 1

    def _stream_step(self) -> None:
        pick = self._random
        slot = SLOTS + pick.randrange(STREAMS)
        name = f"d/stream{slot}"
        if not (stream := self._streams.get(slot)):
            mode = pick.choice(["w+", "a+", *["r+"] * (name in self._lengths)])
            self._call(None, "fopen", slot, self._relative(name), mode)
            stream = self._streams[slot] = Open(name, mode == "a+")
            self._lengths[name] = 0 if mode == "w+" else self._lengths.get(name, 0)
            self._count(name, "opens", layer="stdio")
        # C wants a seek between reading and writing.
        length, writes = self._lengths[name], pick.random() < 0.5
        position, whence = pick.randint(0, length), pick.choice([os.SEEK_SET, os.SEEK_END])
        self._call(0, "fseek", slot, position - length * (whence == os.SEEK_END), whence)
        self._count(name, "seeks", layer="stdio")
        if writes and stream.appends:
            position = length
        for _ in range(pick.randint(1, 4)):
            size = pick.randint(1, pick.choice([100, 9000]))
            moved = self._move("stdio", name, writes, position, size)
            self._call(moved, "fwrite" if writes else "fread", slot, size)
            position += moved
        if pick.random() < 0.2:
            self._call(0, "fflush", slot)
            self._count(name, "flushes", layer="stdio")
        if pick.random() < 0.15:
            self._call(0, "fclose", slot)
            del self._streams[slot]
