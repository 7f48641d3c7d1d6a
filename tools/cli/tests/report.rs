//! The report of profiles whose every figure is known by construction. The browser's view of it is
//! in `tests/views/test_report.py`.

mod support;

use std::collections::BTreeMap;
use std::fs;

use base::logs::Log;
use logfile::{
    Counter, Direction, Layer, Metric, NANOS_PER_SECOND, Profile, Rank, RankProfile, Record,
    Resolution, Series, Spent, WallTime, bin_width,
};
use serde_json::Value;

use support::{Desk, MILLI, START, access, job, mixed, training};

const MOST_BYTES: usize = 5_000_000;
const LAYERS: &[Layer] = Layer::OF_FILES;

/// The page, which must be small enough, and its data.
fn report(profile: Profile) -> (String, Value) {
    let page =
        views::report::render(&Log { path: "job.iolens".into(), profile, origin: None }, None);
    let page = page.unwrap();
    assert!(page.len() < MOST_BYTES, "{} bytes", page.len());
    let data = page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    let data = serde_json::from_str(data).unwrap();
    (page, data)
}

fn unpack(text: &Value) -> Vec<f64> {
    let digits = ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['+', '/']);
    let digits: BTreeMap<_, _> = digits.zip(0u32..).collect();
    let bits = |four: &[u8]| four.iter().fold(0, |bits, &of| bits << 6 | digits[&char::from(of)]);
    let fours = text.as_str().unwrap().as_bytes().chunks(4);
    fours.map(|four| f32::from_bits(bits(four) << 7).into()).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The file table's names and bytes read, by folder.
fn folders(data: &Value) -> BTreeMap<&str, (u64, u64)> {
    let mut folders = BTreeMap::<_, (u64, u64)>::new();
    for row in list(&data["files"]["rows"]) {
        let folder = &data["files"]["folders"][row[0].as_u64().unwrap() as usize];
        let (names, read) = folders.entry(folder.as_str().unwrap()).or_default();
        *names += row[5].as_u64().unwrap().max(1);
        *read += row[6][3].as_u64().unwrap();
    }
    folders
}

/// A job of one rank with these records, which come in order and are never all in memory.
fn with_files(records: impl Iterator<Item = Record>) -> Profile {
    let own = access("/own", Layer::POSIX, 0, Direction::Read, 1, 1);
    Profile { records: records.collect(), ..job(1, 1000 * MILLI, vec![own]) }
}

#[test]
fn page_is_named_after_the_log_and_never_replaces_it() {
    let desk = Desk::with(&mixed());
    assert_eq!(desk.run(&["report"], 0).0, "job.html\n");
    let page = fs::read_to_string(desk.path("job.html")).unwrap();
    assert!(page.contains(r"in\\xff\\x0a\\x1b") && page.contains("4711.0 (slurm)"));
    let (_, error) = desk.run(&["report", "-o", "logs/job.iolens"], 1);
    assert!(error.contains("logs/job.iolens is the log itself"), "{error}");
}

#[test]
fn job_without_io_time_or_ranks_gets_a_page_that_says_so() {
    for profile in [job(4, 1000 * MILLI, Vec::new()), Profile::default()] {
        let (page, data) = report(profile);
        assert!(page.contains("No I/O was counted") && !page.contains("NaN%"));
        assert!(data["heat"].is_null() && data["files"].is_null());
    }
}

