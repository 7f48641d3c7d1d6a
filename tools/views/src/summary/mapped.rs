//! The table of mapped files.

use analysis::{Analysis, Certainty, MappedFile};
use logfile::{Counter, Counters, Kind, Layer};
use text::Align::{Left, Right};
use text::{bytes, count, counted, duration, percent};

use super::Block;

const NAME_WIDTH: usize = 44;

type Show = fn(u64) -> String;

/// A counter as `show` writes it, with a mark if it is an estimate.
pub fn cell(layer: Layer, of: &Counters, counter: Counter, show: Show) -> String {
    match Certainty::of(layer, of, counter) {
        Certainty::Exact => show(of[counter]),
        Certainty::Estimate => format!("~{}", show(of[counter])),
        Certainty::Unknown => "unknown".into(),
    }
}

/// The `shown` costliest files, and all together if there are more. None if the job mapped none.
pub fn block(analysis: &Analysis, shown: usize) -> Option<Block> {
    use Counter::*;
    let (all, mapped) = (analysis.layers.get(&Layer::MMAP)?, &analysis.mapped);
    let row = |name: String, size: u64, of: &Counters| {
        let figures: [(_, Show); _] = [
            (Reads, count),
            (BytesRead, bytes),
            (ReadTime, duration),
            (BytesWritten, bytes),
            (Msyncs, count),
            (SyncTime, duration),
        ];
        let cells = figures.map(|(counter, show)| cell(Layer::MMAP, of, counter, show));
        [&[name, bytes(size)][..], &cells].concat()
    };
    let of_file = |MappedFile { record, bytes }: &MappedFile| {
        let pooled = if record.kind == Kind::POOL { " (pooled)" } else { "" };
        row(text::short_name(&record.name, NAME_WIDTH) + pooled, *bytes, &record.counters)
    };
    let mut rows: Vec<_> = mapped.files.iter().take(shown).map(of_file).collect();
    rows.extend((mapped.files.len() > shown).then(|| row("All".into(), mapped.bytes, &all.totals)));
    let titles = ["Mapped", "Faults", "Fetched", "Fault time", "Dirtied", "Syncs", "Sync time"];
    let columns = [&[("Mapped file", Left)][..], &titles.map(|title| (title, Right))].concat();
    let remarks = text::wrap("", &remarks(&all.totals).join(" "));
    Some(Block { columns, rows, remarks: remarks.lines().map(Into::into).collect() })
}

/// What the figures rest on.
fn remarks(totals: &Counters) -> Vec<String> {
    let [faults, estimated, untimed] =
        [Counter::Reads, Counter::EstimatedFaults, Counter::UntimedFaults].map(|it| totals[it]);
    let mut remarks = Vec::new();
    if faults == 0 {
        remarks.push("No page fault on them went to storage.".into());
    }
    if faults > 0 || totals.bytes() > 0 {
        remarks
            .push("~ marks an estimate: a process's totals are shared out among its files.".into());
    }
    if 0 < estimated && estimated < faults {
        let share = percent((faults - estimated) as f64, faults as f64);
        remarks.push(format!("Events showed {share} of the faults one by one."));
    }
    if untimed > 0 {
        remarks.push(format!(
            "No event timed {}; that takes `iolens run`, and page-fault events (see `iolens doctor`).",
            if untimed == faults { "the faults".into() } else { counted(untimed, "fault") }
        ));
    }
    remarks
}
