//! The tables of the nodes' samples and of Lustre's requests.

use analysis::regroup;
use logfile::{NANOS_PER_SECOND, Nanos, Rpcs, Series, WallTime};

use super::schema::{Columns, Seconds, Table, name};

#[derive(Default)]
struct Sample {
    host: Option<String>,
    metric: &'static str,
    mount: Option<String>,
    start: WallTime,
    width: Nanos,
    covered: Nanos,
    bytes: Option<u64>,
    time: Option<Nanos>,
    mean: Option<f64>,
}

/// A time bin, of which samples have `covered` a part.
pub struct SampledBin {
    pub start: WallTime,
    pub width: Nanos,
    pub covered: Nanos,
    pub amount: u64,
}

/// Each sampled bin. The two series may have bins of different widths.
pub fn sampled_bins(
    covered: &Series,
    amounts: &Series,
) -> impl Iterator<Item = SampledBin> + use<> {
    let width = covered.width().max(amounts.width());
    let amounts = regroup(amounts, width);
    let sampled = regroup(covered, width).into_iter().filter(|&(_, covered)| covered > 0);
    sampled.map(move |(start, covered)| {
        let amount = amounts.get(&start).copied().unwrap_or(0);
        SampledBin { start: WallTime(start), width, covered, amount }
    })
}

fn bins(covered: &Series, amounts: &Series) -> impl Iterator<Item = (Sample, u64)> + use<> {
    sampled_bins(covered, amounts).map(|SampledBin { start, width, covered, amount }| {
        (Sample { start, width, covered, ..Sample::default() }, amount)
    })
}

pub fn nodes() -> Table {
    Columns::<Sample>::new()
        .column("host", |of| of.host.clone())
        .column("metric", |of| of.metric)
        .column("mount", |of| of.mount.clone())
        .column("start_s", |of| of.start)
        .column("width_s", |of| Seconds(of.width))
        .column("sampled_s", |of| Seconds(of.covered))
        .column("bytes", |of| of.bytes)
        .column("time_s", |of| of.time.map(Seconds))
        .column("mean_bytes", |of| of.mean)
        .rows(|log, emit| {
            for node in log.profile.nodes.iter() {
                for ((meter, mount), series) in &node.meters {
                    for (bin, amount) in bins(&node.covered, series) {
                        let (host, mount, metric) = (name(&node.host), name(mount), meter.name());
                        let [bytes, time] =
                            [false, true].map(|it| (meter.is_time() == it).then_some(amount));
                        emit(&Sample { host, metric, mount, bytes, time, ..bin })?;
                    }
                }
                for (level, readings) in &node.levels {
                    for (bin, integral) in bins(&readings.covered, &readings.integral) {
                        let mean =
                            Some(integral as f64 * NANOS_PER_SECOND as f64 / bin.covered as f64);
                        emit(&Sample {
                            host: name(&node.host),
                            metric: level.name(),
                            mean,
                            ..bin
                        })?;
                    }
                }
            }
            Ok(())
        })
}

pub fn rpcs() -> Table {
    Columns::<Rpcs>::new()
        .column("target", |of| name(&of.target))
        .column("operation", |of| name(&of.operation))
        .column("requests", |of| of.count)
        .column("bytes", |of| of.bytes)
        .column("time_s", |of| (of.time > 0).then_some(Seconds(of.time)))
        .listing(|log| Box::new(log.profile.rpcs.iter()))
}
