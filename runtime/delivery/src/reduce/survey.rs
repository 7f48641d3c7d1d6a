//! What the ranks tell each other before their tables travel: a summary whose size does not grow
//! with the ranks, and the plan that rank 0 makes of it.

use alloc::vec::Vec;

use logfile::{
    NameSet, Profile, Record, Resolution, Series, TRACE_BUDGET, Trace, WallTime, bin_width,
};
use serde::{Deserialize, Serialize};

/// The most records of a rank that are tested for being shared by all.
const MAX_SHARED: usize = 1 << 20;
/// How many files stand for all. That gives their number to within 1.6%.
const SAMPLE: usize = 4096;

/// A hash of a file and a layer, in the order of its value.
type Print = [u8; 8];

fn fingerprint(record: &Record) -> Print {
    let seed = u64::from(record.layer.0) << 1 | u64::from(record.kind.is_pooled());
    xxhash_rust::xxh3::xxh3_64_with_seed(&record.name, seed).to_be_bytes()
}

/// The same for a file in any layer.
fn file_print(record: &Record) -> Print {
    let seed = 1 << 9 | u64::from(record.kind.is_pooled());
    xxhash_rust::xxh3::xxh3_64_with_seed(&record.name, seed).to_be_bytes()
}

/// Whether the record's file is among the prints in `sorted`.
pub fn is_among(sorted: &[u8], record: &Record) -> bool {
    sorted.as_chunks().0.binary_search(&fingerprint(record)).is_ok()
}

/// A file of the sample.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Specimen {
    print: Print,
    /// The most time that a rank spent on it in one layer.
    cost: u64,
    /// A bit for each layer that has a record of it.
    layers: u32,
}

fn records_of<'a>(files: impl IntoIterator<Item = &'a Specimen>) -> f64 {
    files.into_iter().map(|file| f64::from(file.layers.count_ones())).sum()
}

#[derive(Default, Serialize, Deserialize)]
struct Figures {
    records: u64,
    /// Whether a rank has records that were not tested for being shared.
    has_untested: bool,
    /// The files with the least prints, which are the same whichever ranks used them.
    sample: Vec<Specimen>,
    /// The bytes of traces, by when their rows begin.
    traces: Series,
}

impl Figures {
    fn trim_sample(&mut self) {
        self.sample.sort_by_key(|specimen| u64::from_be_bytes(specimen.print));
        self.sample.dedup_by(|repeat, kept| {
            let is_same = repeat.print == kept.print;
            if is_same {
                kept.cost = kept.cost.max(repeat.cost);
                kept.layers |= repeat.layers;
            }
            is_same
        });
        self.sample.truncate(SAMPLE);
    }

    /// About how many records are left once each file has one in each of its layers.
    fn files(&self) -> f64 {
        let records = records_of(&self.sample);
        match self.sample.get(SAMPLE - 1) {
            None => records,
            Some(last) => records * (u64::MAX as f64 / u64::from_be_bytes(last.print) as f64),
        }
    }
}

/// The summary of some ranks.
pub struct Survey {
    figures: Figures,
    /// The files that all of them used, in order.
    shared: Vec<Print>,
    /// All that they have outside tables.
    pub head: Profile,
}

impl Survey {
    /// The summary of one rank, which takes over its `head`.
    pub fn of(profile: &Profile, head: Profile) -> Survey {
        let records = profile.records.len();
        let has_untested = records > MAX_SHARED;
        let mut figures = Figures { records: records as u64, has_untested, ..Figures::default() };
        let (mut shared, mut bar) = (Vec::with_capacity(records.min(MAX_SHARED)), [u8::MAX; 8]);
        for record in profile.records.iter() {
            if shared.len() < MAX_SHARED {
                shared.push(fingerprint(&record));
            }
            let print = file_print(&record);
            if print <= bar {
                let cost = record.counters.io_time();
                let layers = 1 << (record.layer.0 % 32);
                figures.sample.push(Specimen { print, cost, layers });
            }
            if figures.sample.len() == 2 * SAMPLE {
                figures.trim_sample();
                bar = figures.sample.get(SAMPLE - 1).map_or(bar, |last| last.print);
            }
        }
        figures.trim_sample();
        shared.sort_unstable_by_key(|print| u64::from_be_bytes(*print));
        shared.dedup();

        let rows: Vec<_> = profile.traces.iter().map(|of| (begins(&of), of.events.len())).collect();
        let events: usize = rows.iter().map(|row| row.1).sum();
        for (start, count) in rows {
            let bytes = (count as u64 * profile.traces.size()).div_ceil(events.max(1) as u64);
            figures.traces.add(0, start.0 / bin_width(0), bytes, Resolution::Job);
        }
        Survey { figures, shared, head }
    }

    /// Its message.
    pub fn encode(self) -> Option<Vec<u8>> {
        let mut message = postcard::to_allocvec(&(&self.figures, self.shared.len())).ok()?;
        let head = self.head.to_bytes();
        message.reserve_exact(self.shared.as_flattened().len() + head.len());
        message.extend(self.shared.into_flattened());
        message.extend(head);
        Some(message)
    }

