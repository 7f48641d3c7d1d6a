//! The model's traces as records of Darshan's DXT modules.

use std::iter;

use logfile::{Event, Layer, Metric, Profile, Trace, WallTime};
use text::seconds;

use crate::layout::HOST_SIZE;
use crate::names;
use crate::units::fixed_text;

/// The layer's traces, with those of one file and rank joined: DXT knows no processes or threads.
pub fn by_file_and_rank(profile: &Profile, layer: Layer) -> impl Iterator<Item = Trace> {
    let mut rows = profile.traces.iter().filter(move |trace| trace.layer == layer).peekable();
    iter::from_fn(move || {
        let mut all = rows.next()?;
        while let Some(more) = rows.next_if(|next| (&next.name, next.rank) == (&all.name, all.rank))
        {
            all.events.extend(more.events);
        }
        all.events.sort();
        Some(all)
    })
}

/// Appends the trace's record to `out`, for a job that began at `start`.
pub fn encode(trace: &Trace, host: &str, start: WallTime, out: &mut Vec<u8>) {
    let of = |metric| trace.events.iter().filter(move |event| event.metric == metric);
    let [writes, reads] = [Metric::BYTES_WRITTEN, Metric::BYTES_READ].map(of);
    let id = names::record_id(&names::of_file(&trace.name));
    out.extend([id, trace.rank.0.into(), 0].into_iter().flat_map(u64::to_le_bytes));
    out.extend(fixed_text(host, HOST_SIZE));
    let counts = [writes.clone().count() as u64, reads.clone().count() as u64];
    let segment = |event: &Event| {
        let began = event.start.since(start);
        let [began, ended] = [began, began.saturating_add(event.duration)].map(seconds);
        // All bits set are Darshan's −1, for an unknown offset.
        [event.offset.unwrap_or(u64::MAX), event.length, began.to_bits(), ended.to_bits()]
    };
    let words = counts.into_iter().chain(writes.chain(reads).flat_map(segment));
    out.extend(words.flat_map(u64::to_le_bytes));
}
