//! Repeated checkpoints, and the time for which they kept a rank's lead thread from its work.

use std::ops::Range;

use logfile::{
    Counter, Doing, Kind, Layer, Metric, Nanos, Phase, PhaseSource, Profile, Rank, RankPhases,
    RankProfile, Resolution, Role, Series, Spent, ThreadTimes, WallTime,
};

use super::bursts::{self, Burst};
use super::slice::ByRank;
use crate::File;

/// The source of checkpoints that are in no phase of the log.
pub(super) const BY_WRITES: &str = "writes";

/// One rank's repeated checkpoints.
#[derive(Clone, Debug, Default)]
pub struct Checkpoints {
    /// The rank.
    pub rank: Rank,
    /// How many.
    pub count: u64,
    /// The mean time from the start of one to that of the next.
    pub period: Nanos,
    /// The bytes that the rank wrote for each, if its writes show them.
    pub bytes: Option<u64>,
    /// The time that its lead thread lost to all of them.
    pub stall: Nanos,
    /// What that is taken from: `marked`, `sampled` or `writes`.
    pub source: &'static str,
    /// The part of it in calls on files.
    pub files: Nanos,
    /// The part in copies from devices.
    pub copies: Nanos,
    /// The part that handing the writes to another thread or process would save, or has failed to.
    pub avoidable: Nanos,
    /// Whether others than the lead thread did the writing.
    pub is_by_workers: bool,
    /// The time bins of each.
    pub spans: Vec<(WallTime, WallTime)>,
}

impl Checkpoints {
    /// Those of the rank that lost most.
    pub(super) fn of(profile: &Profile) -> Option<Checkpoints> {
        let mut threads = ByRank::new(profile.threads.iter(), |of| of.rank);
        let mut phases = ByRank::new(profile.phases.iter(), |of| of.rank);
        let found = profile.ranks.iter().filter_map(|rank| {
            let phases = phases.take(rank.rank).unwrap_or_default();
            let written = rank.timeline.of_files(Metric::BYTES_WRITTEN);
            let is_possible = written.total() > 0 || phases.named(Phase::CHECKPOINT).is_some();
            let bins = is_possible.then(|| Bins::of(&rank, &written, threads.take(rank.rank)))?;
            let bursts = bursts::repeated(&bins.written).unwrap_or_default();
            let by_writes = bins.checkpoints(rank.rank, &bursts, &[]);
            Some((in_phase(&phases, &bins, by_writes.clone()).or(by_writes)?, bins, bursts))
        });
        let (worst, bins, bursts) =
            found.reduce(|a, b| if b.0.stall > a.0.stall { b } else { a })?;
        if worst.source != BY_WRITES {
            return Some(worst);
        }
        bins.checkpoints(worst.rank, &bursts, &worst.exact_spans(profile))
    }

    /// Whether a file was written by them: its first and its last write fall within them.
    pub fn wrote(&self, file: &File) -> bool {
        let counters = &file.costliest_layer().counters;
        let moments = [Counter::FirstWrite, Counter::LastWrite].map(|it| WallTime(counters[it]));
        counters[Counter::BytesWritten] > 0 && moments.iter().all(|&at| self.span_at(at).is_some())
    }

    fn span_at(&self, moment: WallTime) -> Option<usize> {
        // Ranks' clocks differ a little, and so do their turns to write.
        let slack = self.period / 8;
        self.spans.iter().position(|span| span.0.since(moment).max(moment.since(span.1)) <= slack)
    }

    /// For each that has files of its own, the time from the first open of those to the last close.
    fn exact_spans(&self, profile: &Profile) -> Vec<Nanos> {
        let mut spans = vec![(u64::MAX, 0); self.spans.len()];
        let is_ours = |of: &logfile::Record| of.rank().is_none_or(|rank| rank == self.rank);
        for record in profile.records.iter().filter(|of| of.kind == Kind::FILE && is_ours(of)) {
            let [first, last] =
                [Counter::FirstWrite, Counter::LastWrite].map(|it| record.counters[it]);
            let span = |at| self.span_at(WallTime(at));
            let Some(at) = span(first).filter(|_| span(first) == span(last)) else { continue };
            // A file that is held open, or is read later, tells only of its writes.
            let near = |counter, to: u64| {
                Some(record.counters[counter]).filter(|at| at.abs_diff(to) < self.period / 2)
            };
            let opened = near(Counter::FirstOpen, first).unwrap_or(first).min(first);
            let closed = near(Counter::LastClose, last).unwrap_or(last).max(last);
            spans[at] = (spans[at].0.min(opened), spans[at].1.max(closed));
        }
        spans.into_iter().map(|(from, until)| until.saturating_sub(from)).collect()
    }
}

