//! The analysis and the findings of profiles with known figures: the faults that need many ranks,
//! Lustre or a steady clock, and the weighing of findings against each other.

mod support;

use analysis::Analysis;
use analysis::findings::{Finding, Severity, findings};
use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};
use logfile::{
    Component, Event, Kind, Layer, Layout, Metric, NANOS_PER_SECOND as SECOND, Nanos, Profile,
    Rank, Record, Resolution, Row, Trace, bin_width,
};

use support::{Desk, MILLI, START, access, job};

const MIB: u64 = 1 << 20;

/// Consecutive POSIX calls that take `time` together.
fn calls(name: &str, rank: u32, way: Direction, calls: u64, size: u64, time: Nanos) -> Record {
    let record = access(name, Layer::POSIX, rank, way, calls, size);
    let in_order =
        way.pick([SequentialReads, ConsecutiveReads], [SequentialWrites, ConsecutiveWrites]);
    with(
        record,
        &[
            (way.pick(ReadTime, WriteTime), time),
            (in_order[0], calls - 1),
            (in_order[1], calls - 1),
        ],
    )
}

fn with(mut record: Record, counters: &[(Counter, u64)]) -> Record {
    counters.iter().for_each(|&(counter, value)| record.counters[counter] = value);
    record
}

fn plain(targets: impl IntoIterator<Item = u32>) -> Component {
    let targets = targets.into_iter().collect();
    Component { end: u64::MAX, stripe_size: MIB, targets, ..Component::default() }
}

fn striped(
    profile: Profile,
    layouts: impl IntoIterator<Item = (String, Vec<Component>)>,
) -> Profile {
    let layout = |(name, components): (String, _)| Layout { name: name.into(), components };
    let mut layouts: Vec<_> = layouts.into_iter().map(layout).collect();
    layouts.sort_by(Layout::order);
    Profile { layouts: layouts.into_iter().collect(), ..profile }
}

fn found(profile: &Profile) -> Vec<Finding> {
    findings(profile, &Analysis::of(profile))
}

fn codes(profile: &Profile) -> Vec<&'static str> {
    found(profile).iter().map(|finding| finding.code).collect()
}

#[track_caller]
fn assert_stake(finding: &Finding, seconds: f64) {
    assert!((finding.seconds_at_stake / seconds - 1.0).abs() < 0.02, "{finding:#?}");
}

#[test]
fn empty_log_has_no_finding() {
    assert!(codes(&Profile::default()).is_empty());
    let desk = Desk::with(&job(4, 0, vec![]));
    assert_eq!(desk.run(&["diagnose", "--json", "4711"], 0).0, "[]\n");
    assert!(desk.run(&["diagnose", "4711"], 0).0.contains("Nothing to mend was found."));
}

/// 300 files of 30 bytes in one folder, each opened `opens` times.
fn small_files(opens: u64) -> Vec<Finding> {
    let file = |n: u64| {
        let record = calls(&format!("/set/{n:03}"), 0, Write, 1, 30, MILLI / 3);
        with(record, &[(Opens, opens), (MetaTime, 2 * MILLI)])
    };
    found(&job(1, SECOND, (0..300).map(file).collect()))
}

#[test]
fn folder_that_holds_every_file_has_all_of_the_time() {
    let finding = &small_files(1)[0];
    assert_eq!(finding.code, "many-small-files");
    assert_eq!(finding.evidence.lines[0], "Under /set: 300 opens, 100% of this time.");
}

#[test]
fn subfolder_is_named_only_if_it_has_most_of_the_time() {
    let named = |subfolder: fn(u64) -> u64| {
        let file = |n: u64| {
            let record = calls(&format!("/set/{}/{n:03}", subfolder(n)), 0, Write, 1, 30, 1000);
            with(record, &[(Opens, 1), (MetaTime, 2 * MILLI)])
        };
        found(&job(1, SECOND, (0..300).map(file).collect())).remove(0).evidence.files
    };
    assert_eq!(named(|n| n / 60), [b"/set"]);
    assert_eq!(named(|n| n / 240), [&b"/set"[..], b"/set/0"]);
}

