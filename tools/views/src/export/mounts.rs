//! The tables of what a job asked of each file system: in all, over time, and by latency.

use std::collections::BTreeMap;
use std::ops::Range;

use analysis::calls::Latency;
use analysis::{MountUse, calls_on_names};
use logfile::{CallKind, Calls, Counter, Load, Mount, NANOS_PER_SECOND, Nanos, WallTime};

use super::schema::{Columns, Date, Seconds, Table, name};
use super::source::Source;

/// The rows of `mount_load` follow the clock in steps of this width, unless the log's bins are wider.
pub const SLOT: Nanos = 600 * NANOS_PER_SECOND;

/// The kernel's own file systems, whose calls load nothing.
const NO_STORAGE: [&str; 6] = ["proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2"];

/// The names of the calls, the time and the latencies of each of the three [`class`]es.
const CLASSES: [[&str; 3]; 3] = [
    ["reads", "read_time_s", "read"],
    ["writes", "write_time_s", "write"],
    ["metadata_calls", "meta_time_s", "meta"],
];

/// The class that a kind's time counts in, and whether its calls do. As in the counters, a sync is a
/// part of the writes before it, and a close of its open.
fn class(kind: CallKind) -> (usize, bool) {
    match kind {
        CallKind::READ => (0, true),
        CallKind::WRITE | CallKind::SYNC => (1, kind == CallKind::WRITE),
        _ => (2, kind != CallKind::CLOSE),
    }
}

/// Bytes, calls and time, by class.
#[derive(Clone, Copy, Default)]
struct Sums {
    bytes: [u64; 3],
    calls: [u64; 3],
    time: [Nanos; 3],
}

impl Sums {
    fn add(&mut self, kind: CallKind, calls: &Calls) {
        let (at, counts) = class(kind);
        self.bytes[at] = self.bytes[at].saturating_add(calls.bytes);
        self.calls[at] = self.calls[at].saturating_add(if counts { calls.count() } else { 0 });
        self.time[at] = self.time[at].saturating_add(calls.time);
    }
}

impl<R: 'static> Columns<R> {
    fn sums(mut self, of: fn(&R) -> &Sums) -> Self {
        self = self.column("bytes_read", move |row| of(row).bytes[0]);
        self = self.column("bytes_written", move |row| of(row).bytes[1]);
        for (at, [calls, time, _]) in CLASSES.into_iter().enumerate() {
            self = self.column(calls, move |row| of(row).calls[at]);
            self = self.column(time, move |row| Seconds(of(row).time[at]));
        }
        self
    }
}

/// What a log knows of one mount.
#[derive(Default)]
struct Known<'a> {
    load: Option<&'a Load>,
    /// What only the records have, and between which moments. That is all of a Darshan log or one of
    /// version 0.1, and otherwise the bytes that bypassed the kernel.
    rest: Option<(Range<u64>, Sums)>,
}

fn used(log: &Source) -> BTreeMap<&Mount, Known<'_>> {
    let loads = log.profile.loads.0.iter().filter(|(at, _)| !NO_STORAGE.contains(&&*at.fs_type));
    let mut used: BTreeMap<_, _> =
        loads.map(|(at, of)| (at, Known { load: Some(of), rest: None })).collect();
    for (mount, MountUse { lowest, kernel, totals, .. }) in &log.analysis.mounts {
        let (known, mut sums) = (used.entry(mount).or_default(), Sums::default());
        sums.bytes = [lowest.bytes_read, lowest.bytes_written, 0];
        if known.load.is_none() {
            sums.calls = [totals[Counter::Reads], totals[Counter::Writes], calls_on_names(totals)];
            sums.time = [lowest.read_time, lowest.write_time, lowest.meta_time];
            let moments = || totals.nonzero().filter(|it| it.0.rule().is_moment()).map(|it| it.1);
            known.rest =
                Some((moments().min().unwrap_or(0)..moments().max().unwrap_or(u64::MAX), sums));
        } else if lowest.bytes() > kernel.bytes() {
            sums.bytes[0] = sums.bytes[0].saturating_sub(kernel.bytes_read);
            sums.bytes[1] = sums.bytes[1].saturating_sub(kernel.bytes_written);
            known.rest = Some((0..u64::MAX, sums));
        }
    }
    used
}

/// Those of the whole log, as its rows of `mounts` count them.
pub fn all_metadata_calls(log: &Source) -> u64 {
    if log.profile.loads.0.is_empty() {
        return calls_on_names(&log.analysis.lowest_totals());
    }
    let of = |known: Known<'_>| match known.load {
        Some(load) => load.total(|kind| class(kind) == (2, true)).count(),
        None => known.rest.unwrap_or_default().1.calls[2],
    };
    used(log).into_values().map(of).fold(0, u64::saturating_add)
}