/// The checkpoints that a rank's phase of that name shows, with what their `writes` add to that.
fn in_phase(rank: &RankPhases, bins: &Bins, writes: Option<Checkpoints>) -> Option<Checkpoints> {
    let phase = rank.named(Phase::CHECKPOINT)?;
    let is_marked = rank.phases.contains_key(&(PhaseSource::MARKED, Phase::CHECKPOINT.into()));
    let mut spans = Vec::<(WallTime, WallTime)>::new();
    for (start, _) in phase.time.bins().filter(|bin| bin.1 > 0) {
        let end = WallTime(start.0.saturating_add(phase.time.width()));
        match spans.last_mut().filter(|last| last.1 == start) {
            Some(last) => last.1 = end,
            None => spans.push((start, end)),
        }
    }
    let length = spans.last()?.1.since(spans[0].0);
    let count =
        writes.as_ref().filter(|_| !is_marked).map_or(phase.count, |it| it.count.max(phase.count));
    let period =
        length.saturating_sub(phase.total / count.max(1)).checked_div(count.checked_sub(1)?)?;
    let samples = || rank.lines.iter().filter(|(sample, _)| sample.phase == Phase::CHECKPOINT);
    let in_any = |doings: &[Doing]| {
        let samples = samples().filter(|(sample, _)| doings.contains(&sample.doing));
        samples.fold(0, |sum: u64, (_, of)| sum.saturating_add(of.time))
    };
    let (source, files, waiting) = match is_marked {
        true => (PhaseSource::MARKED, phase.file_time, phase.total.saturating_sub(phase.cpu_time)),
        false => (PhaseSource::SAMPLED, in_any(Doing::FILE_CALLS), in_any(&[Doing::WAITING])),
    };
    // Samples that met few of the checkpoints say less than their writes.
    let says_more = |it: &Checkpoints| !it.is_by_workers && it.stall / 3 > phase.total / 2;
    if !is_marked && writes.as_ref().is_some_and(says_more) {
        return None;
    }
    let known = writes.unwrap_or_else(|| {
        let end = WallTime(spans[0].0.0.saturating_add(period.saturating_mul(count)));
        let is_by_workers = bins.are_workers_writing(bins.index(spans[0].0)..bins.index(end));
        // Others' writes may come at any time until the next.
        let spans = if is_by_workers { vec![(spans[0].0, end)] } else { spans };
        Checkpoints { period, spans, is_by_workers, ..Checkpoints::default() }
    });
    Some(Checkpoints {
        rank: rank.rank,
        count,
        stall: phase.total,
        source: source.name(),
        files: files.max(known.files).min(phase.total),
        copies: known.copies.max(in_any(&[Doing::COPYING])).min(phase.total),
        // An asynchronous save cannot do without its copy of the state.
        avoidable: if known.is_by_workers { waiting } else { phase.total },
        ..known
    })
}

/// A rank's series, in the same bins.
struct Bins {
    start: WallTime,
    width: Nanos,
    written: Vec<u64>,
    read: Vec<u64>,
    /// The bytes copied from devices, and the lead thread's time in calls to those.
    copied: Vec<u64>,
    in_devices: Vec<u64>,
    /// The time in calls on files of the lead thread, and of the others.
    in_files: Vec<u64>,
    workers_in_files: Vec<u64>,
    /// The lead thread's time asleep until another thread or process does something.
    waiting: Vec<u64>,
}

impl Bins {
    fn of(rank: &RankProfile, written: &Series, threads: Option<ThreadTimes>) -> Bins {
        let mut copied = Series::default();
        for layer in [Layer::CUDA, Layer::OPENCL] {
            let series = rank.timeline.get(layer, Metric::DEVICE_TO_HOST);
            series.inspect(|series| copied.merge(series, Resolution::Rank));
        }
        // A log that does not tell threads apart has all calls as the lead's.
        let mut threads = threads.unwrap_or_else(|| {
            let series =
                [((Role::LEAD, Spent::FILES), rank.timeline.of_files(Metric::BUSY))].into();
            ThreadTimes { rank: rank.rank, series }
        });
        let mut of = |role, spent| threads.series.remove(&(role, spent)).unwrap_or_default();
        let all = [
            written.clone(),
            rank.timeline.of_files(Metric::BYTES_READ),
            copied,
            of(Role::LEAD, Spent::GPU),
            of(Role::LEAD, Spent::FILES),
            of(Role::WORKERS, Spent::FILES),
            of(Role::LEAD, Spent::WAITING),
        ];
        let mut frame = Series::default();
        all.iter().for_each(|series| frame.merge(series, Resolution::Rank));
        let [written, read, copied, in_devices, in_files, workers_in_files, waiting] =
            all.map(|of| frame.combined(&of, |_, own| own).bins().map(|bin| bin.1).collect());
        let (start, width) = (frame.bins().next().unwrap_or_default().0, frame.width());
        Bins {
            start,
            width,
            written,
            read,
            copied,
            in_devices,
            in_files,
            workers_in_files,
            waiting,
        }
    }

