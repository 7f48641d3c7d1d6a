"""Takes one of our logs apart into its sections, and puts one together."""

import struct
import zlib
from collections.abc import Iterator

import pyarrow


def sections(log: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The tag and the plain bytes of each section of one of our logs."""
    at = 24
    while at < len(log):
        tag, packed, size, _ = struct.unpack_from("<4sIII", log, at)
        at += 16 + packed
        yield tag, pyarrow.decompress(log[at - packed : at], size, codec="zstd", asbytes=True)


def section(tag: bytes, plain: bytes) -> bytes:
    """A section as it is stored."""
    packed: bytes = pyarrow.compress(bytes(plain), codec="zstd", asbytes=True)
    head = struct.pack("<4sII", tag, len(packed), len(plain))
    return head + struct.pack("<I", zlib.crc32(head + packed)) + packed


def sealed(body: bytes) -> bytes:
    """A log of these stored sections."""
    head = b"\x89IOLENS\n" + struct.pack("<IQ", 1, 24 + len(body))
    return head + struct.pack("<I", zlib.crc32(head)) + body


def varint(value: int) -> bytes:
    """A number as it is stored."""
    value, out = value % 2**64, bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


class Values:
    """Reads the values of a section in turn, as docs/format.md describes them."""

    def __init__(self, log: bytes, tag: bytes) -> None:
        self._bytes = iter(dict(sections(log)).get(tag, b"\0"))

    def number(self) -> int:
        """A varint, or a `u8` under 128."""
        value = shift = 0
        while (byte := next(self._bytes)) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def text(self) -> str:
        """A `string` or `bytes`."""
        return bytes(next(self._bytes) for _ in self.items()).decode(errors="replace")

    def items(self) -> range:
        """The places of the list that comes next."""
        return range(self.number())
