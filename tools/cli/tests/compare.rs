//! What `diff`, `jobs` and `export` say of runs whose every time is known.

mod support;

use logfile::{
    Activity, Counter, DeviceRecord, Direction, Figure, Figures, Gauge, GpuSamples, KilledProcess,
    Layer, NANOS_PER_SECOND as SECOND, Profile, Rank, Readings, Record, Series, Spent, WallTime,
};
use serde_json::{Value, json};

use support::{Desk, MILLI, START, access, job, training};

/// A rank writes a gibibyte to a file in `calls` calls, which take `millis` in all.
fn write(name: &str, rank: u32, calls: u64, millis: u64) -> Record {
    let mut record = access(name, Layer::POSIX, rank, Direction::Write, calls, (1 << 30) / calls);
    record.counters[Counter::WriteTime] = millis * MILLI;
    record
}

fn diff(a: &Profile, b: &Profile) -> (String, Value) {
    let desk = Desk::new();
    desk.put("a.iolens", &a.to_bytes(), 0);
    desk.put("b.iolens", &b.to_bytes(), 0);
    let screen = desk.run(&["diff", "a.iolens", "b.iolens"], 0).0;
    let json = desk.run(&["diff", "--json", "a.iolens", "b.iolens"], 0).0;
    (screen.split_whitespace().collect::<Vec<_>>().join(" "), serde_json::from_str(&json).unwrap())
}

/// Two ranks write a checkpoint each below `folder`, a file that stays quick, and a shared one.
fn checkpointer(folder: &str, step: u32, calls: u64, millis: u64) -> Profile {
    let own = |rank| write(&format!("{folder}/out/step{step}.{rank}"), rank, calls, millis);
    let others = [write(&format!("{folder}/out/mesh"), 0, 64, 100), write("/data/in", 1, 64, 100)];
    job(2, (20_050 + millis) * MILLI, [[own(0), own(1)], others].concat())
}

#[test]
fn runs_that_differ_by_noise_and_in_their_names_have_no_changes() {
    let (a, b) = (checkpointer("/s/old", 100, 64, 500), checkpointer("/s/x/new", 200, 64, 700));
    let (screen, json) = diff(&a, &b);
    assert!(screen.contains("/s/old in A is taken for /s/x/new in B."), "{screen}");
    assert!(screen.ends_with("and B 20.8 s. Their I/O differs by no more than noise."), "{screen}");
    assert_eq!((&json["files"], &json["run_time"]["changed"]), (&json!([]), &json!(false)));
}

#[test]
fn a_slower_run_is_traced_to_its_files_and_its_new_finding() {
    let (a, b) = (checkpointer("/s/old", 1, 64, 500), checkpointer("/s/new", 1, 1 << 22, 30_500));
    let (screen, json) = diff(&a, &b);
    for part in [
        "B was slower: 50.5 s against 20.6 s (x2.5). I/O explains most of that",
        "POSIX write time 1.20 s 61.2 s x51",
        "POSIX commonest size 16.0 MiB 256 B /65,536",
        "New in B small-writes (critical)",
        "1.10 s 61.1 s 3.00 GiB 3.00 GiB 192 8,388,672 /s/new/out/ (3 names)",
        "1.00 s 61.0 s 2.00 GiB 2.00 GiB 128 8,388,608 /s/new/out/step1.* (2 names)",
    ] {
        assert!(screen.contains(part), "{part}\n{screen}");
    }
    assert!(!screen.contains("mesh") && !screen.contains("bytes written"), "{screen}");
    assert_eq!(
        json["figures"]["balance.slowest_wait_s"],
        json!({"a": 0.6, "b": 30.6, "changed": true})
    );
    let (screen, json) = diff(&b, &a);
    assert!(
        screen.contains("B was faster") && screen.contains("Gone in B small-writes"),
        "{screen}"
    );
    assert_eq!(json["findings"]["new"], json!([]));
}

