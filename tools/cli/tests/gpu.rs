//! What the commands say of device copies and GPU samples with known figures.

mod support;

use logfile::{
    Activity, Counter, DeviceRecord, Direction, Figure, Figures, Gauge, GpuSamples, Layer, Metric,
    NANOS_PER_SECOND as SECOND, Profile, Rank, Readings, Resolution, Series, Spent, WallTime,
    bin_width,
};
use serde_json::json;

use support::{Desk, MILLI, access, job, mixed};

fn record(layer: Layer, activity: Activity, values: &[(Figure, u64)]) -> DeviceRecord {
    let mut figures = Figures::default();
    values.iter().for_each(|&(figure, value)| figures[figure] = value);
    let (rank, identity, bytes) = (Rank(0), "GPU-a".into(), Series::default());
    DeviceRecord { rank, layer, device: Some(0), activity, identity, figures, bytes }
}

/// A job whose only data are copies.
fn copier() -> Profile {
    use Figure as F;
    let up = [
        (F::CALLS, 4),
        (F::BYTES, 4 << 20),
        (F::TIME, 1000 * MILLI),
        (F::ASYNC_CALLS, 3),
        (F::ASYNC_BYTES, 3 << 20),
        (F::ASYNC_TIME, 100 * MILLI),
        (F::PINNED_BYTES, 3 << 20),
        (F::PAGEABLE_BYTES, 1 << 20),
        (F::FAILURES, 1),
        (F::FRUITLESS_TIME, 400 * MILLI),
        (F::CAPTURED_CALLS, 2),
        (F::CAPTURED_BYTES, 2048),
    ];
    let down = [F::CALLS, F::BYTES, F::TIME, F::ASYNC_CALLS, F::ASYNC_BYTES, F::ASYNC_TIME];
    let records = [
        record(Layer::CUDA, Activity::HOST_TO_DEVICE, &up),
        record(Layer::CUDA, Activity::DEVICE_TO_HOST, &down.map(|figure| (figure, 1))),
        record(Layer::CUDA, Activity::SYNCHRONIZE, &[(F::CALLS, 5), (F::TIME, 2 * SECOND)]),
        record(Layer::CUDA_RUNTIME, Activity::HOST_TO_DEVICE, &up),
    ];
    Profile { devices: records.into_iter().collect(), ..job(1, 5 * SECOND, vec![]) }
}