/// The number of syncs at fault, where 32 ranks each write `size` bytes and sync, 40 times over.
fn frequent_syncs(size: u64, opens: Counter) -> Option<u64> {
    let records = |rank: u32| {
        let times = [(WriteTime, 5 * SECOND), (SyncTime, 4 * SECOND)];
        let layer = |layer| with(access("/out", layer, rank, Write, 40, size), &times);
        [
            with(layer(Layer::POSIX), &[(Fsyncs, 40)]),
            with(layer(Layer::MPIIO), &[(Syncs, 40), (opens, 1)]),
        ]
    };
    let findings = found(&job(32, 10 * SECOND, (0..32).flat_map(records).collect()));
    findings.iter().find(|of| of.code == "frequent-sync")?.evidence.figures["calls"].as_u64()
}

#[test]
fn collective_sync_counts_once_and_not_for_each_rank() {
    assert_eq!(frequent_syncs(4096, CollectiveOpens), Some(40));
    assert_eq!(frequent_syncs(MIB, CollectiveOpens), None);
    assert_eq!(frequent_syncs(MIB, IndependentOpens), Some(32 * 40));
}

#[test]
fn only_a_job_that_reopens_files_is_told_to_keep_them_open() {
    for (opens, code, advice) in
        [(1, "metadata-bound", "use fewer files"), (50, "frequent-reopen", "Open the file once")]
    {
        let finding = small_files(opens).into_iter().find(|of| of.code == code);
        assert!(finding.unwrap().advice.contains(advice), "{opens} opens");
    }
}

#[test]
fn severity_follows_the_share_of_a_second_as_of_a_day() {
    use Severity::*;
    for run in [SECOND, 86_400 * SECOND] {
        let severity = |thousandths| {
            let file = calls("/a", 0, Write, 10_000, 64, run / 1000 * thousandths);
            found(&job(1, run, vec![file])).first().map(|finding| finding.severity)
        };
        assert_eq!(
            [5, 20, 100, 500].map(severity),
            [None, Some(Note), Some(Warning), Some(Critical)]
        );
    }
}

#[test]
fn ranks_and_layers_do_not_add_up() {
    let records = (0..8).flat_map(|rank| {
        let posix = calls(&format!("/{rank}.h5"), rank, Write, 10_000, 64, 3 * SECOND);
        let mpiio =
            with(Record { layer: Layer::MPIIO, ..posix.clone() }, &[(WriteTime, 4 * SECOND)]);
        let (name, kind) = (format!("/{rank}.h5:/x").into(), Kind::DATASET);
        let dataset = Record { name, kind, layer: Layer::HDF5, ..posix.clone() };
        [posix, mpiio, with(dataset, &[(WriteTime, 5 * SECOND)])]
    });
    let profile = job(8, 10 * SECOND, records.collect());
    let [finding] = &found(&profile)[..] else { panic!("{:?}", codes(&profile)) };
    assert_stake(finding, 5.0);
    assert!(finding.sentence.contains("8 HDF5 datasets") && finding.advice.contains("chunk"));
    let analysis = Analysis::of(&profile);
    assert_eq!((analysis.cost().time(), analysis.cost().bytes()), (40 * SECOND, 8 * 640_000));
}

#[test]
fn seconds_that_an_earlier_finding_holds_are_taken_off() {
    let jumping = with(
        calls("/a", 0, Read, 10_000, 64, SECOND),
        &[(SequentialReads, 4999), (ConsecutiveReads, 0)],
    );
    let profile = job(1, 10 * SECOND, vec![jumping, calls("/b", 0, Read, 10_000, 64, 3 * SECOND)]);
    let [small, random] = &found(&profile)[..] else { panic!("{:?}", codes(&profile)) };
    assert_eq!((small.code, random.code), ("small-reads", "random-access"));
    assert_stake(small, 3.0);
    assert_stake(random, 1.0);
    assert!(small.explained_by.is_empty());
}

