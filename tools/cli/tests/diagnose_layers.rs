//! The findings that compare one layer with another, and advice that fits the job, on profiles with
//! known figures.

mod support;

use analysis::Analysis;
use analysis::findings::{Finding, Severity, findings};
use analysis::time::Part;
use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};
use logfile::{
    Component, Kind, Layer, Layout, Metric, NANOS_PER_SECOND as SECOND, Nanos, Profile, Rank,
    Record, Resolution, Role, Selections, Series, Shape, Spent, ThreadTimes,
};

use support::{Desk, MILLI, access, set_process_counters};

const MIB: u64 = 1 << 20;

/// A job with its own time series, which are its ranks' together.
fn job(ranks: u32, run_time: Nanos, records: Vec<Record>) -> Profile {
    let mut profile = support::job(ranks, run_time, records);
    for rank in profile.ranks.iter() {
        profile.timeline.merge(&rank.timeline, Resolution::Job);
    }
    profile
}

fn with(mut record: Record, counters: &[(Counter, u64)]) -> Record {
    counters.iter().for_each(|&(counter, value)| record.counters[counter] = value);
    record
}

/// A rank's calls in order, which take `time` together.
fn calls(
    name: &str,
    (layer, rank): (Layer, u32),
    way: Direction,
    [calls, size, time]: [u64; 3],
) -> Record {
    let [spent, forward, consecutive] = way.pick(
        [ReadTime, SequentialReads, ConsecutiveReads],
        [WriteTime, SequentialWrites, ConsecutiveWrites],
    );
    let record = access(name, layer, rank, way, calls, size);
    with(record, &[(spent, time), (forward, calls - 1), (consecutive, calls - 1)])
}

/// A rank's ten collective writes of 16 MiB each.
fn collective(rank: u32, time: Nanos) -> Record {
    let record = calls("/f", (Layer::MPIIO, rank), Write, [10, 16 * MIB, time]);
    with(record, &[(IndependentWrites, 0), (CollectiveWrites, 10), (CollectiveOpens, 1)])
}

fn found(profile: &Profile) -> Vec<Finding> {
    findings(profile, &Analysis::of(profile))
}

fn codes(profile: &Profile) -> Vec<&'static str> {
    found(profile).iter().map(|finding| finding.code).collect()
}

#[track_caller]
fn assert_near(seconds: f64, expected: f64) {
    assert!((seconds / expected - 1.0).abs() < 0.02, "{seconds} is not {expected}");
}

#[test]
fn sieved_writes_are_amplification_and_a_check_of_the_file_is_not() {
    let beneath = |written: u64, read: u64, switches: u64| {
        let records = (0..4).flat_map(|rank| {
            let asked = calls("/f", (Layer::MPIIO, rank), Write, [1, 32 * MIB, 8 * SECOND]);
            let moved = calls("/f", (Layer::POSIX, rank), Write, [written, MIB, 4 * SECOND]);
            let reads = [(Reads, read), (BytesRead, read * MIB), (ReadTime, 3 * SECOND)];
            [asked, with(with(moved, &reads), &[(Switches, switches)])]
        });
        job(4, 10 * SECOND, records.collect())
    };
    let finding = found(&beneath(128, 96, 192)).remove(0);
    assert!(
        finding.sentence.contains("128 MiB written into 512 MiB written and 384 MiB read"),
        "{finding:#?}"
    );
    assert_near(finding.seconds_at_stake, 8.0 * 6.0 / 7.0);
    assert!(finding.advice.contains("MPI_File_write_all"));
    assert!(codes(&beneath(32, 32, 1)).is_empty());
}