    /// Adds the ranks that `message` is of.
    pub fn combine(mut self, message: Vec<u8>) -> Option<Survey> {
        let ((figures, count), rest): ((Figures, usize), _) =
            postcard::take_from_bytes(&message).ok()?;
        let (shared, head) = rest.split_at_checked(count.checked_mul(size_of::<Print>())?)?;
        let mut theirs = shared.as_chunks().0.iter().peekable();
        self.shared.retain(|print| {
            while theirs.next_if(|&other| other < print).is_some() {}
            theirs.peek() == Some(&print)
        });
        self.head.merge(Profile::from_bytes(head).ok()?);
        self.figures.records += figures.records;
        self.figures.has_untested |= figures.has_untested;
        self.figures.sample.extend(figures.sample);
        self.figures.trim_sample();
        self.figures.traces.merge(&figures.traces, Resolution::Job);
        Some(self)
    }

    /// The plan that brings a job of `ranks` ranks within `budget` records, and the prints of the
    /// files that all ranks used.
    pub fn plan(&mut self, ranks: u32, budget: usize) -> (Plan, Vec<u8>) {
        let (figures, shared) = (&self.figures, core::mem::take(&mut self.shared));
        let records = figures.records.saturating_sub(shared.len() as u64 * u64::from(ranks - 1));
        let is_over = records > budget as u64;
        // An estimate that is too low must not break the budget.
        let room = budget as f64 * if figures.sample.len() < SAMPLE { 1.0 } else { 15.0 / 16.0 };
        // Some more goes, to make room for the pools.
        let fold = (is_over && figures.files() > room).then(|| Fold {
            spares_shared: shared.len() < budget / 2,
            ..Fold::keeping(budget as f64 * 0.875 / figures.files(), &figures.sample)
        });
        let plan = Plan {
            merges_all: is_over || figures.has_untested,
            shared: shared.len() * size_of::<Print>(),
            fold,
            traces: TraceCut::of(&figures.traces, TRACE_BUDGET, ranks),
        };
        (plan, shared.into_flattened())
    }
}

/// What every rank does with its tables.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    /// Whether every file's ranks merge, and not only where all ranks used it.
    pub merges_all: bool,
    /// The length of the shared files' prints.
    pub shared: usize,
    /// Set where that leaves too many records. A new survey follows.
    pub fold: Option<Fold>,
    pub traces: Option<TraceCut>,
}

/// Which files keep their names. A rank knows only its own cost of a file, so each says which it
/// wants, and all keep those that any wants. The others fold into their folders' pools.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Fold {
    /// What costs more is wanted.
    limit: u64,
    /// Of what costs just that, this many in 2³² are. All of a file's ranks draw the same lot.
    lots: u32,
    spares_shared: bool,
}

impl Fold {
    /// The rule that keeps a `share` of the records.
    fn keeping(share: f64, sample: &[Specimen]) -> Fold {
        let mut ranked = sample.to_vec();
        ranked.sort_unstable_by_key(|file| core::cmp::Reverse(file.cost));
        let (wanted, mut sum) = (share * records_of(sample), 0.0);
        let last = ranked.iter().find(|&file| {
            sum += records_of([file]);
            sum > wanted
        });
        let limit = last.map_or(0, |file| file.cost);
        let sure = records_of(sample.iter().filter(|file| file.cost > limit));
        let open = records_of(sample.iter().filter(|file| file.cost == limit));
        let lots = ((wanted - sure) / open.max(1.0) * f64::from(u32::MAX)) as u32;
        Fold { limit, lots, spares_shared: false }
    }

    /// The files that a rank wants to keep. `shared` has the prints of all ranks' files.
    pub fn wanted(self, profile: &Profile, shared: &[u8], round: u32) -> NameSet {
        let is_wanted = |record: &Record| {
            let cost = record.counters.io_time();
            // The sample has the least prints, and an earlier round has kept its own winners.
            let lot = || xxhash_rust::xxh3::xxh3_64_with_seed(&record.name, !u64::from(round));
            cost > self.limit
                || (cost == self.limit && (lot() as u32) < self.lots)
                || (self.spares_shared && is_among(shared, record))
        };
        let wanted = profile.records.iter().filter(is_wanted);
        wanted.map(|record| NameSet::hash(&record)).collect::<Vec<_>>().into()
    }
}

fn begins(trace: &Trace) -> WallTime {
    trace.events.first().map_or(WallTime(0), |event| event.start)
}

/// Where the traces' budget runs out: in the time `from` and `until`, at a rank.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceCut {
    from: WallTime,
    until: WallTime,
    ranks: u32,
}

impl TraceCut {
    fn of(bytes: &Series, budget: u64, ranks: u32) -> Option<TraceCut> {
        let mut room = (bytes.total() > budget).then_some(budget / 10 * 9)?;
        let (from, size) =
            bytes.bins().find(|bin| room.checked_sub(bin.1).map(|left| room = left).is_none())?;
        let ranks = (u64::from(ranks) * room / size) as u32;
        Some(TraceCut { from, until: WallTime(from.0 + bytes.width()), ranks })
    }

    /// Drops the rows that begin too late.
    pub fn apply(self, profile: &mut Profile) {
        profile.retain_traces(|trace| {
            begins(trace) < if trace.rank.0 < self.ranks { self.until } else { self.from }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_are_cut_where_nine_tenths_of_their_budget_are_used() {
        let mut bytes = Series::default();
        (10..20).for_each(|bin| bytes.add(0, bin, 400, Resolution::Job));
        assert_eq!(TraceCut::of(&bytes, 4000, 100), None);
        let [from, until] = [12, 13].map(|bin| WallTime(bin * bin_width(0)));
        assert_eq!(TraceCut::of(&bytes, 1000, 100), Some(TraceCut { from, until, ranks: 25 }));
    }
}