#[test]
fn small_reads_are_found_in_any_layer() {
    for layer in [Layer::POSIX, Layer::STDIO, Layer::CUFILE, Layer::USRBIO] {
        let file = |size| Record { layer, ..calls("/a", 0, Read, 10_000, size, SECOND) };
        assert_eq!(codes(&job(1, 2 * SECOND, vec![file(512)])), ["small-reads"], "{layer:?}");
        assert!(codes(&job(1, 2 * SECOND, vec![file(MIB)])).is_empty(), "{layer:?}");
    }
}

#[test]
fn workers_that_overlap_count_once() {
    let width = bin_width(0);
    let mut profile = job(1, 100 * width, vec![calls("/a", 0, Read, 10_000, 64, 200 * width)]);
    let mut rank = profile.ranks.iter().next().unwrap();
    // Eight workers, each in reads for a quarter of its time.
    for (channel, threads) in
        [((Layer::POSIX, Metric::BUSY), 2), ((Layer::PROCESS, Metric::WORKER_TIME), 8)]
    {
        let series = rank.timeline.0.entry(channel).or_default();
        (0..100)
            .for_each(|n| series.add(0, START.0 / width + n, threads * width, Resolution::Rank));
    }
    profile.ranks = [rank].into_iter().collect();
    assert_stake(&found(&profile)[0], 2.5);
}

#[test]
fn independent_calls_come_before_the_small_writes_that_they_cause() {
    let shared = |collective: bool| {
        let records = (0..4).flat_map(|rank| {
            let small = calls("/shared", rank, Write, 4096, 1024, 4 * SECOND);
            let kind = if collective { CollectiveWrites } else { IndependentWrites };
            let mpiio = with(Record { layer: Layer::MPIIO, ..small.clone() }, &[(kind, 4096)]);
            [mpiio, if collective { calls("/shared", rank, Write, 4, MIB, SECOND) } else { small }]
        });
        job(4, 10 * SECOND, records.collect())
    };
    let planted = found(&shared(false));
    assert_eq!(codes(&shared(false)), ["independent-mpiio", "small-writes"]);
    assert_eq!(planted[1].explained_by, ["independent-mpiio"]);
    assert_stake(&planted[0], 4.0 * 64.0 / 65.0);
    assert!(codes(&shared(true)).is_empty());
}

#[test]
fn job_waits_for_its_slowest_rank_beyond_the_median() {
    let ranks = |slowest: u64| {
        let time = |rank| if rank == 17 { slowest } else { 231 } * SECOND;
        let file = |rank| calls(&format!("/{rank}"), rank, Write, 100, MIB, time(rank));
        job(32, 700 * SECOND, (0..32).map(file).collect())
    };
    let [finding] = &found(&ranks(576))[..] else { panic!() };
    assert_eq!(
        finding.sentence,
        "Rank 17 spent 576 s in I/O and the median rank 231 s, so the job waited about 345 s for it."
    );
    assert_eq!((finding.code, &finding.evidence.ranks[..]), ("rank-imbalance", &[Rank(17)][..]));
    assert!(codes(&ranks(250)).is_empty());
    let alone = job(4, SECOND, vec![calls("/all", 0, Write, 100, MIB, 400 * MILLI)]);
    assert!(found(&alone)[0].advice.starts_with("Share the I/O out"));
}

#[test]
fn large_shared_file_wants_more_than_one_target() {
    let over = |targets| {
        let part = |rank| {
            with(calls("/f", rank, Write, 16, 16 * MIB, 8 * SECOND), &[(WriteExtent, 4096 * MIB)])
        };
        let profile = job(16, 10 * SECOND, (0..16).map(part).collect());
        striped(profile, [("/f".into(), vec![plain(0..targets)])])
    };
    let [finding] = &found(&over(1))[..] else { panic!() };
    assert_eq!(finding.code, "narrow-striping");
    assert_stake(finding, 7.5);
    assert!(finding.advice.contains("lfs setstripe -c 16"));
    assert!(codes(&over(16)).is_empty());
}