/// Reads of `selection` from a dataset of 4096 × 1024 floats, for which HDF5 read `moved` MiB.
fn chunked(chunk: [u64; 2], selection: [u64; 2], moved: u64) -> Profile {
    let bytes = selection[0] * selection[1] * 4;
    let dataset = calls("/f.h5:/x", (Layer::HDF5, 0), Read, [40, bytes, 4 * SECOND]);
    let layout =
        [(Chunk2, chunk[0]), (Chunk1, chunk[1]), (Elements, 4096 * 1024), (ElementSize, 4)];
    let file = calls("/f.h5", (Layer::POSIX, 0), Read, [moved, MIB, SECOND / 10]);
    let records = vec![
        with(file, &[(ReadExtent, 16 * MIB)]),
        with(Record::new("/f.h5", Kind::FILE, Layer::HDF5, Rank(0)), &[(Opens, 1)]),
        // Its name sorts between the file's and the dataset's.
        calls("/f.h5.log", (Layer::POSIX, 0), Write, [1, 10, 1000]),
        Record { kind: Kind::DATASET, ..with(dataset, &layout) },
    ];
    let shape = Shape { bytes, lengths: [selection[0], selection[1], 0, 0, 0], ..Shape::default() };
    let selections = [Selections::new("/f.h5:/x", vec![(shape, 40)])].into_iter().collect();
    Profile { selections, ..job(1, 5 * SECOND, records) }
}

#[test]
fn chunks_that_do_not_fit_are_told_with_the_shape_that_would() {
    let [finding] = &found(&chunked([4096, 32], [1, 1024], 640))[..] else { panic!() };
    assert_eq!(finding.code, "amplification");
    assert_near(finding.seconds_at_stake, 4.0);
    assert!(finding.advice.contains("chunks of 1 × 1024,"), "{finding:#?}");
    assert!(finding.advice.contains("chunk cache of over 16.0 MiB"), "{finding:#?}");

    let tiny = found(&chunked([64, 1024], [64, 1], 10)).remove(0);
    assert_eq!(tiny.evidence.figures["advised_chunk"], serde_json::json!([64, 64]));
    assert!(
        finding.evidence.lines.iter().any(|line| line.contains("3.90 s computing in the library"))
    );
    // Chunks that fit, and chunks that the cache held while all their rows were read.
    assert!(codes(&chunked([64, 1024], [64, 1024], 10)).is_empty());
    assert!(codes(&chunked([4096, 32], [102, 1024], 16)).is_empty());
}

#[test]
fn chunks_that_compress_well_are_amplified_by_what_is_unpacked() {
    // Each of the 40 calls unpacks all 16 MiB, which are 100 KiB in the file.
    let mut profile = chunked([4096, 32], [1, 1024], 4);
    let shrunk = |of: Record| match of.layer == Layer::POSIX && of.name == b"/f.h5" {
        true => with(of, &[(ReadExtent, 4 * MIB / 40)]),
        false => of,
    };
    profile.records = profile.records.iter().map(shrunk).collect();
    let finding = found(&profile).remove(0);
    assert_near(finding.evidence.figures["factor"].as_f64().unwrap(), 4096.0);
    assert!(finding.sentence.contains("(about 640 MiB unpacked)"), "{finding:#?}");
}

/// Ten seconds, of which HDF5's calls take nine. POSIX's take one of those, and the thread is on a
/// core for `running` of them.
fn in_hdf5(running: u64) -> Profile {
    let closing = [(Opens, 1), (MetaTime, 9 * SECOND)];
    let records = vec![
        calls("/f.nc", (Layer::POSIX, 0), Write, [10, MIB, SECOND]),
        with(Record::new("/f.nc", Kind::FILE, Layer::HDF5, Rank(0)), &closing),
    ];
    let mut profile = job(1, 10 * SECOND, records);
    let (start, end) = (profile.job.start, profile.job.end);
    let evenly = |seconds: u64| {
        let mut series = Series::default();
        series.spread(start, end, seconds * SECOND, Resolution::Rank);
        series
    };
    let mut rank = profile.ranks.iter().next().unwrap();
    rank.timeline.0.extend(
        [(Layer::POSIX, 1), (Layer::HDF5, 9)]
            .map(|(layer, time)| ((layer, Metric::BUSY), evenly(time))),
    );
    let series = [(Spent::FILES, 9), (Spent::USER, running)]
        .map(|(spent, time)| ((Role::LEAD, spent), evenly(time)));
    profile.ranks = [rank].into_iter().collect();
    profile.threads = [ThreadTimes { rank: Rank(0), series: series.into() }].into_iter().collect();
    profile
}

