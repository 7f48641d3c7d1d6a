//! From the evidence on a process's mapped files to their counters (`docs/counting.md`). The faults
//! that the helper saw are exact. The rest of the process's totals is shared out.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use logfile::{Counter, Counters, Layer, Metric, Timeline};

use super::Walker;
use crate::layout::mappings::{MappedFile, mark};
use crate::mapped::Table;

/// A fault fetches at least this many bytes.
const PAGE: u64 = 4096;
/// One in a library may fetch this many, with the pages around it.
const CODE: u64 = 4 << 20;

/// Each file's counters, by the number of its [`MappedFile`]'s place. Times are in nanoseconds.
pub(super) type Shares = BTreeMap<u32, Counters>;

/// A copy of a [`MappedFile`], which the helper may still be adding to.
#[derive(Clone, Copy, Default)]
struct Evidence {
    marks: u32,
    extent: u64,
    stored: u64,
    uncached: u64,
    fetched: u64,
    doubt: u64,
    faults: u64,
    forward: u64,
    timed: u64,
    timing: [u64; 2],
}

impl Evidence {
    fn of(file: &MappedFile) -> Evidence {
        Evidence {
            marks: file.marks.get(),
            extent: file.extent.get(),
            stored: file.stored.get(),
            uncached: file.uncached.get(),
            fetched: file.fetched.get(),
            doubt: file.doubt.get(),
            faults: file.faults.get(),
            forward: file.forward.get(),
            timed: file.timed.get(),
            timing: file.timing.each_ref().map(|cell| cell.get()),
        }
    }

    fn has(&self, marks: u32) -> bool {
        self.marks & marks != 0
    }

    /// Whether the page cache was seen both before and after.
    fn is_seen(&self) -> bool {
        self.has(mark::SETTLED) && !self.has(mark::BLIND)
    }

    /// The most bytes that its faults can have fetched.
    fn most(&self) -> u64 {
        let is_open = !self.is_seen() && self.uncached > 0 || self.has(mark::PARTLY_CACHED);
        let seen = self.fetched.saturating_add(self.doubt);
        if is_open || self.faults.saturating_mul(PAGE) > seen { u64::MAX } else { seen }
    }

    /// Its claim on the fetched bytes, by the page cache alone.
    fn claim(&self) -> u64 {
        let unseen = match self.is_seen() {
            true if self.has(mark::PARTLY_CACHED) => self.uncached.div_ceil(64),
            true => self.doubt / 16,
            false => self.uncached.div_ceil(2),
        };
        self.fetched.saturating_add(unseen)
    }
}

/// What the kernel counted for a process while it had files mapped, less what is known not to be theirs.
#[derive(Clone, Copy)]
struct Totals {
    faults: u64,
    /// The faults that the helper saw outside the files.
    other_faults: u64,
    /// The bytes from storage, and those of them that no read call explains.
    fetched: u64,
    unexplained: u64,
    dirtied: u64,
}

/// `calls` has the bytes of the process's reads and writes.
pub(super) fn read(walker: &Walker<'_>, calls: &Timeline) -> Shares {
    let Some(Table { arena, head }) = Table::of(walker.arena) else { return Shares::new() };
    let places = core::iter::successors(head.files.get(), |&at| walker.visit(at)?.next.get());
    let (places, files): (Vec<_>, Vec<_>) =
        places.filter_map(|at| Some((at.0.get(), Evidence::of(arena.get(at)?)))).unzip();
    let mapped = |at: usize| head.latest[at].get().saturating_sub(head.skipped[at].get());
    let unexplained = |at: usize, metric| {
        let series = [Layer::POSIX, Layer::STDIO].map(|layer| calls.get(layer, metric));
        let moved = sum(series.into_iter().flatten().map(|series| series.total()));
        head.latest[at].get().saturating_sub(moved).min(mapped(at))
    };
    // A segment on a disk dirties pages too.
    let is_synced = files.iter().any(|file| file.has(mark::SYNCED));
    let dirtied = unexplained(2, Metric::BYTES_WRITTEN);
    let totals = Totals {
        faults: mapped(0),
        other_faults: head.other_faults.get(),
        fetched: mapped(1),
        unexplained: unexplained(1, Metric::BYTES_READ),
        dirtied: if is_synced || dirtied > arena.size() { dirtied } else { 0 },
    };
    places.into_iter().zip(share(&files, totals)).collect()
}

