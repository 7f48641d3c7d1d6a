//! Every table and every column (`docs/data.md`). A new table is a function and a line in [`ALL`].

use std::collections::BTreeSet;
use std::iter::once;
use std::mem::take;
use std::os::unix::ffi::OsStrExt;

use analysis::findings::Finding;
use analysis::time::Account;
use analysis::{Certainty, Cost, Mounts, Target, TargetLoad};
use logfile::{
    Channel, Component, Counter, Counters, DeviceRecord, Direction, Event, Figure, Gauge,
    GpuSamples, Job, Layer, Metric, NANOS_PER_SECOND, Nanos, Owner, Rank, RankProfile, Record,
    Spread, Timeline, Trace, WallTime,
};

use super::node::{SampledBin, sampled_bins};
use super::schema::{Columns, Date, Emit, Moment, Seconds, Table, name};

/// A table's name, and what declares it.
pub type Entry = (&'static str, fn() -> Table);

pub const ALL: &[Entry] = &[
    ("jobs", jobs),
    ("layers", layers),
    ("ranks", ranks),
    ("files", files),
    ("sizes", sizes),
    ("timeline", timeline),
    ("rank_timeline", rank_timeline),
    ("time_account", super::account::over_time),
    ("mounts", super::mounts::mounts),
    ("mount_load", super::mounts::mount_load),
    ("mount_timeline", super::mounts::mount_timeline),
    ("mount_latencies", super::mounts::mount_latencies),
    ("devices", devices),
    ("gpus", gpus),
    ("nodes", super::node::nodes),
    ("rpcs", super::node::rpcs),
    ("phases", super::phases::phases),
    ("phase_timeline", super::phases::phase_timeline),
    ("layouts", layouts),
    ("targets", targets),
    ("job_stats", super::servers::job_stats),
    ("findings", findings),
    ("traces", traces),
];

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<String> {
    name(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" "))
}

/// A number for which zero means that it is not known.
fn known(number: u32) -> Option<u32> {
    Some(number).filter(|&number| number != 0)
}

fn gpus_used(analysis: &analysis::Analysis) -> usize {
    let uses = analysis.gpu.iter().flat_map(|gpu| &gpu.uses);
    uses.map(|of| (&of.host, of.index)).collect::<BTreeSet<_>>().len()
}

/// The mount that holds a file. A peer has none, nor has a device.
fn mount_of(mounts: &Mounts<'_>, file: &[u8]) -> Option<String> {
    name(&mounts.holding(file)?.path)
}

