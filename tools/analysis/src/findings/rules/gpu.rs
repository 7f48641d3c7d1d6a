//! The way to the GPU: copies that are small or pageable, cuFile without its direct path, and a GPU
//! that waits for its data.

use std::collections::BTreeMap;

use logfile::{Activity, Counter, Figure, Figures, Layer, Nanos, Rank};
use text::{bytes, count, counted, duration, percent, seconds};

use super::draft::{Draft, causes, how_many};
use super::model::{CALL_COST, MANY, both_ways};
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Stake};
use crate::time::Part;

/// The share of the time that the direct way saves, where the other copies through a second buffer.
const DETOUR: f64 = 0.5;

pub const GDS_FALLBACK: Rule = Rule {
    code: "gds-fallback",
    claim: |_, file| {
        let cufile = &file.layer(Layer::CUFILE)?.counters;
        let share = (cufile[Counter::FallbackBytes] as f64 / cufile.bytes().max(1) as f64).min(1.0);
        both_ways(file, |side| {
            let part = |figure: u64| (figure as f64 * share).round() as u64;
            let claim = Claim::on(side.record, part(side.calls), part(side.bytes));
            (side.record.layer == Layer::CUFILE && share > 0.0)
                .then(|| claim.with(side.way, side.time * share * DETOUR))
        })
    },
    conclude: gds_fallback,
};

fn gds_fallback(_: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    (stake.files > 0).then(|| {
        let sentence = format!(
            "cuFile moved {} of {} through POSIX calls and host memory, and not by GPUDirect \
             Storage.",
            bytes(stake.bytes),
            how_many(stake),
        );
        let advice = "Run `gdscheck -p` to see whether the driver and this file system support \
                      it, open the files with `O_DIRECT`, and set `allow_compat_mode` to false in \
                      cufile.json to get the reason as an error.";
        let draft = Draft::of(stake, sentence, advice).files(stake, |file, claim| {
            let all = file.layer(Layer::CUFILE).map_or(0, |of| of.counters.bytes());
            format!("{} of {} took the detour", bytes(claim.bytes), bytes(all))
        });
        Draft { is_always_told: true, ..draft }
    })
}

/// Copies at fault, with the time that mending them would save.
#[derive(Clone, Copy, Default)]
struct Waste {
    calls: u64,
    bytes: u64,
    time: f64,
}

/// All ranks' waste, with the time of the rank that loses most; that rank; and a line on each
/// direction. A rank's devices are taken to be fed side by side.
fn waste(job: &Job, of: fn(&Figures) -> Waste) -> Option<(Waste, Rank, Vec<String>)> {
    let layers: Vec<_> = job.analysis.transfers.shown().map(|(layer, _)| layer).collect();
    let mut times = BTreeMap::<(Rank, Layer, Option<u16>), f64>::new();
    let mut ways = BTreeMap::<Activity, Waste>::new();
    for record in job.profile.devices.iter() {
        let waste = of(&record.figures);
        if layers.contains(&record.layer)
            && record.activity <= Activity::DEVICE_TO_HOST
            && waste.calls > 0
        {
            *times.entry((record.rank, record.layer, record.device)).or_default() += waste.time;
            let sum = ways.entry(record.activity).or_default();
            (sum.calls, sum.bytes) =
                (sum.calls.saturating_add(waste.calls), sum.bytes.saturating_add(waste.bytes));
        }
    }
    let ((rank, ..), time) = times.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let sum = |figure: fn(&Waste) -> u64| ways.values().map(figure).fold(0, u64::saturating_add);
    let line = |(way, of): (&Activity, &Waste)| {
        format!(
            "From {}: {} in {}.",
            way.name().replace('_', " "),
            bytes(of.bytes),
            counted(of.calls, "call")
        )
    };
    let all = Waste { calls: sum(|of| of.calls), bytes: sum(|of| of.bytes), time };
    Some((all, rank, ways.iter().map(line).collect()))
}

fn draft((all, rank, lines): (Waste, Rank, Vec<String>), sentence: String, advice: &str) -> Draft {
    let mut draft = Draft::new(all.time as Nanos, sentence, advice).lines(lines);
    draft.evidence.ranks.push(rank);
    draft.figure("calls", all.calls).figure("bytes", all.bytes)
}

/// The nanoseconds of a byte's worth of cost, by the same model as for files.
fn unit_time(figures: &Figures) -> f64 {
    let time = figures[Figure::TIME].saturating_sub(figures[Figure::FRUITLESS_TIME]);
    time as f64 / (waited_bytes(figures) + figures[Figure::CALLS] as f64 * CALL_COST).max(1.0)
}

/// The bytes that moved while their call ran. An asynchronous copy of pageable memory does too.
fn waited_bytes(figures: &Figures) -> f64 {
    let blocking = figures[Figure::BYTES].saturating_sub(figures[Figure::ASYNC_BYTES]);
    blocking.max(figures[Figure::PAGEABLE_BYTES]) as f64
}

pub const SMALL_TRANSFERS: Rule =
    Rule { code: "small-transfers", claim: |_, _| None, conclude: small_transfers };