/// Each file's faults that no event showed, and its fetched bytes.
fn share_fetching(files: &[Evidence], totals: Totals) -> [Vec<u64>; 2] {
    let all = |of: fn(&Evidence) -> u64| sum(files.iter().map(of));
    let (seen, grown) = (all(|file| file.faults), all(|file| file.fetched));
    let events = seen.saturating_add(totals.other_faults);
    let mut unseen = totals.faults.saturating_sub(events);
    let (has_events, are_seen) = (events > unseen, files.iter().all(Evidence::is_seen));
    // Read calls that the page cache served would explain too much.
    let least = grown.max(seen.saturating_mul(PAGE)).min(totals.fetched);
    let mut fetched = totals.unexplained.max(least);
    if has_events {
        let of_code = if are_seen { totals.other_faults.saturating_mul(CODE) } else { 0 };
        unseen = scaled(unseen, seen, events);
        fetched = scaled(fetched, seen, events).min(fetched.saturating_sub(of_code)).max(least);
    }
    // What the files cannot have fetched went to libraries, and so did its faults. Fetching a file
    // again and again leaves more than a small excess.
    let visible = all(|file| file.fetched.saturating_add(file.doubt)).max(least);
    let most = if are_seen && fetched / 2 < visible { visible } else { all(Evidence::most) };
    if most < fetched.div_ceil(2) || most == 0 {
        unseen = scaled(unseen, most, fetched);
    }
    let fetched = fetched.min(most);
    if !has_events {
        let claims = files.iter().map(|file| file.claim().max(file.faults.saturating_mul(PAGE)));
        return [divide(unseen, claims.clone()), divide(fetched, claims)];
    }

    let each = (fetched / seen.saturating_add(unseen).max(1)).max(PAGE);
    let by_faults = |file: &Evidence| file.faults.saturating_mul(each);
    let claim = |file: &Evidence| match file.faults > 0 && file.is_seen() && grown >= fetched / 2 {
        true => file.fetched.max(file.faults.saturating_mul(PAGE)),
        false => by_faults(file),
    };
    // A file without events gets what the others leave, since other processes fill the cache too.
    let quiet = |file: &Evidence| if file.faults == 0 { file.fetched } else { 0 };
    let left = fetched.saturating_sub(sum(files.iter().map(claim)));
    let rests = divide(left.min(sum(files.iter().map(quiet))), files.iter().map(quiet));
    let with_rests = |amount, of: &dyn Fn(&Evidence) -> u64| {
        divide(amount, files.iter().zip(&rests).map(|(file, &rest)| of(file).saturating_add(rest)))
    };
    [with_rests(unseen, &by_faults), with_rests(fetched, &claim)]
}

