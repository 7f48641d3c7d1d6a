//! What `iolens summary` says of profiles with known figures.

mod support;

use logfile::{
    Allocation, CallKind, Calls, CommonValues, Counter, Direction, KilledProcess, Kind, Layer,
    Mount, Operation, Part, Profile, Rank, Record, UnfinishedCall, WallTime,
};
use serde_json::{Value, json};

use support::{Desk, MILLI, START, access, bare, job, mixed, set_process_counters};

/// Checks the fields that `expected` names, at any depth.
#[track_caller]
fn assert_has(actual: &Value, expected: &Value) {
    match expected.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| {
            assert_has(actual.get(key).unwrap_or_else(|| panic!("no {key} in {actual}")), value);
        }),
        None => assert_eq!(actual, expected),
    }
}

fn notes(profile: &Profile) -> String {
    let screen = views::summary::render(profile);
    let (_, rest) = screen.split_once("\nNotes").unwrap();
    rest.split_once("\nFindings").unwrap().0.replace("\n  ", " ")
}

#[test]
fn json_has_the_job_and_each_layers_totals() {
    let summary = Desk::with(&mixed()).json(&[]);
    let expected = json!({
        "job": {
            "id": "4711", "ranks": 4, "run_time_s": 2.0, "command": "./app 'two words'",
            "complete": true, "user": "ada", "uid": 1000, "scheduler": "slurm", "step": 0,
            "hosts": ["node0", "node1"], "mpi": true, "mounts": [],
        },
        "layers": {
            "posix": {
                "files": 2, "directories": 1, "reads": 20, "writes": 10, "bytes_read": 81920,
                "bytes_written": 10 << 20, "read_time_s": 0.02, "meta_time_s": 0.0,
                "first_open_s": 0.0, "last_read_s": 0.02, "last_close_s": null, "fsyncs": 0,
                "failed_lookups": 2, "sizes": [[4096, 20], [1 << 20, 10]],
            },
            "stdio": {"files": 1, "bytes_written": 30, "flushes": 0, "bytes_per_second": null},
            "mpiio": {"files": 1, "independent_writes": 10, "bytes_per_second": 2500.0 * 1048576.0},
        },
        "excluded": {"posix": {"bytes_read": 700}, "stdio": {"bytes_read": 0}},
        "processes": {"processes": 4, "killed_processes": 0},
        "unseen": {"bytes_read": 0, "bytes_written": 0, "rings": 0},
        "killed": [], "unfinished_calls": [], "missing_ranks": [], "pending_hosts": [], "pooled": [],
    });
    assert_has(&summary, &expected);
    let layers = json!({"posix": {"bytes_written": 4 << 20}, "stdio": {"writes": 0}});
    assert_has(&summary["ranks"][3], &json!({"rank": 3, "hosts": ["node1"], "layers": layers}));
    assert!(summary.get("files").is_none());
}