#[test]
fn finding_that_names_a_file_keeps_it_text() {
    let tiny = access("/d/<script>", Layer::POSIX, 0, Direction::Write, 10_000, 8);
    let (page, _) = report(job(1, 11_000 * MILLI, vec![tiny]));
    let findings =
        page.split_once(r#"id="findings""#).unwrap().1.split_once("</section>").unwrap().0;
    assert!(findings.contains("small-writes") && findings.contains("/d/&#60;script&#62;"));
    assert_eq!(page.matches("<script").count(), 2);
}

#[test]
fn hundred_thousand_ranks_are_binned_and_their_straggler_shows() {
    const RANKS: u32 = 100_000;
    let mut profile = job(1, 25_000 * MILLI, Vec::new());
    let (template, first_bin) = (profile.ranks.iter().next().unwrap(), START.0 / bin_width(0));
    let rank = |rank: u32| {
        let mut of = RankProfile { rank: Rank(rank), ..template.clone() };
        // The first ranks use every layer, so that the page has all the maps that it can have.
        for &layer in &LAYERS[..if rank < 10 { LAYERS.len() } else { 1 }] {
            let time = if rank == 77_777 { 9000 * MILLI } else { MILLI };
            let totals = [(Counter::BytesRead, 4096), (Counter::ReadTime, time)];
            of.totals.insert(layer, totals.into_iter().collect());
            for &metric in &[Metric::BYTES_READ, Metric::BYTES_WRITTEN, Metric::BUSY]
                [..if rank < 10 { 3 } else { 1 }]
            {
                let series = of.timeline.0.entry((layer, metric)).or_default();
                let amount = if rank == 77_777 { 5000 } else { 4096 };
                series.add(0, first_bin + u64::from(rank / 2048), amount, Resolution::Rank);
            }
        }
        of
    };
    (profile.job.ranks, profile.ranks) = (RANKS, (0..RANKS).map(rank).collect());
    let (page, data) = report(profile);

    let each = data["heat"]["ranks_per_row"].as_u64().unwrap() as usize;
    assert!(each <= 512 && page.contains(&format!("room for one row to {each} ranks")));
    assert_eq!(list(&data["heat"]["maps"]).len(), LAYERS.len());
    let grid = &data["heat"]["maps"][0]["read"];
    assert_eq!(unpack(&grid["wholes"])[77_776..77_779], [4096.0, 5000.0, 4096.0]);
    let (cells, places, columns) = (unpack(&grid["cells"]), unpack(&grid["places"]), 250);
    assert_eq!(cells.len(), (RANKS as usize).div_ceil(each) * (columns + 1));
    for (at, (cell, place)) in cells.into_iter().zip(places).enumerate() {
        let (row, column) = (at / (columns + 1), at % (columns + 1));
        let highest =
            if row == 77_777 / each { (5000.0, (77_777 % each) as f64) } else { (4096.0, 0.0) };
        let is_used = column == row * each / 2048 || column == columns;
        assert_eq!((cell, place), if is_used { highest } else { (0.0, 0.0) }, "{row}, {column}");
    }
    assert_eq!(unpack(&grid["sums"])[0], 4096.0 * 2048.0);

    assert!(page.contains("Each column is the slowest of 196 ranks."));
    let columns = list(&data["rank_times"]["views"][0]["columns"]);
    let slow: Vec<_> = columns.iter().filter(|of| of["values"][0] == 9.0).collect();
    assert_eq!(slow.len(), 1);
    assert_eq!(slow[0]["name"], "Rank 77,777, the slowest of 77,616–77,811");
}

#[test]
fn thousand_ranks_keep_their_rows_and_the_page_opens_where_one_stands_out() {
    // All ranks write alike through MPI-IO, and rank 700 passes a tenth of that on.
    let mut records: Vec<_> =
        (0..1000).map(|rank| access("/a", Layer::MPIIO, rank, Direction::Write, 1, 100)).collect();
    records.push(access("/a", Layer::POSIX, 700, Direction::Write, 1, 10_000));
    let (_, data) = report(job(1000, 25_000 * MILLI, records));
    let [posix, mpiio] = list(&data["heat"]["maps"]) else { panic!("{}", data["heat"]) };
    assert_eq!((&data["heat"]["ranks_per_row"], &posix["layer"]), (&1.into(), &"POSIX".into()));
    assert_eq!(list(&posix["written"]["rows"]), [700]);
    assert_eq!(unpack(&posix["written"]["cells"]).last(), Some(&10_000.0));
    assert_eq!(list(&mpiio["written"]["rows"]).len(), 1000);
}

#[test]
fn files_that_are_read_now_and_then_are_named_by_their_folder() {
    let second = |second: u64| START.0 + second * 1000 * MILLI;
    let read = |name: &str, calls, from, until| {
        let mut file = access(name, Layer::POSIX, 0, Direction::Read, calls, 1);
        (file.counters[Counter::FirstRead], file.counters[Counter::LastRead]) =
            (second(from), second(until));
        file
    };
    let files = vec![read("/set/a", 2, 0, 9), read("/set/b", 2, 1, 9), read("/stream", 500, 4, 6)];
    let mut profile = job(1, 10_000 * MILLI, files);
    let series = profile.timeline.0.entry((Layer::POSIX, Metric::BYTES_READ)).or_default();
    series.spread(START, WallTime(second(8)), 1000, Resolution::Job);
    let moments = report(profile).1["moments"].take();
    let named = |bin: usize| {
        let name = |of: &Value| moments["names"][of[0].as_u64().unwrap() as usize].as_str();
        Vec::from_iter(list(&moments["read"][bin][1]).iter().filter_map(name))
    };
    assert_eq!(named(0), ["/set/a"]);
    assert_eq!(named(5), ["/set/a (perhaps)"]);
    assert_eq!(named(50), ["/stream", "/set/* (some of these)"]);
    assert!(named(85).is_empty());
}

#[test]
fn account_of_many_ranks_is_that_of_the_one_that_lost_most_and_their_mean() {
    let mut waits = [2; 400];
    (waits[7], waits[8], waits[9], waits[10]) = (8, 0, 0, 0);
    let (page, data) = report(training(10, &waits, Spent::FAULTING));
    assert!(page.contains("rank 7, which lost most: waiting for its workers 80%, computing 20%."));
    assert!(data["account"].to_string().len() < 10_000);
    let views = list(&data["account"]["views"]);
    assert_eq!(views[1]["label"], "Mean of 400 ranks");
    // The bins are those of the first, the sixth and the tenth second.
    for (view, share, expected) in [(0, "80%", [1.0, 1.0, 0.0]), (1, "20%", [0.9925, 0.0025, 0.0])]
    {
        let [band] = list(&views[view]["workers"]) else { panic!("{}", views[view]) };
        assert_eq!((&band["key"], &band["share"]), (&"page_faults".into(), &share.into()));
        let (waiting, computing) = (unpack(&band["values"]), &views[view]["parts"][0]["values"]);
        for (bin, expected) in [5, 55, 95].into_iter().zip(expected) {
            assert!((waiting[bin] - expected).abs() < 1e-4, "{waiting:?}");
        }
        assert!(waiting.iter().zip(unpack(computing)).all(|(a, b)| (a + b - 1.0).abs() < 1e-4));
    }
    assert!(report(mixed()).1["account"].is_null());
}

/// A thousand folders of `each` files.
fn assert_costliest_and_exact_sums_by_folder(each: u64) {
    let mut file = access("", Layer::POSIX, 0, Direction::Read, 1, 100);
    let (page, data) = report(with_files((0..1000 * each).map(|at| {
        file.name = format!("/set/{:03}/{:03}.jpg", at / each, at % each).into();
        file.counters[Counter::ReadTime] =
            if at == 654 * each + 7 { 500 * MILLI } else { at % 997 };
        file.clone()
    })));
    let all = text::count(1000 * each);
    assert!(page.contains(&format!("The costliest 5,000 of {all} entries")));
    assert_eq!(data["files"]["rows"][0][1], "007.jpg");
    let folders = folders(&data);
    assert_eq!(folders.len(), 1000);
    assert!(folders.values().all(|&sums| sums == (each, 100 * each)));
}

#[test]
fn many_files_keep_the_costliest_and_exact_sums_by_folder() {
    assert_costliest_and_exact_sums_by_folder(20);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation; use cargo test --release")]
fn million_files_do_so_too() {
    assert_costliest_and_exact_sums_by_folder(1000);
}

#[test]
fn countless_folders_with_long_names_fold_into_their_ancestors() {
    let long = "<".repeat(200);
    let (page, data) = report(with_files((0..20_000).map(|at| {
        let name = format!("/set/{}/{at:05}{long}/{long}", at / 10_000);
        access(name, Layer::POSIX, 0, Direction::Read, 1, 100)
    })));
    assert!(page.contains("are added up in turn"));
    let folders = folders(&data);
    assert!(folders.contains_key("/set/1/…/"), "{:?}", folders.last_key_value());
    let all = folders.values().fold((0, 0), |all, of| (all.0 + of.0, all.1 + of.1));
    assert_eq!(all, (20_000, 2_000_000));
}

#[test]
fn minute_of_stall_shows_in_a_week() {
    const LEVEL: u8 = 7;
    let week = 7 * 86_400 * NANOS_PER_SECOND;
    let mut profile = job(1, week, vec![access("/a", Layer::POSIX, 0, Direction::Read, 1, 1)]);
    let (mut series, first) = (Series::default(), START.0 / bin_width(LEVEL));
    for bin in (0..=week / bin_width(LEVEL)).filter(|bin| !(30_000..30_004).contains(bin)) {
        series.add(LEVEL, first + bin, 128 << 20, Resolution::Job);
    }
    profile.timeline.0.insert((Layer::POSIX, Metric::BYTES_READ), series);
    let (_, data) = report(profile);
    let rates = unpack(&data["tracks"][0]["lines"][0]["values"]);
    assert_eq!(rates.iter().filter(|&&rate| rate == 0.0).count(), 4);
    assert_eq!(rates[100], f64::from(10 << 20), "128 MiB in 12.8 s");
}
