//! DXT's records as the model's traces, and the hosts that only they name.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use logfile::{Event, Job, Layer, Metric, Rank, Table, TableBuilder, Trace};

use super::names::{NameId, NameOrder, Places};
use crate::decode::{Archive, TraceRecord};
use crate::layout::TRACE_MODULES;
use crate::units::{known, moment};

#[derive(Default)]
pub struct Traces {
    /// The events of each file, layer, rank and thread.
    events: BTreeMap<(NameId, Layer, Rank, u32), Vec<Event>>,
    /// Darshan's thread ids are addresses. The model gets numbers from 1, by first appearance.
    threads: HashMap<u64, u32>,
    pub hosts: BTreeMap<Rank, String>,
}

pub fn read(archive: &Archive, names: &mut NameOrder, job: &Job) -> Result<Traces> {
    let mut traces = Traces::default();
    for module in TRACE_MODULES {
        for entry in archive.traces(module) {
            let entry = entry?;
            let key = (names.intern(entry.id)?, module.layer, entry.rank.unwrap_or_default());
            let rows = traces.events.len();
            traces.add(key, &entry.body, job);
            // Each further thread has a row of its own.
            (rows + 1..traces.events.len()).try_for_each(|_| names.charge(key.0))?;
        }
    }
    Ok(traces)
}

impl Traces {
    fn add(&mut self, (name, layer, rank): (NameId, Layer, Rank), record: &TraceRecord, job: &Job) {
        if !record.host.is_empty() {
            self.hosts.entry(rank).or_insert_with(|| text::escape(&record.host));
        }
        let (writes, reads) = record.segments.split_at(record.writes);
        for (metric, segments) in [(Metric::BYTES_WRITTEN, writes), (Metric::BYTES_READ, reads)] {
            for run in segments.chunk_by(|a, b| a.thread == b.thread) {
                let next = self.threads.len() as u32 + 1;
                let thread = match run[0].thread {
                    0 => 0,
                    address => *self.threads.entry(address).or_insert(next),
                };
                let events = run.iter().map(|segment| {
                    let start = moment(segment.start, job);
                    let duration = moment(segment.end, job).since(start);
                    let (offset, length) = (segment.offset.try_into().ok(), segment.length);
                    Event { start, duration, metric, offset, length: known(length.cast_unsigned()) }
                });
                self.events.entry((name, layer, rank, thread)).or_default().extend(events);
            }
        }
    }

    pub fn of_layer(&self, layer: Layer) -> impl Iterator<Item = (Rank, &[Event])> {
        let own = self.events.iter().filter(move |(key, _)| key.1 == layer);
        own.map(|(key, events)| (key.2, &events[..]))
    }

    /// The bytes of each layer's events.
    pub fn bytes_by_layer(&self) -> impl Iterator<Item = (Layer, u64)> {
        TRACE_MODULES.into_iter().map(|module| {
            let events = self.of_layer(module.layer).flat_map(|(_, events)| events);
            (module.layer, events.map(|event| event.length).fold(0, u64::saturating_add))
        })
    }

    pub fn table(self, names: &NameOrder, places: &Places) -> Table<Trace> {
        let mut sorted = BTreeMap::new();
        for ((name, layer, rank, thread), mut events) in self.events {
            let key = (places.of(name), layer, rank, thread);
            let (_, all) = sorted.entry(key).or_insert((name, Vec::new()));
            if all.is_empty() { *all = events } else { all.append(&mut events) }
        }
        let mut table = TableBuilder::default();
        for ((_, layer, rank, thread), (name, mut events)) in sorted {
            events.sort();
            for events in events.chunks(Trace::LIMIT) {
                let (name, events) = (names.get(name).to_vec(), events.to_vec());
                table.push(&Trace { name, layer, rank, pid: 0, thread, events });
            }
        }
        table.finish()
    }
}