#[test]
fn the_verdict_names_the_part_of_the_account_that_changed() {
    let quick = training(10, &[1, 0], Spent::RUNNING);
    let (screen, json) = diff(&quick, &training(20, &[0, 11], Spent::FAULTING));
    for part in [
        "Waiting for its workers explains most of that: it went from 1.00 s to 11.0 s, above all \
         while they were in page faults. Where the time went A, rank 0 B, rank 1 Change",
        "Computing 9.00 s 9.00 s Waiting for its workers 1.00 s 11.0 s x11 that were computing \
         1.00 s 0 s gone that were in page faults 0 s 11.0 s new",
    ] {
        assert!(screen.contains(part), "{part}\n{screen}");
    }
    let reason = json!({"part": "workers", "extent": "mostly", "workers_part": "page_faults"});
    assert_eq!(json["run_time"]["explained_by"], reason);
    assert_eq!(json["time"]["rank"], json!({"a": 0, "b": 1}));
    assert_eq!(json["time"]["compute_s"]["changed"], false);
    let faults = &json["time"]["workers"]["page_faults_s"];
    assert_eq!((faults["b"].as_f64().unwrap().round(), &faults["changed"]), (11.0, &json!(true)));

    let screen = diff(&training(30, &[1], Spent::RUNNING), &quick).0;
    assert!(screen.contains("Computing explains most of that: it went from 29.0 s to 9.00 s."));
    assert_eq!(diff(&quick, &quick).1["run_time"]["explained_by"], Value::Null);
    let (screen, json) = diff(&quick, &job(2, 20_001 * MILLI, vec![]));
    assert!(screen.contains("I/O does not explain") && !screen.contains("Where the time went"));
    assert_eq!(json["time"], Value::Null);
}

#[test]
fn a_run_that_waited_for_something_unknown_is_said_to_have_a_blind_spot() {
    // The worker of the second does nothing that the lead thread could be waiting for.
    let [seen, blind] = [(10, 1, Spent::RUNNING), (20, 11, Spent::ALIVE)]
        .map(|(seconds, wait, doing)| training(seconds, &[wait], doing));
    let (screen, json) = diff(&seen, &blind);
    let verdict = "Most of that is time asleep or unexplained: it went from 0 s to 11.0 s. B has a \
                   blind spot. 55% of the run (11.0 s) is unexplained";
    assert!(screen.contains(verdict) && !screen.contains("A has a blind"), "{screen}");
    assert!(json["a"]["blind_spot"].is_null() && json["b"]["blind_spot"].is_string());
    assert!(diff(&blind, &blind).0.ends_with("seen of their I/O differs by no more than noise."));
}

fn with_copies(calls: u64) -> Profile {
    let mut figures = Figures::default();
    (figures[Figure::CALLS], figures[Figure::bucket(1)], figures[Figure::TIME]) =
        (calls, calls, SECOND);
    let (rank, layer, activity) = (Rank(0), Layer::CUDA, Activity::HOST_TO_DEVICE);
    let (identity, bytes) = ("GPU-a".into(), Series::default());
    let record = DeviceRecord { rank, layer, device: Some(1), activity, identity, figures, bytes };
    Profile { devices: [record].into_iter().collect(), ..job(1, 5 * SECOND, vec![]) }
}

#[test]
fn copies_and_files_that_come_or_go_are_changes() {
    assert!(diff(&with_copies(4), &with_copies(400)).0.contains("host-to-device calls 4 400 x100"));
    let [a, b] = ["/a/x", "/b/y"].map(|name| job(1, 5 * SECOND, vec![write(name, 0, 1, 2000)]));
    let files = diff(&a, &b).1["files"].take();
    assert_eq!((&files[0]["a"]["name"], &files[0]["b"]), (&json!("/a/x"), &Value::Null));
    assert_eq!((&files[1]["a"], &files[1]["b"]["name"]), (&Value::Null, &json!("/b/y")));
}