#[test]
fn a_librarys_computing_is_neither_waiting_nor_metadata() {
    let profile = in_hdf5(9);
    let analysis = Analysis::of(&profile);
    let parts = analysis.time().unwrap().1.parts;
    assert_near(analysis.waited() as f64, 1e9);
    assert_near(parts[Part::Files] as f64, 1e9);
    assert_near(parts[Part::Compute] as f64, 9e9);
    assert!(codes(&profile).is_empty());
    assert!(analysis.library_time().unwrap().starts_with("HDF5 itself computed for 8.00 s"));
    // A library that is not on a core waits for something that no hook saw.
    assert_near(Analysis::of(&in_hdf5(0)).waited() as f64, 9e9);
}

#[test]
fn ranks_that_wait_in_collective_calls_name_the_late_one() {
    let waiting = |wait: u64| {
        let records = (0..4).flat_map(|rank| {
            let time = SECOND + if rank == 2 { 0 } else { wait };
            [
                collective(rank, time),
                calls("/f", (Layer::POSIX, rank), Write, [10, 16 * MIB, SECOND]),
            ]
        });
        job(4, 10 * SECOND, records.collect())
    };
    let profile = waiting(6 * SECOND);
    let [finding] = &found(&profile)[..] else { panic!("{:?}", codes(&profile)) };
    assert_eq!((finding.code, &finding.evidence.ranks[..]), ("late-rank", &[Rank(2)][..]));
    assert_near(finding.seconds_at_stake, 6.0);
    assert_eq!(Analysis::of(&profile).waited(), SECOND);
    assert!(codes(&waiting(100 * MILLI)).is_empty());
}

#[test]
fn ranks_that_are_late_by_turns_all_wait_for_longer_than_storage_explains() {
    // Four ranks have a second each on storage, and 160 MiB whose exchange may take 3.37 s.
    let waiting = |wait: u64| {
        let beneath = |rank| calls("/f", (Layer::POSIX, rank), Write, [10, 16 * MIB, SECOND]);
        let records = (0..4).flat_map(|rank| [collective(rank, SECOND + wait), beneath(rank)]);
        job(4, 100 * SECOND, records.collect())
    };
    let [finding] = &found(&waiting(60 * SECOND))[..] else { panic!() };
    assert_eq!(finding.code, "late-rank");
    assert_near(finding.seconds_at_stake, 60.0 - 4.0 - 3.37);
    assert!(codes(&waiting(7 * SECOND)).is_empty());
}

#[test]
fn one_aggregator_is_named_and_several_are_no_imbalance() {
    let through = |aggregators: u32| {
        let each = [80 / u64::from(aggregators), 16 * MIB, 8 * SECOND];
        let beneath = (0..aggregators).map(|rank| calls("/f", (Layer::POSIX, rank), Write, each));
        job(
            8,
            10 * SECOND,
            (0..8).map(|rank| collective(rank, 8 * SECOND)).chain(beneath).collect(),
        )
    };
    let [finding] = &found(&through(1))[..] else { panic!("{:?}", codes(&through(1))) };
    assert_eq!((finding.code, finding.severity), ("single-aggregator", Severity::Critical));
    // The job has two nodes.
    assert_near(finding.seconds_at_stake, 4.0);
    assert!(finding.sentence.starts_with("Rank 0 alone") && finding.advice.contains("cb_nodes=2"));
    assert!(codes(&through(2)).is_empty());
}

