//! Perfetto's trace format: tracks, slices and counters as compressed packets. The numbers are
//! those of `perfetto_trace.proto`.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use logfile::{Event, WallTime};

use super::protobuf::Message;

const TRACE_PACKET: u32 = 1;

mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const COMPRESSED_PACKETS: u32 = 50;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    // Values of the flags: the sequence's interned strings start here; the packet uses them.
    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;
    pub const CHILD_ORDERING: u32 = 11;
    pub const SIBLING_ORDER_RANK: u32 = 12;
    /// A value of the ordering: by the children's ranks.
    pub const EXPLICIT: u64 = 3;
    /// A field of the counter.
    pub const UNIT_NAME: u32 = 6;
}

mod event {
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const COUNTER_VALUE: u32 = 44;
    // Values of the type.
    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

mod annotation {
    pub const NAME_ID: u32 = 1;
    pub const NUMBER: u32 = 3;
    pub const STRING_ID: u32 = 17;
}

mod interned {
    pub const EVENT_NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;
    pub const ANNOTATION_STRINGS: u32 = 29;
    // The fields of each entry.
    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}

/// The packets that are compressed together. The format allows 512 KB for the result.
const CHUNK: usize = 256 << 10;

/// A track's id.
#[derive(Clone, Copy)]
pub struct Track(u64);

/// A string that the trace already has.
#[derive(Clone, Copy)]
pub struct Interned(u64);

pub struct Packets<W> {
    out: W,
    chunk: Message,
    last_id: u64,
    words: HashMap<(u32, &'static str), u64>,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut trace = Packets { out, chunk: <_>::default(), last_id: 0, words: HashMap::new() };
        trace.packet(|packet| packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED))?;
        Ok(trace)
    }

    fn packet(&mut self, fill: impl FnOnce(&mut Message) -> &mut Message) -> io::Result<()> {
        self.chunk.nested(TRACE_PACKET, |packet| fill(packet.number(packet::SEQUENCE_ID, 1)));
        if self.chunk.0.len() >= CHUNK { self.flush() } else { Ok(()) }
    }

    /// Writes the packets so far.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.chunk.0)?;
        self.chunk.0.clear();
        let (compressed, mut trace) = (encoder.finish()?, Message::default());
        trace.nested(TRACE_PACKET, |packet| packet.bytes(packet::COMPRESSED_PACKETS, compressed));
        self.out.write_all(&trace.0)?;
        self.out.flush()
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Adds a track after its siblings; with a `unit`, a counter's. The viewer shows siblings of
    /// the same name as one track.
    pub fn track(
        &mut self,
        parent: Option<Track>,
        name: &str,
        unit: Option<&str>,
    ) -> io::Result<Track> {
        let id = self.new_id();
        self.packet(|packet| {
            packet.nested(packet::TRACK_DESCRIPTOR, |track| {
                track.number(track::UUID, id).bytes(track::NAME, name);
                if let Some(Track(parent)) = parent {
                    track.number(track::PARENT, parent).number(track::SIBLING_ORDER_RANK, id);
                }
                match unit {
                    Some(unit) => {
                        track.nested(track::COUNTER, |of| of.bytes(track::UNIT_NAME, unit))
                    }
                    None => track.number(track::CHILD_ORDERING, track::EXPLICIT),
                }
            })
        })?;
        Ok(Track(id))
    }

    fn intern(&mut self, list: u32, text: &str) -> io::Result<u64> {
        let id = self.new_id();
        self.packet(|packet| {
            packet.nested(packet::INTERNED_DATA, |data| {
                data.nested(list, |entry| {
                    entry.number(interned::ID, id).bytes(interned::TEXT, text)
                })
            })
        })?;
        Ok(id)
    }

    fn word(&mut self, list: u32, word: &'static str) -> io::Result<u64> {
        if let Some(&id) = self.words.get(&(list, word)) {
            return Ok(id);
        }
        let id = self.intern(list, word)?;
        self.words.insert((list, word), id);
        Ok(id)
    }

    /// Stores the name of a file or a device once for all its slices.
    pub fn subject(&mut self, name: &str) -> io::Result<Interned> {
        self.intern(interned::ANNOTATION_STRINGS, name).map(Interned)
    }

    fn event(
        &mut self,
        (Track(track), time, kind): (Track, WallTime, u64),
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) -> io::Result<()> {
        self.packet(|packet| {
            packet.number(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
            packet.number(packet::TIMESTAMP, time.0).nested(packet::TRACK_EVENT, |event| {
                fill(event.number(event::TYPE, kind).number(event::TRACK, track))
            })
        })
    }

    /// Sets a counter from `time` on.
    pub fn count(&mut self, track: Track, time: WallTime, value: f64) -> io::Result<()> {
        self.event((track, time, event::COUNTER), |of| of.double(event::COUNTER_VALUE, value))
    }

    /// Adds a call, which must overlap no other on its track. One that was not timed is an instant.
    pub fn slice(
        &mut self,
        track: Track,
        name: &'static str,
        call: &Event,
        (label, Interned(subject)): (&'static str, Interned),
    ) -> io::Result<()> {
        let name = self.word(interned::EVENT_NAMES, name)?;
        let mut key = |word| self.word(interned::ANNOTATION_NAMES, word);
        let annotations = [
            (key(label)?, annotation::STRING_ID, Some(subject)),
            (key("offset")?, annotation::NUMBER, call.offset),
            (key("bytes")?, annotation::NUMBER, Some(call.length)),
        ];
        let kind = if call.duration == 0 { event::INSTANT } else { event::BEGIN };
        self.event((track, call.start, kind), |event| {
            for (key, field, value) in annotations {
                let Some(value) = value else { continue };
                event.nested(event::ANNOTATION, |it| {
                    it.number(annotation::NAME_ID, key).number(field, value)
                });
            }
            event.number(event::NAME_ID, name)
        })?;
        if kind == event::BEGIN {
            let end = WallTime(call.start.0.saturating_add(call.duration));
            self.event((track, end, event::END), |event| event)?;
        }
        Ok(())
    }
}
