"""The figures of the files in a job's data folder, checked to be the same in both kinds of log."""

import sys
import textwrap
from collections import Counter
from typing import Any

from support.job import Job
from support.process import Result

_BOTH = {
    "opens": "OPENS",
    "reads": "READS",
    "writes": "WRITES",
    "bytes_read": "BYTES_READ",
    "bytes_written": "BYTES_WRITTEN",
    "seeks": "SEEKS",
}
_DARSHAN_NAMES = {
    "posix": {
        **_BOTH,
        "dups": "DUPS",
        "stats": "STATS",
        "mmaps": "MMAPS",
        "fsyncs": "FSYNCS",
        "fdatasyncs": "FDSYNCS",
        "sequential_reads": "SEQ_READS",
        "sequential_writes": "SEQ_WRITES",
        "consecutive_reads": "CONSEC_READS",
        "consecutive_writes": "CONSEC_WRITES",
        "read_write_switches": "RW_SWITCHES",
        "memory_unaligned": "MEM_NOT_ALIGNED",
        "file_unaligned": "FILE_NOT_ALIGNED",
        "rename_sources": "RENAME_SOURCES",
        "rename_targets": "RENAME_TARGETS",
    },
    "stdio": {**_BOTH, "flushes": "FLUSHES", "fdopens": "FDOPENS"},
}
_EXTENTS = {"read_extent": "MAX_BYTE_READ", "write_extent": "MAX_BYTE_WRITTEN"}

PRELUDE = """
import ctypes, fcntl, os
from os import *
libc = ctypes.CDLL(None)
class Pointer(ctypes.c_void_p): pass
for name in ("fopen", "fdopen", "freopen", "opendir", "tmpfile"):
    getattr(libc, name).restype = Pointer
def create(name, flags=0, **at): return open(name, O_RDWR | O_CREAT | flags, 0o644, **at)
def put(fd, size): assert write(fd, bytes(size)) == size
"""


def script(job: Job, code: str, **options: Any) -> Result:
    """Run Python code that has all of `os`, `libc`, `create(name)` and `put(fd, size)`."""
    return job.run([sys.executable, "-ISB", "-c", PRELUDE + textwrap.dedent(code)], **options)


class Figures:
    """Counters by layer and by name below the data folder."""

    def __init__(self, job: Job) -> None:
        self.summary = job.summary()
        self.posix: dict[str, Counter[str]] = {}
        self.stdio: dict[str, Counter[str]] = {}
        converted = {(one.module, one.name): one for one in job.darshan().all_records}
        for record in self.summary["files"]:
            layer, name, ours = record["layer"], record["name"], Counter(record["counters"])
            if layer not in _DARSHAN_NAMES or not name.startswith(f"{job.data}/"):
                continue
            if record["kind"] == "pool":
                name += "/<pooled files>"
            getattr(self, layer)[name.removeprefix(f"{job.data}/")] = ours
            expected = {theirs: ours[key] for key, theirs in _DARSHAN_NAMES[layer].items()}
            expected["OPENS"] += ours["dups"] + ours["filenos"] + ours["fdopens"]
            expected |= {theirs: max(ours[key] - 1, 0) for key, theirs in _EXTENTS.items()}
            found = converted.get((layer.upper(), name))
            assert {key: found[key] if found else 0 for key in expected} == expected, name

    def of(self, *counters: str, layer: str = "posix") -> dict[str, Any]:
        """By file, a counter or a tuple of several, where one of them is not zero."""
        files = getattr(self, layer).items()
        rows = {name: tuple(ours[key] for key in counters) for name, ours in files}
        return {name: row if len(row) > 1 else row[0] for name, row in rows.items() if any(row)}

    def moved(self) -> dict[str, tuple[int, int]]:
        """By file, the bytes read and written in both layers together."""
        both: dict[str, tuple[int, int]] = {}
        for layer in _DARSHAN_NAMES:
            for name, (read, written) in self.of(
                "bytes_read", "bytes_written", layer=layer
            ).items():
                before = both.get(name, (0, 0))
                both[name] = (before[0] + read, before[1] + written)
        return both