#[test]
fn on_lustre_alignment_goes_by_the_stripe() {
    // 1,000 calls of 1 MiB from `offset` on, of which `unaligned` were not at a multiple of 4 MiB.
    let advice = |offset: u64, unaligned: u64| {
        let counters = [
            (FileAlignment, 4 * MIB),
            (FileUnaligned, unaligned),
            (WriteExtent, 1000 * MIB + offset),
        ];
        let part = |rank| {
            with(calls("/f", (Layer::POSIX, rank), Write, [1000, MIB, 5 * SECOND]), &counters)
        };
        let targets = (0..16).collect();
        let component =
            Component { end: u64::MAX, stripe_size: MIB, targets, ..Component::default() };
        let layouts =
            [Layout { name: b"/f".into(), components: vec![component] }].into_iter().collect();
        let profile = Profile { layouts, ..job(2, 10 * SECOND, (0..2).map(part).collect()) };
        found(&profile).into_iter().find(|of| of.code == "misaligned").map(|of| of.advice)
    };
    assert_eq!(advice(0, 750), None);
    assert_eq!(advice(100, 750), None, "only the last call is cut short");
    assert!(advice(100, 1000).unwrap().contains("multiples of 1 MiB"));
}

#[test]
fn a_log_with_a_skipped_module_is_not_cleared() {
    let mut profile = job(1, SECOND, vec![]);
    set_process_counters(&mut profile, &[(SkippedModules, 2)]);
    let desk = Desk::with(&profile);
    for view in ["diagnose", "summary"] {
        let screen = desk.run(&[view, "4711"], 0).0.replace('\n', " ");
        assert!(screen.contains("2 modules that iolens does not read"), "{screen}");
        assert!(!screen.contains("Nothing to mend") && !screen.contains("Findings: none."));
    }
}

/// The first advice to a job without MPI.
fn advice(program: &str, ranks: u32, record: Record) -> String {
    let mut profile = job(ranks, 2 * SECOND, vec![record]);
    profile.job.command.without_mpi = true;
    profile.job.command.arguments = vec![program.into()];
    found(&profile).remove(0).advice
}

#[test]
fn advice_goes_by_the_format_and_then_by_the_language() {
    // A format's library reads an index, and then goes back to the data.
    let small = |name| {
        with(
            calls(name, (Layer::POSIX, 0), Read, [10_000, 512, SECOND]),
            &[(ConsecutiveReads, 9_998)],
        )
    };
    for (name, word) in [
        ("/d/a.parquet", "row group"),
        ("/d/a.zarr/0.0", "Zarr chunk"),
        ("/d/a/c/0/12", "Zarr chunk"),
        ("/d/a.h5", "H5Pset_chunk"),
        ("/d/a.nc", "nccopy"),
        ("/d/shard-0.tar", "archive"),
        ("/d/a.duckdb", "database"),
        ("/d/model.pt", "tensor"),
    ] {
        let advice = advice("python3", 1, small(name));
        assert!(advice.contains(word) && !advice.contains("buffering="), "{name}: {advice}");
    }
    assert!(advice("/bin/python3.12", 1, small("/d/a")).contains("buffering="));
    assert!(!advice("duckdb", 1, small("/d/a")).contains("buffering="));
}

#[test]
fn a_file_that_is_only_copied_gets_no_advice_about_its_format_or_its_alignment() {
    for name in ["/d/a.parquet", "/d/a.h5", "/d/a.sqlite"] {
        let record = calls(name, (Layer::POSIX, 0), Read, [10_000, 10_240, SECOND]);
        let record = with(record, &[(FileAlignment, 4096), (FileUnaligned, 5_000)]);
        assert_eq!(codes(&job(1, 2 * SECOND, vec![record.clone()])), ["small-reads"]);
        assert!(advice("tar", 1, record).contains("block or buffer size"), "{name}");
    }
}

#[test]
fn a_classic_netcdf_file_that_is_read_in_order_is_told_of_its_buffer() {
    let blocks = calls("/a.nc", (Layer::POSIX, 0), Read, [10_000, 8192, SECOND]);
    // The library looks at the file's first bytes through a stream.
    let records = vec![blocks, calls("/a.nc", (Layer::STDIO, 0), Read, [1, 8, 1000])];
    assert!(found(&job(1, 2 * SECOND, records))[0].advice.contains("nc__open"));
    let written = calls("/a.nc", (Layer::POSIX, 0), Write, [10_000, 8192, SECOND]);
    assert!(advice("ncks", 1, with(written, &[(Reads, 10_000)])).contains("nc__create"));
}

