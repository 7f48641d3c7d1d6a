"""Layouts in the bytes of Lustre's `lustre_user.h`, and a stand-in client that hands them out."""

import platform
import struct
from collections.abc import Sequence

import pytest

from support import tools
from support.job import Job

MIB = 1 << 20
END = 2**64 - 1
RAID0, ON_METADATA_SERVER = 0x1, 0x100
INSTANTIATED = 0x10


def plain(size: int, targets: Sequence[int], pool: str = "", pattern: int = RAID0) -> bytes:
    """A `lov_user_md_v1`, or with a pool a `lov_user_md_v3`."""
    magic = 0x0BD30BD0 if pool else 0x0BD10BD0
    head = struct.pack("<II16xIHH", magic, pattern, size, len(targets), 0)
    objects = b"".join(struct.pack("<QQII", 77, 0, 0, target) for target in targets)
    return head + (struct.pack("16s", pool.encode()) if pool else b"") + objects


def composite(*components: tuple[int, int, int, bytes], mirror: int = 0) -> bytes:
    """A `lov_comp_md_v1` of components, each a start, an end, flags and a plain layout."""
    entries, bodies = b"", b""
    for number, (start, end, flags, body) in enumerate(components, 1):
        offset = 32 + 48 * len(components) + len(bodies)
        entries += struct.pack(
            "<IIQQII16x", mirror << 16 | number, flags, start, end, offset, len(body)
        )
        bodies += body
    size = 32 + len(entries) + len(bodies)
    return struct.pack("<IIIHH16x", 0x0BD60BD0, size, 1, 0, len(components)) + entries + bodies


def mounted(job: Job) -> list[str]:
    """The start of a command line that is profiled with the job's folder on the stand-in."""
    if platform.machine() != "x86_64":
        pytest.skip("the stand-in for Lustre is written for x86-64")
    standin = job.build("lustre_standin", flags=["-shared", "-fPIC"])
    variables = {
        "LD_PRELOAD": f"{tools.library()}:{standin}",
        "LUSTRE_MOUNT": job.data,
        "ASKED": job.root / "asked",
    }
    return ["env", *(f"{name}={value}" for name, value in variables.items())]
