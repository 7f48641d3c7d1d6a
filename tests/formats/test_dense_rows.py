"""docs/format.md is enough to read the dense rows of a log.

The decoder follows that page step by step, and shares no code with iolens.
"""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from support import log_bytes
from support.tools import ROOT

LARGEST = 2**64 - 1
RANKS = 32
LAYERS = {0: "posix", 1: "stdio", 255: "process"}
METRICS = {0: "bytes_read", 1: "bytes_written", 2: "busy", 3: "writers_busy", 4: "worker_time"}


def wrap(value):
    return value & LARGEST


def counter_names():
    """The page's list of counters, by their numbers."""
    page = (ROOT / "docs/format.md").read_text()
    listing = re.search(r"^  0  opens .*?(?=```)", page, re.DOTALL | re.MULTILINE)
    assert listing
    names: dict[int, str] = {}
    for first, *others in map(str.split, listing[0].splitlines()):
        names.update(enumerate(others, int(first)))
    return names


class Odds:
    p, pace = 32768, 2


def array():
    return defaultdict(Odds)


class Table:
    def __init__(self):
        self.longer, self.length, self.leading = array(), array(), defaultdict(array)
        self.negative = Odds()


class Column:
    def __init__(self):
        self.table, self.scores, self.round = Table(), [0] * 5, Odds()
        self.last = self.step = self.gap = 0


class History:
    def __init__(self):
        self.means, self.level, self.first = [], 0, 0
        self.tables, self.scores = defaultdict(Table), [0] * 3
        self.has_remainder, self.completes = array(), array()


@dataclass
class Row:
    rank: int
    hosts: list[str] = field(default_factory=list)
    start: int = 0
    end: int = 0
    totals: dict[int, dict[int, int]] = field(default_factory=dict)
    timeline: dict[int, tuple[int, int, list[int]]] = field(default_factory=dict)


