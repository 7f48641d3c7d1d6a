"""`job_stats` as each era of Lustre's `lprocfs_jobstats.c` prints them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

ERAS = ("2.5", "2.12", "2.14", "2.15.0", "2.16")
SERVICE_USECS = 2000
_OST = ["getattr", "setattr", "punch", "sync", "destroy", "create", "statfs", "get_info"]
_MDT = ["open", "close", "mknod", "link", "unlink", "mkdir", "rmdir", "rename", "getattr"]
_MDT += ["setattr", "getxattr", "setxattr", "statfs", "sync", "samedir_rename", "crossdir_rename"]


@dataclass
class Entry:
    """One job id on one target. Its bytes move in requests of 1 MiB, each taking `usecs`."""

    id: str
    first: float
    last: float
    read: int = 0
    written: int = 0
    operations: Mapping[str, int] = field(default_factory=dict)
    usecs: int = SERVICE_USECS


def dump(targets: Mapping[str, Sequence[Entry]], era: str = "2.16") -> str:
    """What `lctl get_param '*.*.job_stats'` prints, for targets such as `scratch-OST000e`."""
    lines = []
    for name, entries in targets.items():
        parameter = f"{'mdt' if 'MDT' in name else 'obdfilter'}.{name}.job_stats="
        lines += [parameter, "job_stats:"] if entries else [f"{parameter}job_stats:"]
        for entry in entries:
            lines += [*_head(entry, era), *_counters(entry, "MDT" in name, era)]
    return "".join(f"{line}\n" for line in lines)


def _head(entry: Entry, era: str) -> Iterator[str]:
    name = entry.id[:31]
    if era == "2.16" and not re.fullmatch(r"[\w./-][\w.@/-]*", name, re.ASCII):
        plain = re.compile(rb"[\w.@:/-]")
        coded = (chr(b) if plain.match(bytes([b])) else f"\\x{b:02X}" for b in name.encode())
        name = f'"{"".join(coded)}"'
    yield f"- {'job_id:':16} {name}"
    if era not in ("2.15.0", "2.16"):
        yield f"  {'snapshot_time:':16} {int(entry.last)}"
        return
    boot = 0 if era == "2.16" else entry.first - 5000
    times = (entry.last - boot, entry.first - boot, entry.last - entry.first)
    for key, time in zip(("snapshot_time", "start_time", "elapsed_time"), times, strict=True):
        label = f"  {key + ':':16}" if era == "2.16" else f"{key:16}:"
        yield f"{label} {time:.9f} secs.nsecs"


def _counters(entry: Entry, is_mdt: bool, era: str) -> Iterator[str]:
    is_timed = ERAS.index(era) >= ERAS.index("2.14")

    def line(name: str, samples: int, unit: str, total: int | None = None) -> str:
        text = f"  {name + ':':16} {{ samples: {samples:11}, unit: {unit:>5}"
        if total is not None:
            gap, mean = " " * (era in ("2.15.0", "2.16")), total // max(samples, 1)
            text += f", min:{gap}{mean:8}, max:{gap}{mean:8}, sum:{gap}{total:16}"
            text += f", sumsq: {mean * total:18}" * is_timed
        if unit == "bytes" and era == "2.16":
            text += f", hist: {{ {f'4K: 1, 1M: {samples - 1}' if samples else ''} }}"
        return text + " }"

    ways = [(way, n, -(-n >> 20)) for way, n in (("read", entry.read), ("write", entry.written))]
    data = []
    if era != "2.5":
        unit = "reqs" if is_mdt and era == "2.12" else "bytes"
        data += [line(f"{way}_bytes", requests, unit, n) for way, n, requests in ways]
    elif not is_mdt:
        data += [line(way, requests, "bytes", n) for way, n, requests in ways]
    if is_timed:
        data += [line(way, requests, "usecs", requests * entry.usecs) for way, _, requests in ways]
    counts = [(name, entry.operations.get(name, 0)) for name in (_MDT if is_mdt else _OST)]
    rest = [line(k, n, "usecs", 40 * n) if is_timed else line(k, n, "reqs") for k, n in counts]
    yield from [*rest, *data] if is_mdt else [*data, *rest]