fn jobs() -> Table {
    struct Row {
        path: Option<String>,
        job: Job,
        hosts: usize,
        complete: bool,
        cost: Cost,
        waited: Nanos,
        time: Option<(Rank, Account)>,
        blind_spot: Option<String>,
        key: String,
        is_darshan: bool,
        gpus_used: usize,
        cut_short: bool,
        metadata_calls: u64,
        lost: f64,
    }
    Columns::<Row>::new()
        .column("log", |row| row.path.clone())
        .column("job_id", |row| row.job.id())
        .column("step", |row| row.job.identity.scheduler.as_ref()?.step)
        .column("scheduler", |row| name(&row.job.identity.scheduler.as_ref()?.name))
        .column("cluster", |row| name(&row.job.identity.scheduler.as_ref()?.cluster))
        .column("user", |row| name(&row.job.identity.user))
        .column("uid", |row| row.job.identity.uid)
        .column("program", |row| name(crate::jobs::program(&row.job.command.arguments)))
        .column("command", |row| text::command_line(&row.job.command.arguments))
        .column("ranks", |row| row.job.ranks)
        .column("hosts", |row| row.hosts)
        .column("mpi", |row| row.job.uses_mpi())
        .column("complete", |row| row.complete)
        .column("start_time", |row| Date(row.job.start))
        .column("end_time", |row| Date(row.job.end))
        .column("run_time_s", |row| Seconds(row.job.run_time()))
        .column("bytes_read", |row| row.cost.bytes_read)
        .column("bytes_written", |row| row.cost.bytes_written)
        .column("io_time_s", |row| Seconds(row.cost.time()))
        .column("io_wait_s", |row| Seconds(row.waited))
        .column("time_rank", |row| Some(row.time?.0))
        .account(|row| Some(&row.time.as_ref()?.1))
        .column("blind_spot", |row| row.blind_spot.clone())
        .column("job_key", |row| row.key.clone())
        .column("format", |row| if row.is_darshan { "darshan" } else { "iolens" })
        .column("account", |row| name(&row.job.allocation.account))
        .column("partition", |row| name(&row.job.allocation.partition))
        .column("job_name", |row| name(&row.job.allocation.name))
        .column("node_list", |row| name(&row.job.allocation.node_list))
        .column("nodes", |row| known(row.job.allocation.nodes))
        .column("gpus", |row| known(row.job.allocation.gpus))
        .column("step_nodes", |row| known(row.job.allocation.step_nodes))
        .column("step_gpus", |row| known(row.job.allocation.step_gpus))
        .column("gpus_used", |row| row.gpus_used)
        .column("cut_short", |row| row.cut_short)
        .column("metadata_calls", |row| row.metadata_calls)
        .column("lost_s", |row| row.lost)
        .listing(|log| {
            Box::new(once(Row {
                path: name(log.path.as_os_str().as_bytes()),
                job: log.profile.job.clone(),
                hosts: log.analysis.hosts.len(),
                complete: log.analysis.is_complete,
                cost: log.analysis.cost(),
                waited: log.analysis.waited(),
                time: log.analysis.time(),
                blind_spot: log.analysis.blind_spot(),
                key: log.job_key(),
                is_darshan: log.is_darshan,
                gpus_used: gpus_used(&log.analysis),
                cut_short: crate::jobs::was_cut_short(&log.profile, &log.analysis),
                metadata_calls: super::mounts::all_metadata_calls(log),
                lost: log.lost.total,
            }))
        })
}

fn layers() -> Table {
    Columns::<(Layer, u64, [Option<f64>; 3], Counters)>::new()
        .column("layer", |(layer, ..)| *layer)
        .column("files", |(_, files, ..)| *files)
        .column("bytes_per_second", |(.., rates, _)| rates[0])
        .counters(|(.., totals)| totals)
        .column("estimated", |(layer, .., totals)| joined(Certainty::estimates(*layer, totals)))
        .column("read_bytes_per_second", |(.., rates, _)| rates[1])
        .column("write_bytes_per_second", |(.., rates, _)| rates[2])
        .listing(|log| {
            Box::new(log.analysis.used_layers().map(|(layer, of)| {
                let [read, written] = Direction::BOTH.map(|way| of.throughput_of(layer, way));
                (layer, of.files, [of.throughput(layer), read, written], of.totals.clone())
            }))
        })
}

fn ranks() -> Table {
    Columns::<(RankProfile, Option<Account>, Layer, Counters)>::new()
        .column("rank", |(of, ..)| of.rank)
        .column("hosts", |(of, ..)| joined(&of.hosts))
        .column("start_s", |(of, ..)| Moment(of.start))
        .column("end_s", |(of, ..)| Moment(of.end))
        .column("layer", |(.., layer, _)| *layer)
        .counters(|(.., totals)| totals)
        // Only one row of a rank has it, so that a sum over the table counts each second once.
        .account(|(_, account, layer, _)| account.as_ref().filter(|_| *layer == Layer::PROCESS))
        .column("estimated", |(.., layer, totals)| joined(Certainty::estimates(*layer, totals)))
        .rows(|log, emit| {
            log.profile.ranks.iter().zip(&log.analysis.ranks).try_for_each(|(mut rank, used)| {
                rank.end = used.end;
                let mut totals = take(&mut rank.totals);
                // So that a rank without any I/O has a row too.
                totals.entry(Layer::PROCESS).or_default();
                let mut row = (rank, used.time, Layer::PROCESS, Counters::default());
                totals.into_iter().try_for_each(|totals| {
                    (row.2, row.3) = totals;
                    emit(&row)
                })
            })
        })
}