/// 64 ranks with a file each on one of eight targets.
fn file_per_rank(target: impl Fn(u32) -> u32, time: impl Fn(u32) -> Nanos) -> Profile {
    let file = |rank| calls(&format!("/{rank}"), rank, Write, 64, MIB, time(rank));
    let layouts = (0..64).map(|rank| (format!("/{rank}"), vec![plain([target(rank)])]));
    striped(job(64, 100 * SECOND, (0..64).map(file).collect()), layouts)
}

#[test]
fn slow_target_is_told_from_scatter() {
    let scatter = |rank: u32| (9000 + u64::from(rank * 7919 % 2000)) * MILLI;
    let slow = |rank| if rank % 8 == 5 { 40 * SECOND } else { scatter(rank) };
    let planted = found(&file_per_rank(|rank| rank % 8, slow));
    assert_eq!((planted[0].code, &planted[0].evidence.targets[..]), ("ost-imbalance", &[5][..]));
    assert_stake(&planted[0], 30.0);
    assert_eq!(planted[1].explained_by, ["ost-imbalance"]);
    assert!(codes(&file_per_rank(|rank| rank % 8, scatter)).is_empty());
}

#[test]
fn crowded_target_is_named() {
    let planted =
        found(&file_per_rank(|rank| if rank < 32 { 3 } else { rank % 8 }, |_| 10 * SECOND));
    assert_eq!(planted[0].evidence.targets, [3]);
    assert!(planted[0].sentence.contains("carried 9.0 times the bytes"));
}

#[test]
fn one_stalled_call_is_stuck_and_not_small() {
    let stalled = |slowest| {
        let file = calls("/a", 0, Write, 1000, 4096, slowest + MILLI);
        job(
            1,
            100 * SECOND,
            vec![with(file, &[(SlowestWriteTime, slowest), (SlowestWriteSize, 4096)])],
        )
    };
    let planted = found(&stalled(60 * SECOND));
    assert_eq!((planted[0].code, planted[0].seconds_at_stake), ("stuck-io", 60.0));
    assert!(planted[1..].iter().all(|finding| finding.explained_by == ["stuck-io"]));
    assert!(codes(&stalled(MILLI)).is_empty());
}

#[test]
fn a_minutes_stall_in_a_week_is_told_with_its_time_and_its_ranks() {
    let (week, channel) = (7 * 86_400 * SECOND, (Layer::POSIX, logfile::Metric::STALLED));
    let mut profile = job(40, week, vec![calls("/a", 0, Write, 10, 1 << 20, SECOND)]);
    assert!(codes(&profile).is_empty());
    // The two fall into one bin of the ranks' series.
    let (all, one, start) = (200_000 * SECOND, 200_300 * SECOND, profile.job.start.0);
    let mut whole = logfile::Timeline::default();
    let stalled = std::mem::take(&mut profile.ranks).into_rows().map(|mut rank| {
        for at in [all, one].into_iter().take(if rank.rank.0 == 17 { 2 } else { 1 }) {
            for tenth in (start + at) / (SECOND / 10)..(start + at + 60 * SECOND) / (SECOND / 10) {
                for (timeline, level) in [(&mut whole, 7), (&mut rank.timeline, 15)] {
                    let series = timeline.0.entry(channel).or_default();
                    series.add(level, tenth >> level, SECOND / 10, logfile::Resolution::Job);
                }
            }
        }
        rank
    });
    profile.ranks = stalled.collect();
    profile.timeline.merge(&whole, logfile::Resolution::Job);

    let [finding] = &found(&profile)[..] else { panic!("{:?}", codes(&profile)) };
    assert_eq!((finding.code, finding.seconds_at_stake.round()), ("stuck-io", 60.0));
    let told = finding.evidence.figures["stalls"].as_array().unwrap().iter().map(|stall| {
        ["start_s", "length_s", "ranks"].map(|figure| stall[figure].as_f64().unwrap().round())
    });
    assert_eq!(Vec::from_iter(told), [[200_000.0, 60.0, 40.0], [200_300.0, 60.0, 1.0]]);
    assert!(finding.evidence.lines[1].contains("rank 17 stalled"), "{:?}", finding.evidence.lines);
}

