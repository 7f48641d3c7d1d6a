"""A Perfetto trace in plain values, decoded by Perfetto's own message definitions."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


@dataclass(frozen=True)
class Slice:
    """A call. Its track is the list of names from the job's down, and its times are nanoseconds."""

    track: tuple[str, ...]
    name: str
    start: int
    end: int
    arguments: dict[str, Any]


def _packets(data: bytes) -> Iterator[Any]:
    trace = Trace.FromString(data)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that Perfetto does not know"
    for packet in trace.packet:
        if packet.compressed_packets:
            assert packet.ByteSize() < 512_000
            yield from _packets(zlib.decompress(packet.compressed_packets))
        else:
            yield packet


class PerfettoTrace:
    """Reading fails if anything is used before it is declared, or slices of a track overlap."""

    def __init__(self, path: Path) -> None:
        self.slices: list[Slice] = []
        self.counters: dict[tuple[str, ...], list[tuple[int, float]]] = defaultdict(list)
        self._tracks: dict[int, tuple[str, ...]] = {0: ()}
        self._words: dict[tuple[str, int], str] = {}
        self._open: dict[int, Any] = {}
        self._busy_until: dict[int, int] = defaultdict(int)
        for packet in _packets(path.read_bytes()):
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in self._tracks
                self._tracks[track.uuid] = (*self._tracks[track.parent_uuid], track.name)
            for field, entries in packet.interned_data.ListFields():
                for entry in entries:
                    word = entry.name if hasattr(entry, "name") else entry.str.decode()
                    self._words[field.name, entry.iid] = word
            if packet.HasField("track_event"):
                self._add(packet.timestamp, packet.track_event)
        assert not self._open

    def _add(self, time: int, event: Any) -> None:
        uuid = event.track_uuid
        assert time >= self._busy_until[uuid]
        self._busy_until[uuid] = time
        if event.type == TrackEvent.TYPE_COUNTER:
            self.counters[self._tracks[uuid]].append((time, event.double_counter_value))
            return
        if event.type != TrackEvent.TYPE_SLICE_END:
            assert uuid not in self._open
            self._open[uuid] = (time, event)
        if event.type != TrackEvent.TYPE_SLICE_BEGIN:
            start, first = self._open.pop(uuid)
            name = self._words["event_names", first.name_iid]
            arguments = dict(map(self._argument, first.debug_annotations))
            self.slices.append(Slice(self._tracks[uuid], name, start, time, arguments))

    def _argument(self, note: Any) -> tuple[str, Any]:
        name = self._words["debug_annotation_names", note.name_iid]
        if note.HasField("string_value_iid"):
            return name, self._words["debug_annotation_string_values", note.string_value_iid]
        return name, note.uint_value
