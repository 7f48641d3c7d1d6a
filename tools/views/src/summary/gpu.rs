//! The use of each rank's GPUs, on the screen and as JSON.

use std::cmp::Reverse;

use analysis::time::Part;
use analysis::{GpuOfRank, GpuUse, Idle};
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{bytes, count, duration, percent, seconds, some_of};

use super::Block;
use super::figures::joined;
use crate::time;

pub fn json(gpu: &GpuUse) -> Value {
    let entry = |of: &GpuOfRank| {
        let place = json!({"rank": of.rank.0, "host": of.host, "index": of.index, "uuid": of.uuid});
        let gauges = json!({
            "memory_peak_bytes": of.memory_peak,
            "memory_mean_bytes": of.memory_mean,
            "pcie_received_bytes_per_second": of.pcie[0],
            "pcie_sent_bytes_per_second": of.pcie[1],
        });
        joined([place, time_fields(of.time), gauges])
    };
    let ranks = Value::from_iter(gpu.uses.iter().map(entry));
    joined([time_fields(gpu.total()), json!({"unsampled_hosts": gpu.unsampled, "ranks": ranks})])
}

pub fn block(gpu: &GpuUse, most_rows: usize) -> Block {
    let titles = ["GPU", "Sampled", "Idle", "Owed to I/O", "Peak memory", "PCIe in", "PCIe out"];
    let columns = [&[("Rank", Right), ("Host", Left)][..], &titles.map(|t| (t, Right))].concat();
    let mut shown: Vec<_> = gpu.uses.iter().collect();
    if shown.len() > most_rows {
        shown.sort_by_key(|of| Reverse(of.time.map(|time| (time.owed, time.idle))));
    }
    let (rows, mut remarks) = (shown.into_iter().take(most_rows).map(row).collect(), Vec::new());
    if let more @ 1.. = gpu.uses.len().saturating_sub(most_rows) {
        remarks.push(format!(
            "These lost most to I/O; summary --json has {} more.",
            count(more as u64)
        ));
    }
    if let Some(all) = gpu.total() {
        let (idle, owed) = (
            percent(all.idle as f64, all.sampled as f64),
            percent(all.owed as f64, all.idle as f64),
        );
        let subject = if gpu.uses.len() == 1 { "The GPU was" } else { "The GPUs were" };
        let verdict = if all.is_starved() { ": the job waits for its I/O" } else { "" };
        remarks.push(format!(
            "{subject} idle for {idle} of the time, and I/O accounts for up to {owed} of that{verdict}."
        ));
        if all.meanwhile.sum(&Part::ALL) > 0 {
            let whose = if gpu.uses.len() == 1 { "its rank's" } else { "their ranks'" };
            remarks
                .push(format!("Meanwhile {whose} time went to: {}.", time::shares(all.meanwhile)));
        }
    }
    if !gpu.unsampled.is_empty() {
        let hosts = some_of(gpu.unsampled.iter().map(|host| text::escape(host.as_bytes())));
        remarks.push(format!("Not sampled: {hosts}. Run `iolens sample` on each node."));
    }
    Block { columns, rows, remarks }
}

fn time_fields(time: Option<Idle>) -> Value {
    json!({
        "sampled_s": time.map(|time| seconds(time.sampled)),
        "idle_s": time.map(|time| seconds(time.idle)),
        "idle_owed_to_io_s": time.map(|time| seconds(time.owed)),
        "idle_during": time.map(|time| time::fields(time.meanwhile.iter())),
        "starved_by_io": time.map(Idle::is_starved),
    })
}

fn row(of: &GpuOfRank) -> Vec<String> {
    let cells = [
        Some(of.rank.to_string()),
        Some(text::escape(of.host.as_bytes())),
        Some(of.index.to_string()),
        of.time.map(|time| duration(time.sampled)),
        of.time.map(|time| duration(time.idle)),
        of.time.map(|time| duration(time.owed)),
        of.memory_peak.map(bytes),
        of.pcie[0].map(text::rate),
        of.pcie[1].map(text::rate),
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).into()
}