fn share(files: &[Evidence], totals: Totals) -> Vec<Counters> {
    let all = |of: fn(&Evidence) -> u64| sum(files.iter().map(of));
    let [guessed, bytes] = share_fetching(files, totals);
    let writing = |file: &Evidence| match file.has(mark::WRITABLE) {
        true => file.fetched.saturating_add(file.stored / 16).max(1),
        false => 0,
    };
    let dirtied = divide(totals.dirtied, files.iter().map(writing));
    let timing = [all(|file| file.timing[0]), all(|file| file.timing[1])];

    let shares = files.iter().zip(bytes).zip(guessed).zip(dirtied);
    let counters = shares.map(|(((file, bytes), guessed), dirtied)| {
        let faults = file.faults.saturating_add(guessed);
        // FUSE and some others charge no process with what they fetch. A store into a hole fetches nothing.
        let is_uncharged = totals.fetched == 0 && faults > 0 && !file.has(mark::WRITABLE);
        let bytes =
            if is_uncharged { file.fetched.max(faults.saturating_mul(PAGE)) } else { bytes };
        let [weight, time] = if file.timed > 0 { file.timing } else { timing };
        use Counter::*;
        [
            (Reads, faults),
            (BytesRead, bytes),
            (BytesWritten, dirtied),
            (ReadTime, scaled(time, faults, weight)),
            (MappedExtent, file.extent),
            (EstimatedFaults, guessed),
            (ForwardFaults, file.forward),
            (TimedFaults, file.timed),
            (UntimedFaults, if weight == 0 { faults } else { 0 }),
        ]
        .into_iter()
        .collect()
    });
    counters.collect()
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// `amount` × `part` / `whole`, or nothing without a whole.
fn scaled(amount: u64, part: u64, whole: u64) -> u64 {
    let exact = (u128::from(amount) * u128::from(part)).checked_div(whole.into());
    exact.map_or(0, |exact| exact.try_into().unwrap_or(u64::MAX))
}

/// Parts of `amount` by `weights`. They add up to it, unless all weights are zero.
fn divide(amount: u64, weights: impl Iterator<Item = u64> + Clone) -> Vec<u64> {
    let (whole, mut so_far, mut given) = (sum(weights.clone()), 0u64, 0);
    let part = |weight| {
        so_far = so_far.saturating_add(weight);
        let due = scaled(amount, so_far, whole);
        due - core::mem::replace(&mut given, due)
    };
    weights.map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn settled(stored: u64, uncached: u64, fetched: u64) -> Evidence {
        Evidence { marks: mark::SETTLED, stored, uncached, fetched, ..Evidence::default() }
    }

    fn totals(faults: u64, other_faults: u64, fetched: u64) -> Totals {
        Totals { faults, other_faults, fetched, unexplained: fetched, dirtied: 0 }
    }

    fn shares(files: &[Evidence], totals: Totals, counter: Counter) -> Vec<u64> {
        share(files, totals).iter().map(|counters| counters[counter]).collect()
    }

    #[test]
    fn the_faults_of_libraries_go_to_no_warm_or_untouched_file() {
        let files = [settled(MIB, 0, 0), settled(MIB, MIB, 0)];
        assert_eq!(shares(&files, totals(900, 0, 500 * MIB), Counter::Reads), [0, 0]);
        assert_eq!(shares(&files, totals(900, 0, 500 * MIB), Counter::BytesRead), [0, 0]);
    }

    #[test]
    fn events_decide_between_files_whose_pages_cannot_be_asked_for() {
        let blind = |faults| Evidence { marks: mark::BLIND, faults, ..settled(MIB, MIB, 0) };
        let (files, totals) = ([blind(90), blind(0), blind(10)], totals(110, 0, 110 * PAGE));
        assert_eq!(shares(&files, totals, Counter::Reads), [99, 0, 11]);
        assert_eq!(shares(&files, totals, Counter::EstimatedFaults), [9, 0, 1]);
        assert_eq!(shares(&files, totals, Counter::BytesRead), [99 * PAGE, 0, 11 * PAGE]);
    }

    #[test]
    fn what_another_process_fetched_goes_to_no_file_of_this_ones() {
        let own = Evidence { faults: 50, ..settled(MIB, MIB, 50 * PAGE) };
        let files = [own, settled(MIB, MIB, MIB)];
        assert_eq!(shares(&files, totals(50, 0, 50 * PAGE), Counter::BytesRead), [50 * PAGE, 0]);
    }

    #[test]
    fn a_file_that_outgrows_the_cache_is_fetched_many_times() {
        let file = Evidence {
            marks: mark::SETTLED | mark::PARTLY_CACHED,
            ..settled(8 * MIB, 8 * MIB, MIB)
        };
        assert_eq!(shares(&[file], totals(800, 0, 80 * MIB), Counter::BytesRead), [80 * MIB]);
    }

    #[test]
    fn faults_that_were_not_timed_take_the_mean_of_those_that_were() {
        let timed =
            Evidence { faults: 80, timed: 10, timing: [70, 7000], ..settled(MIB, MIB, MIB) };
        assert_eq!(shares(&[timed], totals(100, 0, MIB), Counter::ReadTime), [10_000]);
        let untimed = settled(MIB, MIB, MIB);
        assert_eq!(shares(&[untimed], totals(100, 0, MIB), Counter::UntimedFaults), [100]);
    }
}
