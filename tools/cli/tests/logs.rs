//! Which log a `LOG` argument means, and what is said of one that cannot be read.

mod support;

use std::fs::File;
use std::process::Stdio;

use logfile::{Direction, Layer, Profile};

use support::{Desk, MILLI, access, job, mixed};

/// A log that is told from others by its bytes read.
fn log(id: &str, step: Option<u32>, bytes: u64) -> Profile {
    let mut profile = job(1, MILLI, vec![access("/f", Layer::POSIX, 0, Direction::Read, 1, bytes)]);
    let scheduler = profile.job.identity.scheduler.as_mut().unwrap();
    (scheduler.job_id, scheduler.step) = (id.into(), step);
    profile
}

fn chosen(desk: &Desk, arguments: &[&str]) -> u64 {
    desk.json(arguments)["layers"]["posix"]["bytes_read"].as_u64().unwrap()
}

#[test]
fn default_is_the_newest_visible_log_that_moved_data() {
    let desk = Desk::new();
    assert!(desk.run(&["summary"], 1).1.contains("there are no logs in"));
    desk.put("logs/idle.iolens", &log("1", None, 0).to_bytes(), 30);
    assert!(desk.run(&["summary"], 1).1.contains("moved any data"));
    desk.put("logs/z.iolens", &log("1", None, 1).to_bytes(), 10);
    desk.put("logs/a.iolens", &log("1", None, 2).to_bytes(), 20);
    desk.put("logs/.hidden.iolens", &log("1", None, 3).to_bytes(), 40);
    desk.put("logs/other.tmp", &log("1", None, 4).to_bytes(), 40);
    std::fs::create_dir(desk.path("logs/folder.iolens")).unwrap();
    assert_eq!(chosen(&desk, &[]), 2);
    let said = desk.run(&["summary"], 0).1;
    assert!(said.contains("a newer log with next to no I/O") && said.contains("idle.iolens"));
    desk.put("logs/bad.iolens", b"", 50);
    assert!(desk.run(&["summary"], 0).1.contains("bad.iolens is empty"));
}

#[test]
fn job_id_finds_all_its_logs_unless_a_file_has_that_name() {
    let desk = Desk::new();
    let jobs = [
        ("123", Some(0)),
        ("123", Some(1)),
        ("1234", None),
        ("77.pbs", None),
        ("ƒ2A", None),
        ("123", None),
    ];
    for (n, (id, step)) in (1..).zip(jobs) {
        desk.put(&format!("logs/{n}.iolens"), &log(id, step, n).to_bytes(), n);
    }
    let ids = ["123.0", "123", "1234", "77", "77.pbs", "ƒ2A", "123.batch"];
    assert_eq!(ids.map(|id| chosen(&desk, &[id])), [1, 1 + 2 + 6, 3, 4, 4, 5, 6]);
    assert!(desk.run(&["summary", "12"], 1).1.contains("has no log of a job with that id"));
    desk.put("123", &log("9", None, 9).to_bytes(), 0);
    assert_eq!(chosen(&desk, &["123"]), 9);
}

#[test]
fn job_id_is_found_behind_a_huge_command_line() {
    let mut profile = log("5", None, 8);
    let noise = |n: u64| darshan::record_id(&n.to_string()).to_le_bytes().to_vec();
    profile.job.command.arguments = (0..10_000).map(noise).collect();
    assert_eq!(chosen(&Desk::with(&profile), &["5"]), 8);
}

#[test]
fn bad_file_is_named_with_its_cause() {
    let (desk, good) = (Desk::new(), mixed().to_bytes());
    let mut damaged = good.clone();
    damaged[60] ^= 1;
    desk.put("empty", b"", 0);
    desk.put("stub", &good[..10], 0);
    desk.put("cut", &good[..100], 0);
    desk.put("damaged", &damaged, 0);
    desk.put("long", &[&good[..], b"x"].concat(), 0);
    File::create(desk.path("huge")).unwrap().set_len(1 << 40).unwrap();
    desk.put("good", &good, 0);
    for (name, cause) in [
        ("absent.iolens", "does not exist"),
        ("logs", "is a folder"),
        ("empty", "is empty"),
        ("stub", "is cut short at byte 10"),
        ("cut", &format!("is cut short at byte 100 of {}", good.len())),
        ("damaged", "is damaged"),
        ("long", "is damaged: more bytes follow"),
        ("huge", "is not an iolens log"),
        ("/dev/zero", "is not an iolens log"),
    ] {
        for command in ["summary", "darshan"] {
            let (stdout, stderr) = desk.run(&[command, name], 1);
            assert!(stderr.starts_with(&format!("iolens: {name} {cause}")), "{stderr}");
            assert_eq!(stdout, "");
        }
    }
    assert_eq!(desk.run(&["summary", "a\x1b"], 1).1, "iolens: a\\x1b does not exist\n");
}

#[test]
fn wrong_usage_has_status_two() {
    for arguments in [&[][..], &["nonsense"], &["summary", "--nonsense"], &["darshan", "-o"]] {
        assert!(Desk::new().run(arguments, 2).1.contains("--help"));
    }
}

#[test]
fn closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let desk = Desk::with(&mixed());
    for arguments in [&["summary", "--files"], &["summary", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = desk.command(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
        let full = Stdio::from(File::options().write(true).open("/dev/full").unwrap());
        let output = desk.command(arguments).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.starts_with(b"iolens: cannot write the output"));
    }
}