fn small_transfers(job: &Job, _: &Stake, _: &[Found]) -> Option<Draft> {
    let found = waste(job, |figures| {
        let buckets = &figures.histogram()[..4];
        let calls = buckets.iter().copied().fold(0, u64::saturating_add);
        let middling = buckets
            .iter()
            .zip(logfile::SIZE_BUCKET_LIMITS)
            .map(|(n, most)| n.saturating_mul(most / 2));
        let all = figures[Figure::BYTES];
        let bytes = if calls == figures[Figure::CALLS] {
            all
        } else {
            middling.fold(0, u64::saturating_add).min(all)
        };
        Waste { calls, bytes, time: calls as f64 * CALL_COST * unit_time(figures) }
    });
    let found = found.filter(|(all, ..)| all.calls >= MANY)?;
    let sentence = format!(
        "{} copies between host and device moved {} each on average, so their time went on the \
         calls and not on the data.",
        count(found.0.calls),
        bytes(found.0.bytes / found.0.calls),
    );
    let advice = "Gather them into one buffer and copy that: move whole batches, not samples, and \
                  keep scalars on the device instead of fetching each (`.item()` in PyTorch). A \
                  blocking copy also waits for earlier kernels, which this cannot save.";
    Some(draft(found, sentence, advice))
}

pub const PAGEABLE_TRANSFERS: Rule =
    Rule { code: "pageable-transfers", claim: |_, _| None, conclude: pageable_transfers };

fn pageable_transfers(job: &Job, _: &Stake, _: &[Found]) -> Option<Draft> {
    let found = waste(job, |figures| {
        let (calls, bytes) = (figures[Figure::PAGEABLE_CALLS], figures[Figure::PAGEABLE_BYTES]);
        Waste { calls, bytes, time: bytes as f64 * unit_time(figures) * DETOUR }
    });
    let found = found.filter(|(all, ..)| all.bytes >= 16 << 20)?;
    let sentence = format!(
        "{} went between the device and pageable host memory, which the driver must copy once more \
         and cannot overlap with kernels.",
        bytes(found.0.bytes)
    );
    let advice = "Copy from pinned buffers that are made once (`cudaMallocHost` or `cudaHostRegister`; \
                  `pin_memory=True` and `non_blocking=True` in PyTorch).";
    Some(draft(found, sentence, advice))
}

pub const GPU_STARVED: Rule =
    Rule { code: "gpu-starved", claim: |_, _| None, conclude: gpu_starved };

fn gpu_starved(job: &Job, _: &Stake, earlier: &[Found]) -> Option<Draft> {
    let uses = &job.analysis.gpu.as_ref()?.uses;
    let timed = || uses.iter().filter_map(|gpu| Some((gpu, gpu.time?)));
    // Where most idle time has another cause, faster I/O would hardly show.
    let starved = || timed().filter(|(_, time)| time.owed > 0 && time.owed >= time.idle / 2);
    let (gpu, time) = starved().rev().max_by_key(|(_, time)| time.owed)?;
    let rank = job.analysis.ranks.iter().find(|of| of.rank == gpu.rank)?;
    let lost = |part: &Part| rank.time.map_or(0, |account| account.lost(*part));
    let cause = Part::IO.into_iter().rev().max_by_key(lost)?;
    let (mostly, advice) = match cause {
        Part::PageFaults => (
            ", mostly in page faults on mapped files,",
            "Read the mapped files ahead of the GPU, with more workers or `madvise(MADV_WILLNEED)`, \
             and stage them on the node's local disk.",
        ),
        Part::Network => (
            ", mostly on the network,",
            "Fetch ahead of the GPU with more requests in flight, and cache the data on the node.",
        ),
        _ if rank.cost.write_time > rank.cost.time() / 2 => {
            ("", "Write checkpoints in the background from a copy in host memory, or less often.")
        }
        _ => (
            "",
            "Load ahead of the GPU with more workers (`num_workers` and `prefetch_factor` in \
             PyTorch), and stage the data on the node's local disk.",
        ),
    };
    let sentence = format!(
        "GPU {} of rank {} stood idle for {} of the time, and waiting for I/O{mostly} accounts for \
         up to {} of that.",
        gpu.index,
        gpu.rank,
        percent(time.idle as f64, time.sampled as f64),
        percent(time.owed as f64, time.idle as f64),
    );
    let (idle, sampled, host) =
        (duration(time.idle), duration(time.sampled), text::escape(gpu.host.as_bytes()));
    let (hit, all) = (starved().count() as u64, timed().count() as u64);
    let mut draft =
        Draft::new(time.owed, sentence, advice)
            .figure("sampled_s", seconds(time.sampled))
            .figure("idle_s", seconds(time.idle))
            .lines([format!("It ran no kernel for {idle} of the {sampled} sampled on {host}.")])
            .lines((all > 1).then(|| {
                format!("{} of {} waited mostly for I/O.", count(hit), counted(all, "GPU"))
            }));
    draft.evidence.ranks.push(gpu.rank);
    // Below a fifth, the blame may be that of reads which ran in the background.
    draft.firm = if time.is_starved() { 1.0 } else { 0.0 };
    draft.causes = causes(earlier, time.owed, |found| found.loss(rank));
    Some(draft)
}
