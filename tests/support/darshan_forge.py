"""Makes Darshan logs in the formats, byte orders and module versions that no sample has."""

import bz2
import random
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

COMPRESSIONS: dict[str, Callable[[bytes], bytes]] = {
    "zlib": zlib.compress,
    "bzip2": bz2.compress,
    "none": bytes,
}
_ORDER = "NULL POSIX MPI-IO H5F H5D PNETCDF_FILE PNETCDF_VAR BG/Q LUSTRE STDIO DXT_POSIX DXT_MPIIO"
_ORDER += " MDHIM APXC APMPI HEATMAP DFS DAOS"
# For each version of a module, a record's size in bytes and its number of floats.
SIZES = {
    "POSIX": [(680, 15), (648, 15), (664, 17), (704, 17)],
    "MPI-IO": [(544, 15), (544, 15), (560, 17)],
    "STDIO": [(240, 15), (248, 15)],
    "H5F": [(40, 2), (56, 4), (80, 5)],
    "H5D": [(904, 17), (912, 17)],
    "PNETCDF_FILE": [(48, 2), (64, 4), (152, 8)],
    "PNETCDF_VAR": [(1120, 17)],
}
START = 1_700_000_000


@dataclass
class Forge:
    """A job of ten seconds. Each piece of a module is compressed by itself, as a rank's is."""

    format: str = "3.41"
    order: str = "<"
    compression: str = "zlib"
    ranks: int = 4
    names: dict[int, bytes] = field(default_factory=dict)
    modules: dict[str, tuple[int, list[bytes]]] = field(default_factory=dict)
    """The version and the pieces of each."""
    partial: tuple[str, ...] = ()

    def words(self, *values: float) -> bytes:
        """Integers and floats of 64 bits."""
        codes = "".join("d" if isinstance(value, float) else "q" for value in values)
        return struct.pack(self.order + codes, *values)

    def add(self, module: str, version: int, piece: bytes) -> None:
        """Append records to a module."""
        self.modules.setdefault(module, (version, []))[1].append(piece)

    def slots(self) -> list[str]:
        """The modules of the header, in order."""
        later = {"3.41": [], "3.21": ["PNETCDF_VAR"], "3.20": ["PNETCDF_VAR"]}
        absent = later.get(self.format, ["H5D", "PNETCDF_VAR"])
        known = [name for name in _ORDER.split() if name not in absent]
        return (known + [""] * 64)[: 64 if self.format == "3.41" else 16]

    def regions(self) -> list[list[bytes]]:
        """The pieces of the job, of the names, and of each slot."""
        times = [START, 0, START + 10, 0] if self.format == "3.41" else [START, START + 9]
        job = self.words(1000, *times, self.ranks, 77) + b"lib_ver=3.x\n".ljust(1024, b"\0")
        job += b"./app -n 1\next4\t/\nlustre\t/data"
        names = b""
        for number, name in self.names.items():
            counted = struct.pack(self.order + "I", len(name)) + name
            names += self.words(number) + (counted if self.format == "3.00" else name + b"\0")
        return [[job], [names], *(self.modules.get(slot, (0, []))[1] for slot in self.slots())]

    def pack(self, regions: list[list[bytes]] | None = None) -> bytes:
        """The log, of these regions if they are given."""
        slots, wide = self.slots(), self.format == "3.41"
        compress = COMPRESSIONS[self.compression]
        body, *rest = [b"".join(map(compress, pieces)) for pieces in regions or self.regions()]
        size, places = (48 if wide else 40) + 20 * len(slots), b""
        for region in rest:
            places += self.words(size + len(body) if region else 0, len(region))
            body += region
        flags = sum(1 << slots.index(module) for module in self.partial)
        code = list(COMPRESSIONS).index(self.compression)
        layout = self.order + ("8sqB7xQ" if wide else "8sqB3xI")
        head = struct.pack(layout, self.format.encode(), 6567223, code, flags)
        versions = [self.modules.get(slot, (0, []))[0] for slot in slots]
        return head + places + struct.pack(f"{self.order}{len(slots)}I", *versions) + body

    def add_random_records(self, chance: random.Random, module: str, version: int) -> None:
        """Records of a few files and ranks. The integers are small, so that they often tie, but
        differ from their neighbours, as commonest values do."""
        size, floats = SIZES[module][version - 1]
        for _ in range(12):
            integers: list[int] = []
            while len(integers) < size // 8 - 2 - floats:
                integers.append(chance.choice([n for n in range(7) if n not in integers[-3:]]))
            if (module, version) == ("POSIX", 1):
                integers[6] %= 2  # Half of the files were opened with fopen.
            times = [chance.uniform(0, 9) for _ in range(floats)]
            head = [chance.randrange(1, 6), chance.randrange(-1, self.ranks)]
            self.add(module, version, self.words(*head, *integers, *times))

    def trace(self, file: int, rank: int, writes: list[tuple[float, ...]]) -> bytes:
        """A record of DXT."""
        host = f"node{rank}".encode().ljust(64, b"\0")
        segments = b"".join(self.words(*segment) for segment in writes)
        return self.words(file, rank, 0) + host + self.words(len(writes), 0) + segments


def with_every_module(log_format: str, order: str, age: int, compression: str = "zlib") -> Forge:
    """A log whose modules are each `age` versions older than the newest, as far as they go back."""
    names = {1: b"/data/a", 2: b"/b c", 3: b"relative", 4: b"/data/a", 9: b"heatmap:POSIX"}
    log, chance = Forge(log_format, order, compression, names=names), random.Random(age)
    for module, versions in SIZES.items():
        # Darshan's reader takes a dataset's byte order from the version of H5F.
        if module in log.slots() and not (module == "H5D" and order == ">" and age > 1):
            log.add_random_records(chance, module, max(1, len(versions) - age))
    if age == 0:
        first = log.words(65536, 1, 0, 16, 0, 1 << 20, 0) + b"flash".ljust(16, b"\0")
        second = log.words(1 << 20, 11, 4, 17, 1 << 20, -1, 2) + bytes(16)
        unused = log.words(-1, 0, 0, 0, 0, 0, 0) + bytes(16)
        targets = log.words(*range(30, 42))
        log.add("LUSTRE", 2, log.words(1, -1, 2, 12) + first + second + targets)
        log.add("LUSTRE", 2, log.words(2, 0, 3, 12) + first + second + unused + targets)
    else:
        log.add("LUSTRE", 1, log.words(1, 2, 248, 1, 0, 1 << 20, 3, 7, 8, 9))
    if "HEATMAP" in log.slots():
        for rank, bins in enumerate([5, 6, 4, 5]):
            amounts = [chance.randrange(1000) for _ in range(2 * bins)]
            log.add("HEATMAP", 1, log.words(9, rank, 0.4, bins, 0, 0, *amounts))
    log.add("DXT_POSIX", 1, log.trace(1, 2, [(0, 10, 1.0, 1.5), (10, 20, 2.0, 2.1)]))
    return log
