"""A bad log gets a message and status 1; a forged one at least no panic, hang or great allocation.

IOLENS_FUZZ=N runs N cases of each kind of forgery, from a seed of its own.
"""

import gzip
import os
import random
import struct

import pytest

from support import darshan_samples, tools
from support.darshan_forge import Forge, with_every_module
from support.log_bytes import sealed, section, sections, varint

CASES = int(os.environ.get("IOLENS_FUZZ", 150))
READERS = [
    ["summary", "--files"],
    ["summary", "--json", "--files"],
    ["diagnose"],
    ["parse", "--all"],
    ["darshan", "-o", "out"],
    ["report", "-o", "out"],
    ["export", "-o", "tables"],
    ["export", "-o", "out.pftrace"],
]
EXTREMES = [0, 1, -1, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]
EXTREMES += [1e-300, 1e9, 1e300, -1.0, float("inf"), float("nan")]


def read(job, reader, content, status=1):
    """Runs a command on a log, within 512 MiB."""
    (job.data / "log").write_bytes(content)
    argv = ["prlimit", f"--data={512 << 20}", tools.command(), *reader, "log"]
    result = job.run(argv, preload=False, may_warn=True, status=status)
    assert result.status in (0, 1), str(result)
    if result.status == 1:
        message = result.stderr.replace("skipped: ", "", 1)
        assert (result.stdout, message[:12]) == ("", "iolens: log "), str(result)
    return result


@pytest.mark.parametrize("compression", ["zlib", "bzip2", "none"])
def test_a_cut_darshan_log_is_called_so(job, compression):
    whole = with_every_module("3.41", "<", 0, compression).pack()
    chance = random.Random(1)
    for at in [1, 4, 15, 16, 1327, 1328, len(whole) - 1, *chance.sample(range(1, len(whole)), 15)]:
        assert f"is cut short at byte {at}" in read(job, chance.choice(READERS), whole[:at]).stderr


@pytest.mark.parametrize("compression", ["zlib", "bzip2"])
def test_a_changed_checksum_or_a_cut_stream_in_a_darshan_log_is_damage(job, compression):
    whole = with_every_module("3.21", "<", 1, compression).pack()
    flipped = whole[:-3] + bytes([whole[-3] ^ 0xFF]) + whole[-2:]
    assert "is damaged: its HEATMAP module" in read(job, ["parse"], flipped).stderr
    (length,) = struct.unpack_from("<q", whole, 64)
    shortened = whole[:64] + struct.pack("<q", length - 5) + whole[72:]
    assert "is damaged: its POSIX module is cut short" in read(job, ["summary"], shortened).stderr


def test_what_is_nearly_a_darshan_log_is_explained(job):
    whole = darshan_samples.sample("noposixopens").read_bytes()
    assert "unpack it" in read(job, ["summary"], gzip.compress(whole)).stderr
    assert "of format 3.50" in read(job, ["summary"], b"3.50" + whole[4:]).stderr
    log = Forge()
    log.add("POSIX", 5, b"of a later release")
    assert "# POSIX module skipped" in read(job, ["parse"], log.pack(), status=0).stdout


def test_counts_in_a_darshan_log_are_not_taken_at_their_word(job):
    assert "claims 2147483647 ranks" in read(job, ["summary"], Forge(ranks=2**31 - 1).pack()).stderr
    words = Forge().words
    for module, piece, cause in [
        ("DXT_POSIX", words(1, 0, 0, *[0] * 8, 2**31, 2**31), "is cut short"),
        ("HEATMAP", words(1, 0, 0.1, 2**40, 0, 0), "impossible size"),
        ("LUSTRE", words(1, 0, 0, 0, 0, 0, -5), "impossible size"),
        ("H5F", words(1, 4, 0, 0, 0), "a rank that the job lacks"),
    ]:
        log = Forge()
        log.add(module, 1, piece)
        assert cause in read(job, ["summary"], log.pack()).stderr


def test_a_darshan_log_of_gigabytes_of_zeros_is_refused(job):
    log = Forge(compression="bzip2")
    log.add("H5D", 2, bytes(912 << 10))
    one = log.pack()
    offset, length = struct.unpack_from("<qq", one, 48 + 16 * 4)
    claim = struct.pack("<qq", offset, length * 2000)
    bomb = one[:112] + claim + one[128:] + one[offset:] * 1999
    assert "unpacks to far more" in read(job, ["summary"], bomb).stderr


def test_a_log_of_ours_that_unpacks_to_gigabytes_is_refused(job):
    bomb = sealed(section(b"FILE", bytes(16 << 20)) * 500)
    assert "unpacks to far more" in read(job, ["summary"], bomb).stderr


def forged_log(chance, parts):
    """Numbers are replaced whole, so that the rest of the section still decodes."""
    parts = [(tag, bytearray(plain)) for tag, plain in parts]
    for _ in range(chance.randint(1, 3)):
        plain = chance.choice(parts)[1]
        start = end = chance.randrange(len(plain))
        while start > 0 and plain[start - 1] >= 0x80:
            start -= 1
        while end < len(plain) - 1 and plain[end] >= 0x80:
            end += 1
        value = chance.choice([*EXTREMES[:8], chance.getrandbits(chance.randint(1, 64))])
        plain[start : end + 1] = varint(value)
    return sealed(b"".join(section(*part) for part in parts))


def forged_darshan_log(chance, log):
    regions = [[bytearray(piece) for piece in pieces] for pieces in log.regions()]
    for _ in range(chance.randint(1, 12)):
        piece = chance.choice(chance.choice([pieces for pieces in regions if pieces]))
        # Most of the job record is padding.
        at = 8 * chance.randrange(7 if piece is regions[0][0] else len(piece) // 8)
        piece[at : at + 8] = log.words(chance.choice([*EXTREMES, chance.randrange(1000)]))
    packed = bytearray(log.pack([[bytes(piece) for piece in pieces] for pieces in regions]))
    if chance.random() < 0.2:
        packed[chance.randrange(360)] = chance.randrange(256)
    return bytes(packed)


@pytest.mark.parametrize("kind", ["iolens", "darshan"])
def test_forgeries_behind_the_checksums_are_refused_or_read(job, kind):
    chance = random.Random(CASES)
    ours = list(sections((tools.ROOT / "formats/logfile/tests/logs/version-1.iolens").read_bytes()))
    ages = [("3.41", "<", 0), ("3.21", ">", 1), ("3.00", "<", 3)]
    theirs = [with_every_module(*age) for age in ages]
    statuses = set()
    for _ in range(CASES):
        if kind == "iolens":
            content = forged_log(chance, ours)
        else:
            content = forged_darshan_log(chance, chance.choice(theirs))
        statuses.add(read(job, chance.choice(READERS), content, status=None).status)
    assert statuses == {0, 1}
