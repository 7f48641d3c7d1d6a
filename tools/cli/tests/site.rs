//! `iolens site`, `export --append` and the options of `jobs`, on logs whose figures are set.
//! `tests/site` has real runs, kills, a generated month and the SQL engines.

mod support;

use std::fs;

use logfile::{
    Activity, Allocation, CallKind, Calls, Counter, DeviceRecord, Direction, Layer, Mount, Nanos,
    Profile, Rank, Spent, WallTime,
};
use serde_json::{Value, json};
use support::{Desk, MILLI, START, access, job, training};

const SECOND: Nanos = 1000 * MILLI;
const HOUR: Nanos = 3600 * SECOND;
/// The midnight after [`START`], in UTC.
const MIDNIGHT: u64 = 1_700_006_400 * SECOND;

fn scratch() -> Mount {
    Mount { path: "/scratch".into(), fs_type: "lustre".into() }
}

fn named(mut log: Profile, user: &str, id: u64, step: Option<u32>, program: &str) -> Profile {
    let identity = &mut log.job.identity;
    (identity.user, identity.uid) = (user.into(), user.bytes().map(u32::from).sum());
    let scheduler = identity.scheduler.as_mut().unwrap();
    (scheduler.job_id, scheduler.step) = (id.to_string(), step);
    log.job.command.arguments = vec![program.into()];
    log.job.mounts.insert(scratch());
    log
}

fn moved(mut log: Profile, start: u64) -> Profile {
    let run_time = log.job.run_time();
    (log.job.start, log.job.end) = (WallTime(start), WallTime(start + run_time));
    log
}

/// Two ranks on two nodes for an hour, of which each spends `seconds` on writes of `size` bytes.
fn writer(seconds: u64, size: u64) -> Profile {
    let file = |rank| {
        access(
            format!("/scratch/{rank}"),
            Layer::POSIX,
            rank,
            Direction::Write,
            seconds * 1000,
            size,
        )
    };
    job(2, HOUR, vec![file(0), file(1)])
}

/// A rank with a GPU that waits so many of its seconds for a worker that computes.
fn loading(seconds: u64, waiting: u64) -> Profile {
    let (rank, layer, activity) = (Rank(0), Layer::CUDA, Activity::HOST_TO_DEVICE);
    let (identity, figures, bytes) = Default::default();
    let copies = DeviceRecord { rank, layer, device: Some(0), activity, identity, figures, bytes };
    Profile {
        devices: [copies].into_iter().collect(),
        ..training(seconds, &[waiting], Spent::RUNNING)
    }
}

fn put(desk: &Desk, name: &str, log: &Profile) {
    desk.put(&format!("logs/{name}.iolens"), &log.to_bytes(), 0);
}

fn json(desk: &Desk, arguments: &[&str]) -> Value {
    serde_json::from_str(&desk.run(&[arguments, &["--json"]].concat(), 0).0).unwrap()
}