#[test]
fn a_database_is_told_of_transactions_only_if_it_writes_its_pages_again() {
    let written = |extent| {
        let record = calls("/a.sqlite", (Layer::POSIX, 0), Write, [10_000, 4096, SECOND]);
        advice("sqlite3", 1, with(record, &[(ConsecutiveWrites, 9_000), (WriteExtent, extent)]))
    };
    assert!(written(10_000 * 4096).contains("page_size"));
    assert!(written(100 * 4096).contains("COMMIT"));
}

#[test]
fn an_hdf5_file_that_is_flushed_for_each_record_is_told_so() {
    let first_advice = |flushes| {
        let file = Record::new("/f.h5", Kind::FILE, Layer::HDF5, Rank(0));
        let records = vec![
            calls("/f.h5", (Layer::POSIX, 0), Write, [10_000, 512, SECOND]),
            with(file, &[(Opens, 1), (Flushes, flushes)]),
        ];
        found(&job(1, 2 * SECOND, records)).remove(0).advice
    };
    assert!(first_advice(3000).contains("H5Fflush") && !first_advice(1).contains("H5Fflush"));
}

#[test]
fn tiny_parquet_files_are_too_many_and_have_no_fault_of_row_groups() {
    let file =
        |at| calls(&format!("/d/k={at}/0.parquet"), (Layer::POSIX, 0), Write, [20, 100, MILLI]);
    let [finding] = &found(&job(1, 2 * SECOND, (0..1000).map(file).collect()))[..] else {
        panic!()
    };
    assert_eq!(finding.code, "many-small-files");
    assert_near(finding.seconds_at_stake, 1.0);
}

#[test]
fn few_calls_that_fall_into_many_are_told_what_they_do_not_do_yet() {
    let first = |above: fn(u32) -> Record| {
        let beneath = |rank| calls("/f", (Layer::POSIX, rank), Write, [40_960, 4096, SECOND]);
        found(&job(2, 2 * SECOND, (0..2).flat_map(|rank| [above(rank), beneath(rank)]).collect()))
            .remove(0)
    };
    let finding = first(|rank| calls("/f", (Layer::MPIIO, rank), Write, [10, 16 * MIB, SECOND]));
    assert_eq!(finding.code, "independent-mpiio");
    assert!(finding.sentence.contains("pieces of 4.00 KiB"), "{finding:#?}");
    assert!(first(|rank| collective(rank, SECOND)).advice.contains("collective already"));
}

#[test]
fn an_aggregators_small_writes_are_to_be_mended_before_its_being_the_only_one() {
    let beneath = calls("/f", (Layer::POSIX, 0), Write, [81_920, 4096, SECOND]);
    let profile = job(2, 2 * SECOND, vec![collective(0, SECOND), collective(1, SECOND), beneath]);
    assert_eq!(codes(&profile), ["small-writes", "single-aggregator"]);
}

#[test]
fn a_job_without_mpi_is_not_told_to_use_mpi_io() {
    let saved = |name| calls(name, (Layer::POSIX, 0), Write, [100, MIB, SECOND]);
    assert!(advice("python", 4, saved("/model.pt")).contains("torch.distributed.checkpoint"));
    assert!(!advice("python", 4, saved("/model")).contains("MPI"));
}

#[test]
fn a_journal_that_is_made_anew_is_not_reopened() {
    let opened = |removals| {
        let record = calls("/a", (Layer::POSIX, 0), Write, [1000, 100, MILLI]);
        let counters = [(Opens, 1000), (Unlinks, removals), (MetaTime, SECOND)];
        codes(&job(1, 2 * SECOND, vec![with(record, &counters)]))
    };
    assert_eq!([opened(0), opened(1000)], [["frequent-reopen"], ["metadata-bound"]]);
}
