//! The use of each rank's GPUs, on the screen and as JSON.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use logfile::{Gauge, GpuSamples, Nanos, Profile, Rank, Readings};
use serde_json::{Value, json};

use super::idle::Idle;
use super::notes::some_of;
use crate::text::Align::{Left, Right};
use crate::text::{self, bytes, count, duration, seconds};

const ROWS_SHOWN: usize = 8;

/// One GPU of one rank.
struct Use {
    rank: Rank,
    host: String,
    index: u32,
    uuid: String,
    /// None where the GPU would not tell its utilisation.
    time: Option<Idle>,
    memory_peak: Option<u64>,
    memory_mean: Option<f64>,
    /// Bytes a second, received and sent.
    pcie: [Option<f64>; 2],
}

/// All that the samples say.
pub struct GpuUse {
    uses: Vec<Use>,
    unsampled: BTreeSet<String>,
}

impl GpuUse {
    /// None if the log has no samples.
    pub fn of(profile: &Profile) -> Option<GpuUse> {
        let gpus: Vec<GpuSamples> = profile.gpus.iter().collect();
        let sampled: BTreeSet<_> = gpus.iter().map(|gpu| &gpu.host).collect();
        // What ranks were merely given counts only on a node where none was seen to use any.
        let in_use: BTreeSet<_> =
            gpus.iter().filter(|gpu| !gpu.users.is_empty()).map(|gpu| &gpu.host).collect();
        let mut by_rank = BTreeMap::<Rank, Vec<&GpuSamples>>::new();
        for gpu in &gpus {
            let ranks = if in_use.contains(&gpu.host) { &gpu.users } else { &gpu.holders };
            ranks.iter().for_each(|&rank| by_rank.entry(rank).or_default().push(gpu));
        }
        if by_rank.is_empty() {
            return None;
        }
        let (mut uses, mut unsampled) = (Vec::new(), BTreeSet::new());
        for rank in profile.ranks.iter() {
            unsampled.extend(rank.hosts.iter().filter(|host| !sampled.contains(host)).cloned());
            for gpu in by_rank.get(&rank.rank).into_iter().flatten() {
                let mean = |gauge| gpu.gauges.get(&gauge).and_then(Readings::mean);
                uses.push(Use {
                    rank: rank.rank,
                    host: gpu.host.clone(),
                    index: gpu.index,
                    uuid: gpu.uuid.clone(),
                    time: gpu.gauges.get(&Gauge::UTILIZATION).map(|of| Idle::of(&rank, of)),
                    memory_peak: gpu.gauges.get(&Gauge::MEMORY).map(|memory| memory.peak),
                    memory_mean: mean(Gauge::MEMORY),
                    pcie: [Gauge::PCIE_RECEIVED, Gauge::PCIE_SENT].map(mean),
                });
            }
        }
        Some(GpuUse { uses, unsampled })
    }

    fn total(&self) -> Option<Idle> {
        self.uses.iter().filter_map(|of| of.time).reduce(|mut all, time| {
            all.add(time);
            all
        })
    }

    pub fn json(&self) -> Value {
        let entry = |of: &Use| {
            let place =
                json!({"rank": of.rank.0, "host": of.host, "index": of.index, "uuid": of.uuid});
            let gauges = json!({
                "memory_peak_bytes": of.memory_peak,
                "memory_mean_bytes": of.memory_mean,
                "pcie_received_bytes_per_second": of.pcie[0],
                "pcie_sent_bytes_per_second": of.pcie[1],
            });
            joined([place, time_fields(of.time), gauges])
        };
        let ranks = Value::from_iter(self.uses.iter().map(entry));
        joined([
            time_fields(self.total()),
            json!({"unsampled_hosts": self.unsampled, "ranks": ranks}),
        ])
    }

    pub fn render(&self) -> String {
        let titles =
            ["GPU", "Sampled", "Idle", "Owed to I/O", "Peak memory", "PCIe in", "PCIe out"];
        let columns =
            [&[("Rank", Right), ("Host", Left)][..], &titles.map(|t| (t, Right))].concat();
        let mut shown: Vec<_> = self.uses.iter().collect();
        if shown.len() > ROWS_SHOWN {
            shown.sort_by_key(|of| Reverse(of.time.map(|time| (time.owed, time.idle))));
        }
        let mut out = text::table(&columns, shown.into_iter().take(ROWS_SHOWN).map(row));
        if let more @ 1.. = self.uses.len().saturating_sub(ROWS_SHOWN) {
            out += &format!("These lost most to I/O; --json has {} more.\n", count(more as u64));
        }
        if let Some(all) = self.total() {
            let (idle, owed) = (percent(all.idle, all.sampled), percent(all.owed, all.idle));
            let subject = if self.uses.len() == 1 { "The GPU was" } else { "The GPUs were" };
            let verdict = if all.is_starved() { ": the job waits for its I/O" } else { "" };
            out += &format!(
                "{subject} idle for {idle} of the time, and I/O accounts for up to {owed} of that{verdict}.\n"
            );
        }
        if !self.unsampled.is_empty() {
            let hosts = some_of(self.unsampled.iter().map(|host| text::escape(host.as_bytes())));
            out += &format!("Not sampled: {hosts}. Run `iolens sample` on each node.\n");
        }
        out
    }
}

fn time_fields(time: Option<Idle>) -> Value {
    json!({
        "sampled_s": time.map(|time| seconds(time.sampled)),
        "idle_s": time.map(|time| seconds(time.idle)),
        "idle_owed_to_io_s": time.map(|time| seconds(time.owed)),
        "starved_by_io": time.map(Idle::is_starved),
    })
}

fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { Some(fields) } else { None };
    objects.into_iter().filter_map(fields).flatten().collect()
}

fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn row(of: &Use) -> Vec<String> {
    let rate = |rate: Option<f64>| rate.map(|rate| bytes(rate as u64) + "/s");
    let cells = [
        Some(of.rank.to_string()),
        Some(text::escape(of.host.as_bytes())),
        Some(of.index.to_string()),
        of.time.map(|time| duration(time.sampled)),
        of.time.map(|time| duration(time.idle)),
        of.time.map(|time| duration(time.owed)),
        of.memory_peak.map(bytes),
        rate(of.pcie[0]),
        rate(of.pcie[1]),
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).into()
}