pub fn mounts() -> Table {
    let mut columns = Columns::<(Mount, Sums, [Calls; 3])>::new()
        .column("mount", |(mount, ..)| name(&mount.path))
        .column("type", |(mount, ..)| name(&mount.fs_type))
        .sums(|(_, sums, _)| sums);
    for (at, [.., class]) in CLASSES.into_iter().enumerate() {
        for (place, quantile) in ["median", "p99"].into_iter().enumerate() {
            let latency = move |(.., of): &(_, _, [Calls; 3])| {
                Latency::of(&of[at]).map(|of| Seconds([of.median, of.p99][place]))
            };
            columns = columns.column(&format!("{class}_{quantile}_s"), latency);
        }
    }
    columns.rows(|log, emit| {
        used(log).into_iter().try_for_each(|(mount, known)| {
            let mut row =
                (mount.clone(), known.rest.unwrap_or_default().1, <[Calls; 3]>::default());
            for (&kind, series) in known.load.iter().flat_map(|load| &load.0) {
                let (total, (at, counts)) = (series.total(), class(kind));
                row.1.add(kind, &total);
                if counts {
                    row.2[at].merge(&total);
                }
            }
            // As in the summary, without the excluded files.
            let moved = log.analysis.mounts.get(mount).map(|of| of.lowest).unwrap_or_default();
            row.1.bytes = [moved.bytes_read, moved.bytes_written, 0];
            emit(&row)
        })
    })
}

/// The mount's use in few rows, each with the time from its first bin's start to its last one's end.
fn stretches(load: &Load) -> impl Iterator<Item = (Range<u64>, Sums)> {
    let width = load.0.values().map(|series| series.width()).max().unwrap_or(1);
    let mut rows = BTreeMap::<u64, (Range<u64>, Sums)>::new();
    for (&kind, series) in &load.0 {
        for (WallTime(start), calls) in series.bins() {
            let start = start - start % width;
            let bin = start..start.saturating_add(width);
            let slot = bin.start.midpoint(bin.end) / SLOT;
            let (span, sums) = rows.entry(slot).or_insert((bin.clone(), Sums::default()));
            *span = span.start.min(bin.start)..span.end.max(bin.end);
            sums.add(kind, calls);
        }
    }
    rows.into_values()
}

pub fn mount_load() -> Table {
    Columns::<(Option<String>, Range<u64>, Sums)>::new()
        .column("mount", |(mount, ..)| mount.clone())
        .column("start_time", |(_, span, _)| Date(WallTime(span.start)))
        .column("width_s", |(_, span, _)| Seconds(span.end - span.start))
        .sums(|(.., sums)| sums)
        .rows(|log, emit| {
            let job = &log.profile.job;
            let within = |time: u64| time.min(job.end.0).max(job.start.0);
            used(log).into_iter().try_for_each(|(mount, known)| {
                known.load.into_iter().flat_map(stretches).chain(known.rest).try_for_each(
                    |(span, sums)| {
                        emit(&(name(&mount.path), within(span.start)..within(span.end), sums))
                    },
                )
            })
        })
}

/// The columns that, with `log_id`, name a series.
fn series_key<T: 'static>() -> Columns<(Option<String>, CallKind, T)> {
    Columns::<(Option<String>, CallKind, T)>::new()
        .column("mount", |(mount, ..)| mount.clone())
        .column("operation", |(_, kind, _)| kind.name())
}

fn series(log: &Source) -> impl Iterator<Item = (Option<String>, CallKind, &logfile::CallSeries)> {
    (log.profile.loads.0.iter())
        .flat_map(|(mount, load)| load.0.iter().map(|(&kind, of)| (name(&mount.path), kind, of)))
}

pub fn mount_timeline() -> Table {
    series_key::<(WallTime, Nanos, Calls)>()
        .column("start_s", |(.., (start, ..))| *start)
        .column("width_s", |(.., (_, width, _))| Seconds(*width))
        .column("calls", |(.., (.., calls))| calls.count())
        .column("bytes", |(.., (.., calls))| calls.bytes)
        .column("time_s", |(.., (.., calls))| Seconds(calls.time))
        .column("median_s", |(.., (.., calls))| calls.latencies.quantile(0.5).map(Seconds))
        .column("p99_s", |(.., (.., calls))| calls.latencies.quantile(0.99).map(Seconds))
        .rows(|log, emit| {
            series(log).try_for_each(|(mount, kind, of)| {
                of.bins().try_for_each(|(start, calls)| {
                    emit(&(mount.clone(), kind, (start, of.width(), calls.clone())))
                })
            })
        })
}

pub fn mount_latencies() -> Table {
    series_key::<(Nanos, u64)>()
        .column("below_s", |(.., (end, _))| Seconds(*end))
        .column("calls", |(.., (_, calls))| *calls)
        .rows(|log, emit| {
            series(log).try_for_each(|(mount, kind, of)| {
                of.total().latencies.buckets().try_for_each(|it| emit(&(mount.clone(), kind, it)))
            })
        })
}