#[test]
fn json_lists_every_record_on_request() {
    let summary = Desk::with(&mixed()).json(&["--files"]);
    let files = summary["files"].as_array().unwrap();
    let kinds: Vec<_> = files.iter().map(|file| file["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["excluded", "directory", "missing", "file", "file", "file", "file"]);
    assert_eq!(files[2]["counters"], json!({"failed_lookups": 2}));
    let input = json!({
        "name": "/data/in\\xff\n\u{1b}", "layer": "posix", "rank": 1, "ranks": 1,
        "sizes": [[4096, 20]], "strides": [[64, 17], [512, 2]], "approximate": false,
        "renamed_from": "/tmp/test/macsio-log.log",
    });
    assert_has(&files[3], &input);
    let shared = json!({
        "layer": "mpiio", "rank": null, "ranks": 4, "renamed_from": null,
        "fastest": {"rank": 0, "time_s": 0.001, "bytes": 1 << 20},
        "slowest": {"rank": 3, "time_s": 0.004, "bytes": 4 << 20},
        "bytes_variance": 1.25 * 2f64.powi(40),
    });
    assert_has(&files[6], &shared);
}

#[test]
fn job_without_io_still_has_every_layer() {
    let desk = Desk::with(&job(1, 0, vec![]));
    let zeros = json!({"files": 0, "reads": 0, "bytes_written": 0, "write_time_s": 0.0});
    let layers = json!({"posix": zeros, "stdio": zeros, "mpiio": zeros});
    assert_has(&desk.json(&["4711", "--files"]), &json!({"layers": layers, "files": []}));
    assert!(desk.run(&["summary", "4711"], 0).0.contains("No I/O was counted"));
}

#[test]
fn file_of_some_ranks_counts_once_and_costs_their_sum() {
    let read = |name, rank, calls| access(name, Layer::POSIX, rank, Direction::Read, calls, 1);
    let profile = job(3, MILLI, vec![read("/two", 0, 3), read("/two", 1, 3), read("/one", 2, 5)]);
    assert_eq!(Desk::with(&profile).json(&[])["layers"]["posix"]["files"], 2);
    let screen = views::summary::render(&profile);
    assert!(screen.find("/two").unwrap() < screen.find("/one").unwrap(), "{screen}");
}

#[test]
fn screen_shows_the_job() {
    let (screen, _) = Desk::with(&mixed()).run(&["summary", "logs/job.iolens", "--files"], 0);
    assert_eq!(screen, include_str!("summary.txt"));
}

/// The screen with all its white space as single spaces.
fn words(profile: &Profile) -> String {
    views::summary::render(profile).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn allocation_and_latencies_are_on_the_screen_in_json_and_on_the_page() {
    let mut profile = mixed();
    let [account, partition, name, node_list] =
        ["physics", "gpu", "<run>\x1b", "n[01-04]"].map(String::from);
    profile.job.allocation = Allocation {
        account,
        partition,
        name,
        node_list,
        nodes: 4,
        gpus: 16,
        step_nodes: 2,
        step_gpus: 16,
    };
    let mounts =
        ["/data", "/usr"].map(|path| Mount { path: path.into(), fs_type: "lustre".into() });
    profile.job.mounts.extend(mounts.clone());
    // Each lies in the middle of its bucket of the histogram.
    for (calls, latency) in [(980, 1536), (20, 3 << 20)] {
        profile.loads.add(&mounts[0], CallKind::WRITE, START, &Calls::of(calls, latency, calls));
    }
    profile.loads.add(&mounts[1], CallKind::STAT, START, &Calls::of(1, 1100, 0));

    let desk = Desk::with(&profile);
    let summary = desk.json(&[]);
    let job =
        json!({"account": "physics", "partition": "gpu", "nodes": 4, "gpus": 16, "step_nodes": 2});
    assert_has(&summary["job"], &job);
    let write = json!({"count": 1000, "bytes": 1000, "time_s": 0.06441984, "p99_s": 0.003145728});
    let data = json!({"path": "/data", "writes": 13, "files_read": 1, "calls": {"write": write}});
    assert_has(&summary["mounts"][0], &data);
    assert_has(&summary["mounts"][1], &json!({"reads": 0, "calls": {"stat": {"p99_s": 1.1e-6}}}));
    assert!(Desk::with(&mixed()).json(&[])["job"]["account"].is_null());

    let screen = words(&profile);
    let given = r"name <run>\x1b, account physics, partition gpu, allocated 4 nodes (n[01-04]) of which this step had 2; 16 GPUs";
    assert!(screen.contains(given), "{screen}");
    assert!(screen.contains("/data median - 1.55 µs - - - - - 99th - 3.15 ms -"), "{screen}");
    desk.run(&["report"], 0);
    let page = std::fs::read_to_string(desk.path("job.html")).unwrap();
    assert!(page.contains("<td>1.55 µs</td><td>3.15 ms</td>") && page.contains("&#60;run&#62;"));
}

#[test]
fn threads_that_read_side_by_side_have_the_throughput_of_all() {
    let mut file = access("/a", Layer::POSIX, 0, Direction::Read, 800, 1000);
    file.counters[Counter::FirstRead] = START.0;
    file.counters[Counter::LastRead] = START.0 + 100 * MILLI;
    let written = access("/b", Layer::POSIX, 0, Direction::Write, 500, 100);
    let summary = Desk::with(&job(1, 2000 * MILLI, vec![file, written])).json(&[]);
    let rates = json!({"read_bytes_per_second": 8e6, "write_bytes_per_second": 1e5});
    assert_has(&summary["layers"]["posix"], &rates);
}

#[test]
fn kernels_counts_are_shown_by_mount_and_added_to_nothing() {
    let counted = |rank| {
        let record = access("/data", Layer::KERNEL, rank, Direction::Read, 512, 4096);
        Record { kind: Kind::POOL, ..record }
    };
    let profile = job(2, 2000 * MILLI, vec![counted(0), counted(1)]);
    let summary = Desk::with(&profile).json(&[]);
    let expected = json!({
        "layers": {"kernel": {"reads": 1024}}, "io": {"bytes_read": 0}, "pooled": [], "costliest_files": [],
    });
    assert_has(&summary, &expected);
    let screen = words(&profile);
    assert!(
        screen.contains("Kernel /data: 4.00 MiB in 1,024 reads and 0 B in 0 writes"),
        "{screen}"
    );
    assert!(screen.contains("No file I/O passed a hook"), "{screen}");
}

#[test]
fn a_job_of_several_logs_lists_its_steps() {
    let desk = Desk::with(&mixed());
    let mut batch =
        job(1, 3000 * MILLI, vec![access("/in", Layer::POSIX, 0, Direction::Read, 1, 9)]);
    (batch.job.identity.key, batch.job.start.0) = (1, START.0 - 1000 * MILLI);
    batch.job.identity.scheduler.as_mut().unwrap().step = None;
    batch.job.command.arguments = vec![b"/bin/bash".into(), b"/spool/job.sh".into()];
    desk.put("logs/batch.iolens", &batch.to_bytes(), 1);
    let steps = &desk.json(&["4711"])["steps"];
    assert_has(&steps[0], &json!({"id": "4711.batch", "program": "bash job.sh", "bytes_read": 9}));
    assert_has(
        &steps[1],
        &json!({"id": "4711.0", "ranks": 4, "start_s": 1.0, "bytes_read": 81920}),
    );
    let (screen, _) = desk.run(&["summary", "4711"], 0);
    assert!(
        screen.contains(" and 1 more, added up\n") && screen.contains("\n4711.batch  bash job.sh")
    );
    assert_eq!(desk.json(&["4711.0"])["steps"], json!([]));
}

#[test]
fn losses_are_named() {
    let mut profile = mixed();
    profile.job.ranks = 6;
    let counters = [(Counter::KilledProcesses, 5), (Counter::LostCalls, 7)];
    set_process_counters(&mut profile, &counters);
    let (rank, host) = (Rank(0), String::from("node0"));
    profile.parts.insert(Part { id: 1, host: host.clone(), followed_by: Some(2) });
    profile.losses.killed.push(KilledProcess { rank, host, pid: 42, program: b"py\x07".into() });
    profile.losses.unfinished.push(UnfinishedCall {
        start: WallTime(START.0 + 1500 * MILLI),
        rank,
        pid: 42,
        layer: Layer::POSIX,
        operation: Operation::SYNC,
        file: b"/data/log".into(),
    });
    let notes = notes(&profile);
    for part in [
        "this log is incomplete",
        r"5 processes got killed or crashed: py\x07 (rank 0, pid 42 on node0) and 4 more",
        "1 call had not returned: POSIX sync on /data/log (rank 0, begun at 1.50 s)",
        "2 ranks (4-5)",
        "still running on node0",
        "7 calls went uncounted",
    ] {
        assert!(notes.contains(part), "{part}: {notes}");
    }
    let summary = Desk::with(&profile).json(&[]);
    let expected =
        json!({"job": {"complete": false}, "missing_ranks": [4, 5], "pending_hosts": ["node0"]});
    assert_has(&summary, &expected);
    assert_has(&summary["killed"][0], &json!({"pid": 42, "program": "py\u{7}"}));
    let call = json!({"file": "/data/log", "operation": "sync", "start_s": 1.5});
    assert_has(&summary["unfinished_calls"][0], &call);
}

#[test]
fn each_reason_for_missing_calls_is_told_and_makes_the_log_incomplete() {
    for gap in logfile::Gap::ALL {
        let mut profile = mixed();
        set_process_counters(&mut profile, &[(gap.counter(), 3)]);
        let desk = Desk::with(&profile);
        let summary = desk.json(&[]);
        assert_has(&summary, &json!({"job": {"complete": false}}));
        assert_has(&summary["gaps"][0], &json!({"reason": gap.counter().name(), "count": 3}));
        let sentence = summary["gaps"][0]["sentence"].as_str().unwrap();
        let has_count = sentence.contains(" 3 ") || *gap == logfile::Gap::ForeignFileSystem;
        assert!(sentence.starts_with("Calls may be missing: ") && has_count);
        for command in ["summary", "diagnose"] {
            let (screen, _) = desk.run(&[command, "logs/job.iolens"], 0);
            assert!(screen.replace("\n  ", " ").contains(sentence), "{screen}");
        }
    }
}

#[test]
fn unseen_and_approximate_io_is_noted_in_a_complete_log() {
    let mut file = bare("/f", Kind::FILE, &[(Counter::Mmaps, 1), (Counter::BytesMapped, 2048)]);
    file.sizes = CommonValues::new([(1, 1)], true);
    let mut profile = job(1, MILLI, vec![file]);
    let counters = [(Counter::KernelBytesRead, 8 << 20), (Counter::UnseenRings, 2)];
    set_process_counters(&mut profile, &counters);
    let notes = notes(&profile);
    for part in ["8.00 MiB read that", "2 io_uring rings", "its 1 mapping", "in 1 record"] {
        assert!(notes.contains(part) && !notes.contains("incomplete"), "{part}: {notes}");
    }
}

#[test]
fn pool_of_failures_alone_does_not_blame_the_memory() {
    let failures = [(Counter::FailedLookups, 9), (Counter::MetaTime, 5)];
    for (counters, pooled) in [(&failures[..], false), (&[(Counter::Opens, 1)], true)] {
        let profile = job(1, MILLI, vec![bare("/data", Kind::POOL, counters)]);
        assert_eq!(notes(&profile).contains("IOLENS_MEMORY"), pooled);
        assert_eq!(notes(&profile).contains("9 failed calls"), !pooled);
        let folders = if pooled { json!(["/data"]) } else { json!([]) };
        assert_eq!(Desk::with(&profile).json(&["4711"])["pooled"], folders);
    }
}