fn loads(profile: &Profile) -> Vec<(u32, u64, u64)> {
    let targets = Analysis::of(profile).targets;
    targets.iter().map(|load| (load.target.index, load.bytes(), load.time())).collect()
}

#[test]
fn composite_layouts_and_mirrors_are_dealt_out_by_range() {
    let moved = |way, components: &[Component]| {
        let profile = job(1, SECOND, vec![calls("/f", 0, way, 8, MIB, 8 * MILLI)]);
        let loads = loads(&striped(profile, [("/f".into(), components.to_vec())]));
        assert!(loads.iter().all(|&(_, bytes, time)| bytes / MIB == time / MILLI));
        loads.into_iter().map(|(target, bytes, _)| (target, bytes / MIB)).collect::<Vec<_>>()
    };
    // The first mebibyte is on the metadata server, and stripe 3 is the second of its round.
    let composite = [
        Component { end: MIB, ..plain([]) },
        Component { start: MIB, end: 3 * MIB, ..plain([9]) },
        Component { start: 3 * MIB, ..plain([1, 2]) },
    ];
    assert_eq!(moved(Write, &composite), [(1, 2), (2, 3), (9, 2)]);
    let mirror = |mirror, flags| Component { mirror, flags, ..plain([mirror]) };
    let mirrored = [mirror(1, 1), mirror(2, 0), mirror(3, 0)];
    assert_eq!(moved(Write, &mirrored), [(2, 8)]);
    assert_eq!(moved(Read, &mirrored), [(2, 4), (3, 4)]);
}

#[test]
fn whole_trace_gives_each_target_its_own_time() {
    let event = |n: u64| {
        let (metric, offset) = (Metric::BYTES_WRITTEN, Some(n * MIB));
        Event { start: START, duration: (1 + n % 2 * 6) * MILLI, metric, offset, length: MIB }
    };
    let traced = |events| {
        let profile = job(1, SECOND, vec![calls("/f", 0, Write, 4, MIB, 16 * MILLI)]);
        let (name, events) = (b"/f".into(), (0..events).map(event).collect());
        let trace = Trace { name, layer: Layer::POSIX, rank: Rank(0), pid: 0, thread: 0, events };
        let profile = Profile { traces: [trace].into_iter().collect(), ..profile };
        loads(&striped(profile, [("/f".into(), vec![plain([0, 1])])]))
    };
    assert_eq!(traced(4), [(0, 2 * MIB, 2 * MILLI), (1, 2 * MIB, 14 * MILLI)]);
    assert_eq!(traced(3), [(0, 2 * MIB, 8 * MILLI), (1, 2 * MIB, 8 * MILLI)]);
}

#[test]
fn folders_hold_all_below_them_and_mere_parents_are_left_out() {
    let files = [("/p/d/a/1", 5), ("/p/d/a/2", 5), ("/p/d/ab/1", 4), ("/p/d/x", 1), ("/q/1", 2)];
    let records = files.map(|(name, time)| calls(name, 0, Read, 1, 1, time * MILLI));
    let folders = Analysis::of(&job(1, SECOND, records.into())).folders;
    let folders: Vec<_> = folders
        .iter()
        .map(|of| (str::from_utf8(&of.name).unwrap(), of.files, of.cost.time() / MILLI))
        .collect();
    assert_eq!(folders, [("/p/d", 4, 15), ("/p/d/a", 2, 10), ("/p/d/ab", 1, 4), ("/q", 1, 2)]);
}