/// The columns that, with `log_id`, tell one record from another.
fn record_key<R: 'static>(of: fn(&R) -> &Record) -> Columns<R> {
    Columns::new()
        .column("name", move |row| name(&of(row).name))
        .column("kind", move |row| of(row).kind.name())
        .column("layer", move |row| of(row).layer)
        .column("rank", move |row| of(row).rank())
}

fn files() -> Table {
    fn merged(record: &Record) -> Option<&Spread> {
        match &record.owner {
            Owner::Many(spread) if spread.ranks > 0 => Some(spread),
            _ => None,
        }
    }
    record_key::<(Record, Option<String>)>(|(record, _)| record)
        .column("ranks", |(of, _)| Some(of.spread().ranks).filter(|&ranks| ranks > 0))
        .column("renamed_from", |(of, _)| name(&of.renamed_from))
        .column("fastest_rank", |(of, _)| Some(merged(of)?.fastest.rank))
        .column("fastest_time_s", |(of, _)| Some(Seconds(merged(of)?.fastest.time)))
        .column("fastest_bytes", |(of, _)| Some(merged(of)?.fastest.bytes))
        .column("slowest_rank", |(of, _)| Some(merged(of)?.slowest.rank))
        .column("slowest_time_s", |(of, _)| Some(Seconds(merged(of)?.slowest.time)))
        .column("slowest_bytes", |(of, _)| Some(merged(of)?.slowest.bytes))
        .column("time_variance", |(of, _)| Some(merged(of)?.time_variance()))
        .column("bytes_variance", |(of, _)| Some(merged(of)?.bytes_variance()))
        .counters(|(of, _)| &of.counters)
        .column("estimated", |(of, _)| joined(Certainty::estimates(of.layer, &of.counters)))
        .column("mount", |(_, mount)| mount.clone())
        .listing(|log| {
            let mounts = Mounts::of(&log.profile.job);
            Box::new(log.profile.records.iter().map(move |record| {
                let mount = mount_of(&mounts, &record.name);
                (record, mount)
            }))
        })
}

fn sizes() -> Table {
    type Common = (&'static str, u64, u64, bool);
    record_key::<(Record, Common, Option<String>)>(|(record, ..)| record)
        .column("measure", |(_, (measure, ..), _)| *measure)
        .column("bytes", |(_, (_, bytes, ..), _)| *bytes)
        .column("calls", |(_, (.., calls, _), _)| *calls)
        .column("approximate", |(_, (.., approximate), _)| *approximate)
        .column("mount", |(.., mount)| mount.clone())
        .rows(|log, emit| {
            let mounts = Mounts::of(&log.profile.job);
            log.profile.records.iter().try_for_each(|mut record| {
                let both =
                    [("size", take(&mut record.sizes)), ("stride", take(&mut record.strides))];
                let mount = mount_of(&mounts, &record.name);
                let mut row = (record, Common::default(), mount);
                for (measure, values) in both {
                    for &(bytes, calls) in values.ranked() {
                        row.1 = (measure, bytes, calls, values.is_approximate());
                        emit(&row)?;
                    }
                }
                Ok(())
            })
        })
}

/// Whether a series adds up nanoseconds, and not bytes.
pub fn is_time(metric: Metric) -> bool {
    matches!(metric, Metric::BUSY | Metric::WRITERS_BUSY | Metric::WORKER_TIME | Metric::STALLED)
}

/// The kind of call whose bytes count as `metric`.
pub fn operation(metric: Metric) -> &'static str {
    match metric {
        Metric::BYTES_READ => "read",
        Metric::BYTES_WRITTEN => "write",
        _ => metric.name(),
    }
}

struct Bin {
    rank: Rank,
    channel: Channel,
    start: WallTime,
    width: Nanos,
    amount: u64,
}