#[test]
fn export_has_devices_and_the_means_of_gpu_samples() {
    let mut busy = Readings::default();
    busy.add(START, WallTime(START.0 + 70 * MILLI), SECOND / 4);
    busy.add(WallTime(START.0 + 70 * MILLI), WallTime(START.0 + 170 * MILLI), 0);
    let gauges = [(Gauge::UTILIZATION, busy)].into();
    let gpu = GpuSamples { users: [Rank(0)].into(), gauges, ..GpuSamples::default() };
    let desk = Desk::with(&Profile { gpus: [gpu].into_iter().collect(), ..with_copies(4) });
    let rows = |table, columns: &[&str]| {
        let lines = desk.run(&["export", "logs", "--format", "json", "--table", table], 0).0;
        let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        Value::from_iter(
            rows.map(|row| Value::from_iter(columns.iter().map(|&it| row[it].clone()))),
        )
    };
    let devices = rows("devices", &["device", "activity", "calls_100_1k", "time_s"]);
    assert_eq!(devices, json!([[1, "host_to_device", 4, 1.0]]));
    let samples = rows("gpus", &["ranks", "start_s", "sampled_s", "mean"]);
    assert_eq!(samples, json!([["0", -0.03, 0.07, 0.25], ["0", 0.07, 0.1, 0.0]]));
}

#[test]
fn jobs_flags_only_runs_that_are_far_slower_than_comparable_earlier_ones() {
    // The command, the ranks, the seconds of the run and of its I/O, and what must be said of it.
    let runs = [
        ("python a.py", 2, 1, 1, "killed"),
        ("python a.py", 2, 1, 1, "killed"),
        ("python a.py", 2, 100, 5, ""),
        ("/usr/bin/python3 -u a.py", 2, 110, 5, ""),
        ("python b.py", 2, 900, 5, ""),
        ("python a.py", 1, 900, 5, ""),
        ("python a.py", 2, 150, 50, ""),
        ("python a.py", 2, 500, 400, "mostly"),
        ("python a.py --big", 2, 600, 5, "no"),
        ("python a.py --big", 2, 600, 5, "no"),
        ("python a.py --big", 2, 610, 5, ""),
    ];
    let desk = Desk::new();
    for (day, &(command, ranks, seconds, in_io, verdict)) in (0..).zip(&runs) {
        let run_time = seconds * SECOND + 1;
        let mut run = job(ranks, run_time, vec![write("/f", 0, 64, in_io * 1000)]);
        run.job.command.arguments = command.split(' ').map(Vec::from).collect();
        run.job.start = WallTime(START.0 + day * 86_400 * SECOND);
        run.job.end = WallTime(run.job.start.0 + run_time);
        if verdict == "killed" {
            let process =
                KilledProcess { rank: Rank(0), host: "n".into(), pid: 0, program: vec![] };
            run.losses.killed.push(process);
        }
        // Neither names nor the times of files give the order.
        desk.put(&format!("logs/{}.iolens", 99 - day), &run.to_bytes(), 99 - day);
    }
    let listed: Vec<Value> = serde_json::from_str(&desk.run(&["jobs", "--json"], 0).0).unwrap();
    let verdicts = listed.iter().map(|run| run["slow"]["explained_by_io"].as_str().unwrap_or(""));
    assert_eq!(verdicts.collect::<Vec<_>>(), runs.map(|run| run.4.replace("killed", "")));
    let screen = desk.run(&["jobs"], 0).0.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "2023-11-21 22:13 4711.0 ada python a.py 2 500 s 400 s 0 B 1.00 GiB SLOW 4.0x",
        "Job 4711.0 ran for 500 s, where 2 earlier runs of python a.py on 2 ranks took about 125 s. \
         I/O explains most of that: the wait for it went from 27.5 s to 400 s.",
        "(not all with these arguments) took about 130 s. I/O does not explain that",
    ] {
        assert!(screen.contains(part), "{part}\n{screen}");
    }
}

#[test]
fn an_interpreter_is_told_by_its_script_and_a_program_by_its_name() {
    for (line, expected) in [
        ("/opt/bin/lmp -in a.in", "lmp"),
        ("/usr/bin/python3.11 -u -X dev /run/7/a.py --lr 3", "python a.py"),
        ("python -m pkg.train b.py", "python -m pkg.train"),
        ("env -i A=1 python3 b.py", "python b.py"),
        ("bash -e -o pipefail job.sh", "bash job.sh"),
        ("bash -ec ./a", "bash -ec ./a"),
        ("java -cp lib -Xmx4g -jar /x/app.jar", "java app.jar"),
        ("python", "python"),
        ("", ""),
    ] {
        let arguments: Vec<_> = line.split(' ').map(Vec::from).collect();
        assert_eq!(views::jobs::program(&arguments), expected.as_bytes(), "{line}");
    }
}
