//! What a rank did within a marked phase.

use std::iter::Peekable;

use logfile::{Direction, Nanos, Phase, Rank, RankPhases, Series};

use crate::time::{Account, Part, Parts, RankTime};

/// The rows of a table that is in the order of ranks, for a reader that goes in that order too.
pub(super) struct ByRank<I: Iterator> {
    rows: Peekable<I>,
    rank: fn(&I::Item) -> Rank,
}

impl<I: Iterator> ByRank<I> {
    pub fn new(rows: I, rank: fn(&I::Item) -> Rank) -> Self {
        ByRank { rows: rows.peekable(), rank }
    }

    /// The row of a rank, if it has one.
    pub fn take(&mut self, wanted: Rank) -> Option<I::Item> {
        while self.rows.next_if(|row| (self.rank)(row) < wanted).is_some() {}
        self.rows.next_if(|row| (self.rank)(row) == wanted)
    }
}

/// A rank's part of the account and of the time series that lies within a phase.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// The bytes that it read and wrote.
    pub bytes: [u64; 2],
    /// Where the phase's time went.
    pub time: Account,
}

/// What one rank's phases are sliced from.
pub(super) struct Slicer {
    of: RankTime,
    /// The bytes of its processes that mark no phases, such as a loader's workers.
    unmarked: [Series; 2],
}

impl Slicer {
    pub fn new(of: RankTime, phases: &RankPhases) -> Slicer {
        let unmarked = Direction::BOTH.map(|way| {
            let all = of.rank.timeline.of_files(way.into());
            all.combined(&phases.bytes_of_markers[way as usize], u64::saturating_sub)
        });
        Slicer { of, unmarked }
    }

    pub fn slice(&self, phase: &Phase) -> Slice {
        let bytes =
            |way: usize| phase.bytes[way].saturating_add(self.within(phase, &self.unmarked[way]));
        Slice { bytes: [bytes(0), bytes(1)], time: fitted(self.account(phase), phase) }
    }

    /// The share that a phase with `time` in a bin has of the rank's life in it.
    fn share(&self, start: u64, width: Nanos, time: Nanos) -> f64 {
        let end = self.of.rank.end.0.min(start.saturating_add(width));
        time as f64 / end.saturating_sub(start.max(self.of.rank.start.0)).max(time).max(1) as f64
    }

    /// The phase's shares of a series's bins, added up.
    fn within(&self, phase: &Phase, series: &Series) -> u64 {
        let amounts = series.combined(&phase.time, |amount, _| amount);
        let times = series.combined(&phase.time, |_, time| time);
        let shares = amounts.bins().zip(times.bins()).map(|((start, amount), (_, time))| {
            amount as f64 * self.share(start.0, times.width(), time)
        });
        shares.sum::<f64>().round() as u64
    }

    /// The same for the account, whose stretches may be wider or narrower than the phase's bins.
    fn account(&self, phase: &Phase) -> Account {
        let (width, stretches) = (phase.time.width(), &self.of.stretches);
        let mut weights = vec![0.0; stretches.len()];
        for (start, time) in phase.time.bins().filter(|bin| bin.1 > 0) {
            let (share, end) = (self.share(start.0, width, time), start.0.saturating_add(width));
            let first = stretches.partition_point(|of| of.start <= start).saturating_sub(1);
            let later = stretches.iter().zip(&mut weights).skip(first);
            for (of, weight) in later.take_while(|(of, _)| of.start.0 < end) {
                let until = end.min(of.start.0.saturating_add(of.lived as Nanos));
                let overlap = until.saturating_sub(of.start.max(start).0);
                *weight += share * overlap as f64 / of.lived.max(1.0);
            }
        }
        Account::weighted(stretches.iter().zip(weights))
    }
}

/// An account from shares of bins, corrected by what was measured at the phase's marks.
fn fitted(mut account: Account, phase: &Phase) -> Account {
    const OFF_CORE: [Part; 3] = [Part::Workers, Part::CpuQueue, Part::Other];
    let (total, files) = (phase.total as f64, phase.file_time.min(phase.total) as f64);
    let mut parts =
        Parts::of(|part| if part == Part::Files { 0.0 } else { account.parts[part] as f64 });
    // Beyond the life that its rank is known to have had, nothing is known.
    if phase.unfinished > 0 || parts.total() == 0.0 {
        parts[Part::Other] += phase.total.saturating_sub(account.total).max(1) as f64;
    }
    parts = parts.scaled_to(total - files);
    // The time on a core is read when a visit ends.
    if phase.unfinished == 0 && phase.cpu_time > 0 {
        let on_core = (phase.cpu_time as f64).min(total);
        let waits = Parts::of(|part| if part == Part::Compute { 0.0 } else { parts[part] });
        let too_much = (parts[Part::Compute] - on_core).max(0.0);
        let mut more = waits.scaled_to(too_much.min(waits.total()));
        more[Part::Other] += too_much - more.total();
        parts.add(&more, 1.0);
        let off_core = Parts::of(|part| if OFF_CORE.contains(&part) { parts[part] } else { 0.0 });
        let too_little = (off_core.total() - (total - on_core)).max(0.0);
        parts.add(&off_core.scaled_to(too_little), -1.0);
        parts[Part::Compute] += too_little - too_much;
    }
    parts[Part::Files] = files;
    (account.total, account.parts) = (phase.total, parts.rounded_to(phase.total));
    account.workers =
        Parts::of(|part| account.workers[part] as f64).rounded_to(account.parts[Part::Workers]);
    account.asleep = account.asleep.min(account.parts[Part::Other]);
    account.sampled = account.sampled.min(phase.total);
    account
}