fn bin_columns(first: Columns<Bin>) -> Columns<Bin> {
    first
        .column("layer", |bin| bin.channel.0)
        .column("metric", |bin| bin.channel.1.name())
        .column("start_s", |bin| bin.start)
        .column("width_s", |bin| Seconds(bin.width))
        .column("bytes", |bin| (!is_time(bin.channel.1)).then_some(bin.amount))
        .column("time_s", |bin| is_time(bin.channel.1).then_some(Seconds(bin.amount)))
}

fn bins(timeline: &Timeline, rank: Rank, emit: Emit<'_, Bin>) -> std::io::Result<()> {
    timeline.0.iter().try_for_each(|(&channel, series)| {
        (series.bins().filter(|&(_, amount)| amount > 0)).try_for_each(|(start, amount)| {
            emit(&Bin { rank, channel, start, width: series.width(), amount })
        })
    })
}

fn timeline() -> Table {
    bin_columns(Columns::new()).rows(|log, emit| bins(&log.profile.timeline, Rank(0), emit))
}

fn rank_timeline() -> Table {
    bin_columns(Columns::<Bin>::new().column("rank", |bin| bin.rank)).rows(|log, emit| {
        log.profile.ranks.iter().try_for_each(|of| bins(&of.timeline, of.rank, emit))
    })
}

fn devices() -> Table {
    let mut columns = Columns::<DeviceRecord>::new()
        .column("rank", |of| of.rank)
        .column("layer", |of| of.layer)
        .column("device", |of| of.device.map(u32::from))
        .column("identity", |of| name(&of.identity))
        .column("activity", |of| of.activity.name());
    for &figure in Figure::KNOWN {
        let value = move |of: &DeviceRecord| of.figures[figure];
        columns = match figure.is_duration() {
            true => columns.column(&format!("{}_s", figure.name()), move |of| Seconds(value(of))),
            false => columns.column(figure.name(), value),
        };
    }
    for (bucket, reads) in Counter::histogram(Direction::Read).iter().enumerate() {
        let name = reads.name().replace("reads", "calls");
        columns = columns.column(&name, move |of| of.figures[Figure::bucket(bucket)]);
    }
    columns.listing(|log| Box::new(log.profile.devices.iter()))
}

fn gpus() -> Table {
    #[derive(Default)]
    struct Sample {
        gauge: &'static str,
        start: WallTime,
        width: Nanos,
        covered: Nanos,
        mean: f64,
    }
    Columns::<(GpuSamples, Sample)>::new()
        .column("host", |(gpu, _)| name(&gpu.host))
        .column("gpu", |(gpu, _)| gpu.index)
        .column("uuid", |(gpu, _)| name(&gpu.uuid))
        .column("ranks", |(gpu, _)| joined(&gpu.users).or_else(|| joined(&gpu.holders)))
        .column("gauge", |(_, sample)| sample.gauge)
        .column("start_s", |(_, sample)| sample.start)
        .column("width_s", |(_, sample)| Seconds(sample.width))
        .column("sampled_s", |(_, sample)| Seconds(sample.covered))
        .column("mean", |(_, sample)| sample.mean)
        .rows(|log, emit| {
            log.profile.gpus.iter().try_for_each(|mut gpu| {
                let gauges = take(&mut gpu.gauges);
                let mut row = (gpu, Sample::default());
                for (gauge, readings) in gauges {
                    let unit =
                        if gauge == Gauge::UTILIZATION { 1.0 } else { NANOS_PER_SECOND as f64 };
                    for bin in sampled_bins(&readings.covered, &readings.integral) {
                        let SampledBin { start, width, covered, amount } = bin;
                        let mean = amount as f64 * unit / covered as f64;
                        row.1 = Sample { gauge: gauge.name(), start, width, covered, mean };
                        emit(&row)?;
                    }
                }
                Ok(())
            })
        })
}