fn words(profile: &Profile) -> String {
    views::summary::render(profile).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn bandwidth_comes_only_from_copies_that_block() {
    let screen = words(&copier());
    for part in [
        "CUDA host to device 4 3 4.00 MiB 1.00 s 75% 1 2.00 MiB/s",
        "CUDA device to host 1 1 1 B 1 ns - 0 - CUDA blocked for 2.00 s in synchronisation (5 calls).",
        "Graphs captured 2 calls to copy 2.00 KiB",
    ] {
        assert!(screen.contains(part), "{part}\n{screen}");
    }
    // Found without being named, so it counts as having moved data.
    let summary = Desk::with(&copier()).json(&[]);
    let cuda = &summary["transfers"]["cuda"];
    assert_eq!(cuda["host_to_device"]["bytes"], 4 << 20);
    assert_eq!(cuda["device_to_host"]["blocking_bytes_per_second"], json!(null));
    assert_eq!(cuda["device_to_device"]["calls"], 0);
    assert_eq!(summary["devices"][2]["time_s"], 2.0);
}

#[test]
fn job_without_a_gpu_shows_none_of_it() {
    let summary = Desk::with(&mixed()).json(&[]);
    assert_eq!((&summary["transfers"], summary.get("gpu")), (&json!({}), None));
    assert!(["GPU", "CUDA", "cuFile"].iter().all(|word| !words(&mixed()).contains(word)));
}

#[test]
fn files_that_fell_back_and_layers_that_darshan_lacks_are_named() {
    let read = |name: &str| access(name, Layer::CUFILE, 0, Direction::Read, 2, 1024);
    let mut slow = read("/data/slow");
    slow.counters[Counter::FallbackBytes] = 2048;
    let profile = job(1, SECOND, vec![slow, read("/data/direct")]);
    assert!(
        words(&profile).contains("2.00 KiB, so GPUDirect Storage was not in use for /data/slow.")
    );
    let desk = Desk::with(&Profile { devices: copier().devices, ..profile });
    let (_, warning) = desk.run(&["darshan"], 0);
    assert!(warning.ends_with("cannot hold them: cuFile, CUDA, CUDA runtime\n"), "{warning}");
}

/// Two ranks on two nodes, for 100 bins of `level`. Only rank 0's GPU is sampled, and is idle for
/// 60% of the time. The rank's series have these percentages of each bin.
fn trainer(level: u8, series: &[(Layer, Metric, u64)]) -> Profile {
    let (width, first) = (bin_width(level), support::START.0 / bin_width(level));
    let steady = |percent| {
        let mut series = Series::default();
        (0..100)
            .for_each(|n| series.add(level, first + n, width / 100 * percent, Resolution::Rank));
        series
    };
    let mut profile = job(2, 100 * width, vec![]);
    let mut ranks: Vec<_> = profile.ranks.iter().collect();
    (ranks[0].start, ranks[0].end) = (WallTime(first * width), WallTime((first + 100) * width));
    ranks[0].timeline.0 = series.iter().map(|&(l, m, percent)| ((l, m), steady(percent))).collect();
    profile.ranks = ranks.into_iter().collect();
    let readings = Readings { covered: steady(100), integral: steady(40), peak: SECOND };
    let gauges = [(Gauge::UTILIZATION, readings)].into();
    let gpu =
        GpuSamples { host: "node0".into(), users: [Rank(0)].into(), gauges, ..<_>::default() };
    Profile { gpus: [gpu].into_iter().collect(), ..profile }
}

#[test]
fn idle_time_is_owed_to_io_by_the_workers_share_at_any_width_of_bins() {
    let busy = |layer, percent| (layer, Metric::BUSY, percent);
    let workers = |count: u64| (Layer::PROCESS, Metric::WORKER_TIME, 100 * count);
    let writing = (Layer::POSIX, Metric::WRITERS_BUSY, 30);
    let cases: [(&[_], f64); 7] = [
        (&[], 0.0),
        (&[busy(Layer::POSIX, 60), workers(1)], 60.0),
        (&[busy(Layer::POSIX, 800), workers(8)], 60.0),
        (&[busy(Layer::POSIX, 80), workers(8)], 10.0),
        (&[busy(Layer::POSIX, 110), writing, workers(8)], 40.0),
        (&[busy(Layer::POSIX, 10), busy(Layer::STDIO, 5), workers(1)], 15.0),
        (&[busy(Layer::POSIX, 10), busy(Layer::MPIIO, 15), busy(Layer::CUFILE, 12)], 15.0),
    ];
    for level in [0, 12] {
        for (series, owed) in cases {
            let summary = Desk::with(&trainer(level, series)).json(&["logs/job.iolens"]);
            let gpu = &summary["gpu"]["ranks"][0];
            let seconds = |name: &str| gpu[name].as_f64().unwrap();
            let percent = |name| (1e4 * seconds(name) / seconds("sampled_s")).round() / 100.0;
            assert_eq!(
                (percent("idle_s"), percent("idle_owed_to_io_s")),
                (60.0, owed),
                "{series:?}"
            );
            assert_eq!(gpu["starved_by_io"], owed >= 30.0);
        }
    }
}

#[test]
fn a_starved_gpu_names_page_faults_and_the_network() {
    for (doing, words) in [(Spent::FAULTING, "in page faults"), (Spent::NETWORK, "on the network")]
    {
        let threads = support::training(10, &[6], doing).threads;
        let profile = Profile { threads, ..trainer(0, &[]) };
        let found = analysis::findings::findings(&profile, &analysis::Analysis::of(&profile));
        let finding = found.iter().find(|of| of.code == "gpu-starved").expect("a finding");
        assert!(finding.sentence.contains(words), "{finding:#?}");
    }
}

#[test]
fn nodes_that_were_not_sampled_are_named() {
    let profile = trainer(0, &[]);
    assert!(words(&profile).contains("Not sampled: node1."));
    let summary = Desk::with(&profile).json(&["logs/job.iolens"]);
    assert_eq!(summary["gpu"]["unsampled_hosts"], json!(["node1"]));
    assert_eq!(summary["gpu"]["ranks"].as_array().unwrap().len(), 1);
}