    /// The checkpoints that wrote the `bursts`, of which some may have `exact` lengths.
    fn checkpoints(&self, rank: Rank, bursts: &[Burst], exact: &[Nanos]) -> Option<Checkpoints> {
        let (first, last, count) = (bursts.first()?, bursts.last()?, bursts.len() as u64);
        let over_all = |of: &dyn Fn(usize, &Burst) -> u64| {
            bursts.iter().enumerate().fold(0, |all: u64, (nth, it)| all.saturating_add(of(nth, it)))
        };
        let in_bursts = |bins: &[u64]| over_all(&|_, burst| sum(bins, self.with_syncs(burst)));
        let files = in_bursts(&self.in_files);
        let is_by_workers =
            self.are_workers_writing(bursts.iter().flat_map(|it| self.with_syncs(it)));
        let floor = bursts::background(&self.copied);
        let copies = over_all(&|_, burst| self.copying(burst, floor));
        let writing = match is_by_workers {
            // What it waits anyway, as for its loader, is not owed to them.
            true => {
                let bins = over_all(&|_, burst| self.with_syncs(burst).len() as u64);
                let (all, within) = (sum(&self.waiting, 0..usize::MAX), in_bursts(&self.waiting));
                let between = (self.waiting.len() as u64).saturating_sub(bins).max(1);
                within.saturating_sub((all.saturating_sub(within) / between).saturating_mul(bins))
            }
            false => {
                over_all(&|nth, it| self.writing(it).max(exact.get(nth).copied().unwrap_or(0)))
            }
        };
        let at = |bin: usize| {
            WallTime(self.start.0.saturating_add(self.width.saturating_mul(bin as u64)))
        };
        let period = at(last.bins.start).since(at(first.bins.start)) / (count - 1).max(1);
        // A job that does little but write has no work for checkpoints to interrupt.
        (writing / count < period / 10 * 9).then(|| Checkpoints {
            rank,
            count,
            period,
            bytes: Some(over_all(&|_, burst| burst.bytes) / count),
            stall: writing.saturating_add(copies),
            source: BY_WRITES,
            files: if is_by_workers { 0 } else { files.min(writing) },
            copies,
            avoidable: if is_by_workers { writing } else { writing.saturating_add(copies) },
            is_by_workers,
            spans: bursts
                .iter()
                .map(|it| (at(it.bins.start), at(self.with_syncs(it).end)))
                .collect(),
        })
    }

    /// The bin that holds a moment.
    fn index(&self, moment: WallTime) -> usize {
        (moment.since(self.start) / self.width) as usize
    }

    /// Whether others than the lead thread wrote the bytes in some bins. Workers that read all along
    /// may have far more time in calls than a lead thread that writes, but no thread writes so many
    /// bytes in less time than it takes to copy them.
    fn are_workers_writing(&self, some: impl Iterator<Item = usize> + Clone) -> bool {
        const BYTES_PER_NANOSECOND: u64 = 16;
        let bins = || some.clone().take_while(|&at| at < self.written.len());
        let is_theirs = |&at: &usize| {
            self.in_files[at]
                < (self.workers_in_files[at] / 4).min(self.written[at] / BYTES_PER_NANOSECOND)
        };
        let bytes = |sum: u64, at: usize| sum.saturating_add(self.written[at]);
        bins().filter(is_theirs).fold(0, bytes) > bins().fold(0, bytes) / 2
    }

    /// A burst's bins, and those after it in which a sync or a close went on.
    fn with_syncs(&self, burst: &Burst) -> Range<usize> {
        let busy = |at: usize| self.in_files[at].max(self.workers_in_files[at]);
        let goes_on = |&at: &usize| {
            let is_unbroken = at == burst.bins.end || busy(at - 1) > self.width / 10 * 9;
            is_unbroken && busy(at) > 0 && self.read[at] == 0 && self.written[at] < burst.bytes / 64
        };
        let more = (burst.bins.end..self.written.len()).take_while(goes_on).count();
        burst.bins.start..burst.bins.end + more
    }