/// These fields of each row, with hours to six places.
fn fields(rows: &Value, names: &[&str]) -> Value {
    let round = |value: &Value| match value.as_f64().filter(|_| value.is_f64()) {
        Some(number) => json!((number * 1e6).round() / 1e6),
        None => value.clone(),
    };
    let row = |row: &Value| Value::from_iter(names.iter().map(|&name| round(&row[name])));
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_job_counts_once_however_many_logs_it_has() {
    let desk = Desk::new();
    let held = Allocation { account: "physics".into(), nodes: 2, gpus: 8, ..Allocation::default() };
    let logs = [
        (job(1, HOUR, vec![]), None, "sh"),
        (writer(1800, 16), Some(0), "sim"),
        (writer(1800, 16), Some(1), "sim"),
    ];
    for (at, (mut log, step, program)) in logs.into_iter().enumerate() {
        log.job.allocation = held.clone();
        put(&desk, &format!("ada{at}"), &named(log, "ada", 1, step, program));
    }
    desk.run(&["darshan", "logs/ada1.iolens", "-o", "logs/copy.darshan"], 0);
    put(&desk, "bob", &named(writer(900, 1 << 20), "bob", 2, Some(0), "big"));

    let names = ["key", "jobs", "node_hours", "gpu_hours", "lost_node_hours", "lost_gpu_hours"];
    let rows = |by| fields(&json(&desk, &["site", "--by", by])["rows"], &names);
    assert_eq!(
        rows("user"),
        json!([["ada", 1, 2.0, 8.0, 1.0, 4.0], ["bob", 1, 2.0, 0.0, 0.5, 0.0]])
    );
    assert_eq!(rows("account")[0], json!(["physics", 1, 2.0, 8.0, 1.0, 4.0]));
    assert_eq!(rows("program")[0], json!(["sim", 1, 2.0, 8.0, 1.0, 4.0]));
    assert_eq!(rows("mount"), json!([["/scratch", 2, 4.0, 8.0, 1.5, 4.0]]));

    let site = json(&desk, &["site", "logs"]);
    let calls = fields(&site["worth_a_call"], &["job_id", "program", "finding"]);
    let code = &json(&desk, &["diagnose", "logs/ada1.iolens"])[0]["code"];
    assert!(code.is_string());
    assert_eq!(calls, json!([["1", "sim", code], ["2", "big", null]]));
    let bytes = fields(&site["mounts"][0]["most_bytes"], &["key", "bytes_written"]);
    assert_eq!(bytes, json!([["bob", 1_800_000u64 << 20], ["ada", 4 * 1_800_000 * 16]]));
    let opens = fields(&site["mounts"][0]["most_metadata_calls"], &["key", "metadata_calls"]);
    assert_eq!(opens, json!([["ada", 4], ["bob", 2]]));
    assert!(site["notes"].to_string().contains("iolens logs too: 1."));
}

#[test]
fn findings_about_the_same_seconds_share_them() {
    // One of eight ranks makes all the small writes, which is an imbalance too.
    let file = access("/scratch/a", Layer::POSIX, 0, Direction::Write, 1_800_000, 16);
    let desk = Desk::with(&job(8, HOUR, vec![file]));
    let found = json(&desk, &["diagnose"]);
    let stakes =
        found.as_array().unwrap().iter().map(|it| it["seconds_at_stake"].as_f64().unwrap());
    assert!(stakes.sum::<f64>() > 3000.0, "{found}");
    let site = json(&desk, &["site"]);
    let lost = site["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["lost_node_hours"].as_f64().unwrap());
    assert!((lost.sum::<f64>() - 1.0).abs() < 1e-6, "{site}");
    assert_eq!(site["findings"][0]["key"], found[0]["code"]);
}

#[test]
fn a_slow_loader_loses_hours_without_any_file_call() {
    let site = json(&Desk::with(&loading(3600, 2700)), &["site"]);
    assert_eq!(site["findings"][0]["key"], "loader-cpu");
    assert!((0.7..=0.7501).contains(&site["total"]["lost_node_hours"].as_f64().unwrap()), "{site}");
}

/// Four users each run a job in each of 48 hours, and stat 100 names a minute. `factor` gives a
/// user's slowdown in a minute since midnight.
fn two_days(factor: impl Fn(&str, u64) -> u64) -> Desk {
    let desk = Desk::new();
    for (hour, (at, user)) in
        (0..48).flat_map(|hour| (1..).zip(["a", "b", "c", "d"]).map(move |it| (hour, it)))
    {
        let log = named(job(1, HOUR, vec![]), user, 10 * hour + at, Some(0), user);
        let mut log = moved(log, MIDNIGHT + hour * HOUR);
        for minute in 60 * hour..60 * (hour + 1) {
            let calls = Calls::of(100, at * at * MILLI * factor(user, minute), 0);
            log.loads.add(
                &scratch(),
                CallKind::STAT,
                WallTime(MIDNIGHT + (60 * minute + 30) * SECOND),
                &calls,
            );
        }
        put(&desk, &format!("{user}{hour}"), &log);
    }
    desk
}

#[test]
fn an_incident_across_midnight_is_one_and_names_who_loaded_the_file_system() {
    let minutes = 23 * 60 + 40..24 * 60 + 20;
    let desk = two_days(|_, minute| if minutes.contains(&minute) { 10 } else { 1 });
    let (start, end) =
        (MIDNIGHT + minutes.start * 60 * SECOND, MIDNIGHT + minutes.end * 60 * SECOND);
    let mut storm = moved(named(job(1, end - start, vec![]), "eve", 999, Some(0), "find"), start);
    for minute in 0..40 {
        let at = WallTime(start + (60 * minute + 30) * SECOND);
        storm.loads.add(&scratch(), CallKind::OPEN, at, &Calls::of(3600, MILLI, 0));
    }
    put(&desk, "eve", &storm);
    let site = json(&desk, &["site"]);
    let found = fields(&site["incidents"], &["mount", "start", "end", "users", "jobs"]);
    assert_eq!(found, json!([["/scratch", (start / SECOND) as f64, (end / SECOND) as f64, 4, 8]]));
    let (slowdown, suspect) = (&site["incidents"][0]["slowdown"], &site["incidents"][0]["suspect"]);
    assert!(
        (slowdown["metadata"].as_f64().unwrap() - 10.0).abs() < 0.01 && slowdown["read"].is_null()
    );
    assert_eq!((&suspect["job_id"], &suspect["metadata_share"]), (&json!("999"), &json!(0.9)));

    desk.run(&["export", "logs", "-o", "days", "--append"], 0);
    desk.run(&["export", desk.path("logs").to_str().unwrap(), "-o", "flat"], 0);
    assert_eq!(json(&desk, &["site", "days"]), site);
    assert_eq!(json(&desk, &["site", "flat"])["incidents"], site["incidents"]);
    let second_day = json(&desk, &["site", "days", "--since", "2023-11-16"]);
    assert_eq!(
        (&second_day["total"]["jobs"], &second_day["incidents"]),
        (&json!(96), &site["incidents"])
    );
    let screen = desk.run(&["site"], 0).0.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(screen.contains("/scratch, from 2023-11-15 23:40 for 40 min"), "{screen}");
    assert!(screen.contains("eve with find (job 999) made 90% of that."), "{screen}");
}

#[test]
fn a_user_who_is_slow_alone_is_no_incident() {
    let desk =
        two_days(|user, minute| if user == "a" && (600..900).contains(&minute) { 50 } else { 1 });
    let site = json(&desk, &["site"]);
    assert_eq!((&site["incidents"], &site["mounts"][0]["watched"]), (&json!([]), &json!(1.0)));
}

#[test]
fn a_run_is_judged_and_foretold_by_the_runs_before_it() {
    let desk = Desk::new();
    for (day, mebibytes) in (0..).zip([100, 104, 98, 102, 96, 101, 900, 99, 103]) {
        let file = access("/scratch/a", Layer::POSIX, 0, Direction::Read, mebibytes, 1 << 20);
        let log = named(job(1, HOUR, vec![file]), "ada", day, Some(0), "sim");
        put(&desk, &day.to_string(), &moved(log, START.0 + day * 24 * HOUR));
    }
    let site = json(&desk, &["site"]);
    let figure = json!({ "name": "bytes_read", "value": 900 << 20, "usual": 201 << 19 });
    assert_eq!(fields(&site["unusual"], &["job_id", "figures"]), json!([["6", [figure]]]));
    let range = json!({ "low": 96 << 20, "expected": 101 << 20, "high": 900 << 20 });
    assert_eq!(
        fields(&site["forecasts"], &["runs", "chance", "bytes_read"]),
        json!([[9, 0.8, range]])
    );
    assert_eq!(site["forecast_check"]["held"]["bytes_read"], 0.75);
}

#[test]
fn a_log_that_grows_into_the_day_before_or_is_moved_keeps_one_set_of_rows() {
    let desk = Desk::new();
    let append = || desk.run(&["export", "logs", "-o", "tables", "--append"], 0).0;
    let total =
        || fields(&json!([json(&desk, &["site", "tables"])["total"]]), &["jobs", "bytes_written"]);
    let name = "ada_sim_1_20231115T000000Z_00000000000000ab";
    put(&desk, name, &moved(writer(1, 1), MIDNIGHT));
    put(&desk, "other", &moved(named(writer(1, 10), "bob", 2, None, "b"), MIDNIGHT));
    assert_eq!(append(), "tables: 2 new or changed logs added, 0 there already, 0 skipped\n");
    assert_eq!(total(), json!([[2, 22_000]]));

    let mut grown = moved(writer(1, 2), MIDNIGHT);
    grown.job.start = WallTime(MIDNIGHT - HOUR);
    put(&desk, name, &grown);
    assert_eq!(append(), "tables: 1 new or changed log added, 1 there already, 0 skipped\n");
    assert_eq!(total(), json!([[2, 24_000]]));

    fs::remove_file(desk.path(&format!("logs/{name}.iolens"))).unwrap();
    fs::create_dir(desk.path("logs/old")).unwrap();
    grown.job.end = WallTime(grown.job.end.0 + HOUR);
    put(&desk, &format!("old/{name}"), &grown);
    fs::rename(desk.path("logs/other.iolens"), desk.path("logs/old/other.iolens")).unwrap();
    append();
    assert_eq!(total(), json!([[2, 24_000]]));

    fs::remove_dir_all(desk.path("logs/old")).unwrap();
    assert_eq!(append(), "tables: 0 new or changed logs added, 0 there already, 0 skipped\n");
    assert_eq!(total(), json!([[2, 24_000]]));
}

#[test]
fn extreme_figures_in_a_log_give_an_answer() {
    let mut file = access("/scratch/a", Layer::POSIX, 0, Direction::Read, 10, 1);
    [Counter::BytesRead, Counter::ReadTime].iter().for_each(|&it| file.counters[it] = u64::MAX);
    let desk = Desk::new();
    for id in 0..7 {
        let mut log = named(job(1, 0, vec![file.clone()]), "ada", id, None, "sim");
        (log.job.start, log.job.end) =
            (WallTime(id), WallTime(if id % 2 == 0 { u64::MAX } else { id }));
        put(&desk, &id.to_string(), &log);
    }
    assert_eq!(json(&desk, &["site", "-o", "page.html"])["total"]["bytes_read"], u64::MAX);
    desk.run(&["site"], 0);
}

#[test]
fn jobs_chooses_and_sorts_and_still_judges_by_the_runs_that_it_does_not_list() {
    let desk = Desk::new();
    let runs =
        [("ada", 100, 5), ("ada", 100, 5), ("bob", 900, 0), ("ada", 400, 305), ("ada", 110, 5)];
    for (id, (user, seconds, waiting)) in (0..).zip(runs) {
        let mut log = named(loading(seconds, waiting), user, id, None, "train");
        // Only the job's start moves, so that the ranks keep their accounts.
        log.job.start = WallTime(START.0 - (4 - id) * SECOND);
        put(&desk, &id.to_string(), &log);
    }
    let ids = |options: &[&str]| {
        fields(&json(&desk, &[&["jobs"], options].concat()), &["id"])
            .to_string()
            .replace(['[', ']', '"'], "")
    };
    assert_eq!(ids(&["--user", "ada", "--sort", "run-time"]), "3,4,0,1");
    assert_eq!(ids(&["--user", "307"]), "2");
    assert_eq!(ids(&["--until", "1699999998", "--reverse"]), "1,0");
    assert!(ids(&["--sort", "lost"]).starts_with("3,"));

    let since = ["jobs", "--since", "2023-11-14 22:13:19"];
    assert_eq!(ids(&since[1..]), "3,4");
    let slow = &json(&desk, &since)[0]["slow"];
    let why = json!({ "part": "workers", "extent": "mostly", "workers_part": "compute" });
    assert_eq!((&slow["explained_by"], &slow["finding"]), (&why, &json!("loader-cpu")));
    let screen = desk.run(&since, 0).0.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(screen.contains("Waiting for its workers explains most of that"), "{screen}");
    assert!(screen.contains("The finding loader-cpu put"), "{screen}");
    assert!(desk.run(&["jobs", "--since", "soon"], 2).1.contains("2026-03-14"));
}
