"""What the kernel did to each file, by strace's account."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from support.tools import library, need

_READS = ("read", "pread64", "readv", "preadv", "preadv2")
_WRITES = ("write", "pwrite64", "writev", "pwritev", "pwritev2")
# The ways of each call's descriptors, in the order of its arguments.
_WAYS = {
    **dict.fromkeys(_READS, ("read",)),
    **dict.fromkeys(_WRITES, ("written",)),
    "copy_file_range": ("read", "written"),
    "splice": ("read", "written"),
    "sendfile": ("written", "read"),
}
_CALL = re.compile(r"(\w+)\((.*)\) += (\d+)")
_DESCRIPTOR = re.compile(r"\d+<([^>]*)>")
_REQUEST = re.compile(r"aio_lio_opcode=IOCB_CMD_(PREAD|PWRITE)V?, aio_fildes=\d+<([^>]*)>")
_RESULT = re.compile(r"\bres=(\d+)")


def traced(folder: Path) -> list[str]:
    """What to put before a command, to run it profiled and traced, with the traces in `folder`."""
    folder.mkdir()
    calls = ",".join([*_WAYS, "io_submit", "io_getevents", "io_pgetevents"])
    # Strings are left out, so that no file's content can pass for part of a call.
    options = ["-ff", "-y", "-v", "-s0", f"-etrace={calls}", "-o", str(folder / "trace")]
    return [need("strace"), *options, "-E", f"LD_PRELOAD={library()}"]


def _transfers(trace: Path) -> Iterator[tuple[str, str, int]]:
    # Events do not name their file, so all requests in flight must be of one file and one way.
    in_flight: list[tuple[str, str]] = []
    for line in trace.read_text().splitlines():
        if not (match := _CALL.match(line)):
            continue
        call, arguments, result = match.groups()
        if call == "io_submit":
            for opcode, name in _REQUEST.findall(arguments)[: int(result)]:
                in_flight.append((name, "read" if opcode == "PREAD" else "written"))
        elif call in _WAYS:
            for way, name in zip(_WAYS[call], _DESCRIPTOR.findall(arguments), strict=True):
                yield name, way, int(result)
        else:
            for size in _RESULT.findall(arguments):
                assert len(set(in_flight)) == 1
                yield *in_flight.pop(), int(size)


def totals(folder: Path, data: Path) -> dict[str, Counter[str]]:
    """By name below `data`, the successful `reads` and `writes` and their bytes."""
    files: dict[str, Counter[str]] = defaultdict(Counter)
    for trace in folder.iterdir():
        for name, way, size in _transfers(trace):
            if name.startswith(f"{data}/"):
                counters = files[name.removeprefix(f"{data}/")]
                counters.update({"reads" if way == "read" else "writes": 1, f"bytes_{way}": size})
    return dict(files)