    /// The time from a burst's first write to the end of its sync, as far as bins can tell. It filled
    /// the inner ones, and the outer ones as far as their bytes go at the same pace.
    fn writing(&self, burst: &Burst) -> Nanos {
        let inner = burst.bins.start + 1..burst.bins.end - 1;
        let pace = sum(&self.written, inner.clone()) as f64 / inner.len().max(1) as f64;
        let time = self.with_syncs(burst).map(|at| match inner.contains(&at) {
            true => self.width,
            false if pace == 0.0 => self.in_files[at].min(self.width),
            false => {
                let by_bytes = self.written[at] as f64 / pace * self.width as f64;
                self.in_files[at].max(by_bytes as Nanos).min(self.width)
            }
        });
        time.fold(0, u64::saturating_add)
    }

    /// The time of the copies from devices that lead into a burst, and of the serialising between
    /// them and it. Bins with no more than `floor` have only the usual copies.
    fn copying(&self, burst: &Burst, floor: u64) -> Nanos {
        const REACH: usize = 2;
        let is_copying = |at: &usize| self.copied[*at] > floor.max(burst.bytes / 256);
        let start = burst.bins.start;
        let Some(last) = (start.saturating_sub(REACH)..=start).rev().find(is_copying) else {
            return 0;
        };
        let first = (0..=last).rev().take_while(is_copying).last().unwrap_or(last);
        if sum(&self.copied, first..start + 1) < burst.bytes / 8 {
            return 0;
        }
        let time = (first..=start).map(|at| match at {
            _ if at == first || at == start => self.in_devices[at].min(self.width),
            _ => self.width,
        });
        time.fold(0, u64::saturating_add)
    }
}

fn sum(bins: &[u64], range: Range<usize>) -> u64 {
    let within = bins.iter().take(range.end).skip(range.start);
    within.fold(0, |sum, &amount| sum.saturating_add(amount))
}

#[cfg(test)]
mod tests {
    use logfile::NANOS_PER_SECOND as SECOND;

    use super::*;

    const BYTES: u64 = 400 << 20;

    /// Four checkpoints, one every 3 s. The lead thread copies for 0.3 s and serialises for 0.1 s,
    /// and then the `writer` writes for 0.4 s, of which it is in calls for half.
    fn checkpoints(writer: Role) -> Checkpoints {
        let at = |tenths: u64| WallTime(1_800_000_000 * SECOND + tenths * SECOND / 10);
        let mut rank = RankProfile { start: at(0), end: at(130), ..RankProfile::default() };
        let mut threads = ThreadTimes::default();
        let add = |series: &mut Series, from, until, amount| {
            series.spread(at(from), at(until), amount, Resolution::Rank);
        };
        add(threads.of(Role::LEAD, Spent::FILES), 0, 130, 130);
        for start in [20, 50, 80, 110] {
            let series = &mut rank.timeline.0;
            add(
                series.entry((Layer::CUDA, Metric::DEVICE_TO_HOST)).or_default(),
                start,
                start + 3,
                BYTES,
            );
            add(threads.of(Role::LEAD, Spent::GPU), start, start + 3, 3 * SECOND / 10);
            add(
                series.entry((Layer::POSIX, Metric::BYTES_WRITTEN)).or_default(),
                start + 4,
                start + 8,
                BYTES,
            );
            add(threads.of(writer, Spent::FILES), start + 4, start + 8, SECOND / 5);
        }
        let (ranks, threads) = ([rank].into_iter().collect(), [threads].into_iter().collect());
        Checkpoints::of(&Profile { ranks, threads, ..Profile::default() }).unwrap()
    }

    #[test]
    fn the_stall_has_the_copies_from_the_device_that_lead_into_the_writes() {
        let of = checkpoints(Role::LEAD);
        assert_eq!((of.count, of.period, of.bytes), (4, 3 * SECOND, Some(BYTES)));
        assert_eq!([of.stall, of.avoidable].map(|it| it / 1000), [3_200_000; 2]);
    }

    #[test]
    fn of_one_that_workers_write_only_the_copies_stall_and_those_cannot_be_avoided() {
        let of = checkpoints(Role::WORKERS);
        assert_eq!((of.stall / 1000, of.avoidable, of.is_by_workers), (1_600_000, 0, true));
    }
}