class Word:
    """Decodes one code word. The model, which is `columns` and `histories`, outlives it."""

    def __init__(self, word, columns, histories):
        self.columns, self.histories, self.latest = columns, histories, 0
        self.low, self.high = 0, 0xFFFFFFFF
        self.window, self.rest = int.from_bytes(word[:4].ljust(4, b"\0"), "big"), iter(word[4:])

    def split(self, p):
        middle = self.low + ((self.high - self.low) * p >> 16)
        result = int(self.window <= middle)
        self.low, self.high = (self.low, middle) if result else (middle + 1, self.high)
        while self.low >> 24 == self.high >> 24:
            self.low = self.low << 8 & 0xFFFFFFFF
            self.high = (self.high << 8 | 0xFF) & 0xFFFFFFFF
            self.window = (self.window << 8 | next(self.rest, 0)) & 0xFFFFFFFF
        return result

    def bit(self, odds):
        result = self.split(odds.p)
        odds.p += (65535 - odds.p) // odds.pace if result else -(odds.p // odds.pace)
        odds.pace = min(odds.pace + 1, 64)
        return result

    def noise(self, n):
        value = 0
        for _ in range(n):
            value = 2 * value + self.split(32768)
        return value

    def tree(self, odds, n):
        path = 1
        for _ in range(n):
            path = 2 * path + self.bit(odds[path])
        return path - 2**n

    def number(self, table, guess):
        n = 0
        while n < 4 and self.bit(table.longer[n]):
            n += 1
        if n == 0:
            return guess
        if n == 4:
            n = min(4 + self.tree(table.length, 6), 64)
        head = min(2, n - 1)
        tail = n - 1 - head
        distance = (2**head + self.tree(table.leading[n], head)) << tail | self.noise(tail)
        return wrap(guess - distance if self.bit(table.negative) else guess + distance)

    def choose(self, table, scores, guesses):
        value = self.number(table, guesses[scores.index(min(scores))])
        for i, guess in enumerate(guesses):
            scores[i] += 64 * abs(value - guess).bit_length() - scores[i] // 64
        return value

    def near(self, name, anchor, is_moment=False):
        if len(self.columns) > 4096:
            self.columns.clear()
        is_new = name not in self.columns
        c = self.columns[name]
        shift = 13 if is_moment and self.bit(c.round) else 0
        if is_new:
            value = wrap(self.number(Table(), anchor >> shift) << shift)
        else:
            guesses = [c.last, anchor, wrap(c.last + c.step), wrap(anchor + c.gap), 0]
            value = wrap(self.choose(c.table, c.scores, [g >> shift for g in guesses]) << shift)
            c.step = wrap(value - c.last)
        c.last, c.gap = value, wrap(value - anchor)
        return value

    def field(self, *name):
        return self.near(name, 0)

    def moment(self, *name):
        self.latest = self.near(name, self.latest, is_moment=True)
        return self.latest

    def row(self):
        row = Row(self.field("Rank"))
        for _ in range(self.field("Hosts")):
            letters = (self.field("Letter", i) % 256 for i in range(self.field("Letters")))
            row.hosts.append(bytes(letters).decode())
        row.start, row.end = self.moment("Start"), self.moment("End")
        for i in range(self.field("Layers")):
            layer, key = self.field("Layer", i), 0
            counters = row.totals[layer] = {}
            while (key := self.field("KeyAfter", layer, key)) >= 2:
                read = self.moment if key % 2 else self.field
                counters[key // 2 - 1] = read("Value", layer, key)
        current: tuple[int, int, list[int]] = (0, 0, [])
        for i in range(self.field("Channels")):
            channel = self.field("Channel", i)
            if self.field("Repeats", channel) == 0:
                current = self.series(channel)
            row.timeline[channel] = current
        return row

    def series(self, channel):
        level = self.field("Level", channel)
        stop = self.near(("Last", channel), self.latest // 100_000_000 >> level)
        first = self.near(("First", channel), stop)
        code = self.field("Unit", channel)
        unit = wrap((2 * (code >> 6) + 1) << (code & 63))
        if len(self.histories) > 64:
            self.histories.clear()
        h = self.histories[channel]
        bins, means, multiple, remainder = [], [], 0, 0
        for j in range(first - h.first, stop - h.first):
            if level == h.level and 0 <= j < len(h.means):
                mean = h.means[j]
                quarters = min(4 * mean, LARGEST) // unit
                halvings = max(quarters.bit_length() - 2, 0)
                table = h.tables[min(1 + 2 * halvings + (quarters >> halvings), 23)]
                guesses = [0, multiple, min(quarters + 2, LARGEST) // 4]
            else:
                mean, table, guesses = None, h.tables[0], [0, multiple, multiple]
            multiple = self.choose(table, h.scores, guesses)
            after = int(remainder != 0)
            if unit == 1 or not self.bit(h.has_remainder[after]):
                remainder = 0
            elif self.bit(h.completes[after]):
                remainder = wrap(unit - remainder)
            else:
                remainder = self.noise((unit - 1).bit_length())
            bins.append(amount := wrap(multiple * unit + remainder))
            means.append(amount if mean is None else mean - mean // 4 + amount // 4)
        h.means, h.level, h.first = means, level, first
        return level, first, bins


def varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | varint(stream) << 7


def dense_rows(log):
    """The ranks of a log that has only code words in its RANK sections."""
    for tag, plain in log_bytes.sections(log.read_bytes()):
        if tag == b"RANK":
            stream = io.BytesIO(plain)
            assert stream.read(2) == b"\x80\0"
            model = defaultdict(Column), defaultdict(History)
            while stream.tell() < len(plain):
                word = stream.read(varint(stream))
                assert word
                yield Word(word, *model).row()


def exported(job, table):
    return list(csv.DictReader(io.StringIO(job.iolens("export", "-t", table, job.log()).stdout)))


def nanoseconds(seconds):
    return round(float(seconds) * 1e9)


def test_a_decoder_made_from_the_manual_agrees_with_export(job, any_mpi):
    job.calls(
        "open own.%r; write 4096; pread %r*100 0; sleep 110",
        # Bins that are multiples of a unit, and then two whose remainders add up to it.
        "8* write 4096; sleep 110",
        "write 1001; sleep 100; write 3095",
        # Ranks that differ from their neighbours in their counters and in their series.
        "3,17: fsync; sleep 300; pread 4096 4096",
        "close",
        mpi=any_mpi,
        ranks=RANKS,
    )
    rows = list(dense_rows(job.log()))
    assert [row.rank for row in rows] == list(range(RANKS))
    assert {sum(row.timeline[1][2]) for row in rows} == {10 * 4096}
    # A double holds the job's start only to some hundred nanoseconds.
    origin = nanoseconds(job.summary()["job"]["start"])

    def moment(seconds):
        return pytest.approx(origin + nanoseconds(seconds), abs=1000) if seconds else 0

    theirs = {(int(it["rank"]), it["layer"]): it for it in exported(job, "ranks")}
    ours = {(row.rank, LAYERS[layer]): (row, layer) for row in rows for layer in row.totals}
    assert ours.keys() == theirs.keys()
    names = counter_names()
    starts = {it["rank"]: it["start_s"] for it in job.summary()["ranks"]}
    for key, (row, layer) in ours.items():
        expected = theirs[key]
        assert row.hosts == [expected["hosts"]]
        # The first rank's start is rounded down to before the job's, and is shown as 0.
        assert max(row.start, origin) == moment(expected["start_s"])
        assert float(expected["start_s"]) == starts[row.rank]
        assert row.end == moment(expected["end_s"])
        for number, name in names.items():
            value = row.totals[layer].get(number, 0)
            if name.startswith(("first_", "last_")):
                assert (value and max(value, origin)) == moment(expected[f"{name}_s"]), name
            elif name.endswith("_time"):
                assert value == nanoseconds(expected[f"{name}_s"]), name
            else:
                assert value == int(expected[name]), name

    bins = [
        (row.rank, LAYERS[channel >> 8], METRICS[channel & 255], amount, number, 10**8 << level)
        for row in rows
        for channel, (level, first, amounts) in row.timeline.items()
        for number, amount in enumerate(amounts, first)
        if amount
    ]
    for (*what, number, width), it in zip(bins, exported(job, "rank_timeline"), strict=True):
        amount = int(it["bytes"]) if it["bytes"] else nanoseconds(it["time_s"])
        assert what == [int(it["rank"]), it["layer"], it["metric"], amount]
        assert (number * width, width) == (moment(it["start_s"]), nanoseconds(it["width_s"]))