fn layouts() -> Table {
    struct Stripe {
        file: Option<String>,
        mount: Option<String>,
        index: usize,
        of: Component,
        place: usize,
    }
    Columns::<Stripe>::new()
        .column("name", |row| row.file.clone())
        .column("mount", |row| row.mount.clone())
        .column("component", |row| row.index)
        .column("mirror", |row| row.of.mirror)
        .column("start_offset", |row| row.of.start)
        .column("end_offset", |row| Some(row.of.end).filter(|&end| end != u64::MAX))
        .column("stripe_size", |row| row.of.stripe_size)
        .column("stripe_count", |row| row.of.targets.len())
        .column("pattern", |row| row.of.pattern)
        .column("flags", |row| row.of.flags)
        .column("pool", |row| name(&row.of.pool))
        .column("stripe", |row| row.of.targets.get(row.place).map(|_| row.place))
        .column("target", |row| row.of.targets.get(row.place).copied())
        .rows(|log, emit| {
            for layout in log.profile.layouts.iter() {
                let mount = Target::mount_of(&log.profile, &layout.name);
                for (index, of) in layout.components.into_iter().enumerate() {
                    let (file, mount) = (name(&layout.name), name(mount));
                    let mut row = Stripe { file, mount, index, of, place: 0 };
                    for place in 0..row.of.targets.len().max(1) {
                        row.place = place;
                        emit(&row)?;
                    }
                }
            }
            Ok(())
        })
}

fn targets() -> Table {
    let flow = |way: Direction| move |load: &TargetLoad| load.flows[way as usize];
    let [read, written] = Direction::BOTH.map(flow);
    Columns::<TargetLoad>::new()
        .column("mount", |load| name(&load.target.mount))
        .column("target", |load| load.target.index)
        .column("files", |load| load.files)
        .column("bytes_read", move |load| read(load).bytes.round() as u64)
        .column("bytes_written", move |load| written(load).bytes.round() as u64)
        .column("read_time_s", move |load| Seconds(read(load).time as Nanos))
        .column("write_time_s", move |load| Seconds(written(load).time as Nanos))
        .column("estimated", |load| load.is_estimate)
        .listing(|log| Box::new(log.analysis.targets.iter().cloned()))
}

fn findings() -> Table {
    Columns::<(usize, (Finding, f64))>::new()
        .column("place", |(place, _)| *place)
        .column("code", |(_, (finding, _))| finding.code)
        .column("severity", |(_, (finding, _))| finding.severity.name())
        .column("seconds_at_stake", |(_, (finding, _))| finding.seconds_at_stake)
        .column("title", |(_, (finding, _))| finding.sentence.clone())
        .column("evidence", |(_, (finding, _))| name(finding.evidence.lines.join("\n")))
        .column("advice", |(_, (finding, _))| finding.advice.clone())
        .column("where", |(_, (finding, _))| finding.evidence.line.as_ref().map(text::exact_line))
        .column("lost_s", |(_, (_, lost))| *lost)
        .listing(|log| {
            let lost = log.lost.by_finding.iter().copied();
            Box::new((1..).zip(log.findings.iter().cloned().zip(lost)))
        })
}

fn traces() -> Table {
    Columns::<(Trace, Event, Option<String>)>::new()
        .column("name", |(of, ..)| name(&of.name))
        .column("layer", |(of, ..)| of.layer)
        .column("rank", |(of, ..)| of.rank)
        .column("pid", |(of, ..)| known(of.pid))
        .column("thread", |(of, ..)| known(of.thread))
        .column("operation", |(_, event, _)| operation(event.metric))
        .column("start_s", |(_, event, _)| event.start)
        .column("time_s", |(_, event, _)| Seconds(event.duration))
        .column("file_offset", |(_, event, _)| event.offset)
        .column("bytes", |(_, event, _)| event.length)
        .column("mount", |(.., mount)| mount.clone())
        .rows(|log, emit| {
            let mounts = Mounts::of(&log.profile.job);
            log.profile.traces.iter().try_for_each(|mut trace| {
                let events = take(&mut trace.events);
                let Some(&first) = events.first() else { return Ok(()) };
                let mount = mount_of(&mounts, &trace.name);
                let mut row = (trace, first, mount);
                events.into_iter().try_for_each(|event| {
                    row.1 = event;
                    emit(&row)
                })
            })
        })
}
