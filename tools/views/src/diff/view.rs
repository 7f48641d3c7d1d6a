//! A comparison as text, and as JSON.

use std::os::unix::ffi::OsStrExt;

use analysis::findings::Finding;
use analysis::time::Part;
use base::logs::Log;
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{bytes, count, counted, duration, seconds, to_unicode};

use super::Comparison;
use super::accounts::{Accounts, Row};
use super::figures::Pair;
use super::names::Group;
use super::noise::Unit;
use crate::time::{LEAST, capitalised};

const SIDES: [&str; 2] = ["A", "B"];
const NAME_WIDTH: usize = 120;
/// How many files, and how many folders, are listed on the screen and in JSON.
const SHOWN: usize = 8;
const LISTED: usize = 100;

pub fn text(of: &Comparison<'_>) -> String {
    let changes = [
        figures(of),
        findings(&of.findings),
        groups("Folder", &of.folders),
        groups("Files", &of.files),
    ];
    let rest = match changes.iter().all(Option::is_none) {
        true if of.blind_spots.iter().any(Option::is_some) => {
            vec!["What was seen of their I/O differs by no more than noise.\n".into()]
        }
        true => vec!["Their I/O differs by no more than noise.\n".into()],
        false => changes.into_iter().flatten().collect(),
    };
    let same = |[a, b]: &[Vec<u8>; 2]| format!("{} in A is taken for {} in B.\n", name(a), name(b));
    let folders: String = of.run_folders.iter().map(same).collect();
    let runs: String = SIDES.iter().zip(of.logs).map(|(side, log)| run(side, log)).collect();
    let accounts = Vec::from_iter(of.accounts.as_ref().map(|both| accounts(of, both)));
    [vec![runs + &folders, verdict(of)], accounts, rest].concat().join("\n")
}

fn name(name: &[u8]) -> String {
    text::short_name(name, NAME_WIDTH)
}

fn run(side: &str, log: &Log) -> String {
    let job = &log.profile.job;
    let command = text::shorten(&text::command_line(&job.command.arguments), NAME_WIDTH, " ... ");
    let gaps = if log.profile.is_complete() { "" } else { "; its log is incomplete" };
    format!(
        "{side}  {}\n   {command}\n   {} from {}{gaps}\n",
        text::path(&log.path) + &crate::summary::other_logs(&log.profile),
        counted(job.ranks.into(), "rank"),
        text::local_time(job.start),
    )
}

fn verdict(of: &Comparison<'_>) -> String {
    let times @ [a, b] = [of.gap.from.run, of.gap.to.run];
    let sentences = if of.run_time_changed {
        let way = if b > a { "slower" } else { "faster" };
        let why = of.reason().map_or_else(|| of.gap.explanation(), |it| it.explanation(of.gap));
        format!("B was {way}: {} against {} ({}). {why}", duration(b), duration(a), change(times))
    } else {
        format!("Both took about as long: A {}, and B {}.", duration(a), duration(b))
    };
    let blind = SIDES.iter().zip(&of.blind_spots).filter_map(|(side, sentence)| {
        Some(text::wrap("", &format!("{side} has a blind spot. {}", sentence.as_ref()?)))
    });
    text::wrap("", &sentences) + &blind.collect::<String>()
}

/// The parts that are worth showing in either run. A change that is only noise is left blank.
fn accounts(of: &Comparison<'_>, accounts: &Accounts) -> String {
    let totals = [0, 1].map(|side| accounts.parts.iter().map(|row| row.times[side]).sum::<u64>());
    let is_shown = |row: &&Row| [0, 1].iter().any(|&side| row.times[side] > totals[side] / LEAST);
    let cells = |label, row: &Row| {
        let [a, b] = row.times.map(duration);
        vec![label, a, b, if row.changed { change(row.times) } else { String::new() }]
    };
    let mut rows = Vec::new();
    for row in accounts.parts.iter().filter(is_shown) {
        rows.push(cells(capitalised(row.label), row));
        if row.part == Part::Workers {
            let split = accounts.workers.iter().filter(is_shown);
            rows.extend(split.map(|row| cells(format!("  that were {}", row.label), row)));
        }
    }
    let [a, b] = [0, 1].map(|side| match of.logs[side].profile.job.ranks {
        ..=1 => SIDES[side].into(),
        _ => format!("{}, rank {}", SIDES[side], accounts.ranks[side]),
    });
    let columns = [("Where the time went", Left), (&a, Right), (&b, Right), ("Change", Right)];
    text::table(&columns, rows).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// `+25%`, `-80%`, `x3.5` or `/12`.
fn change([a, b]: [u64; 2]) -> String {
    let times = |factor: f64| {
        if factor < 9.95 { format!("{factor:.1}") } else { count(factor.round() as u64) }
    };
    match b as f64 / a as f64 {
        _ if a == 0 => "new".into(),
        _ if b == 0 => "gone".into(),
        factor @ 2.0.. => format!("x{}", times(factor)),
        factor @ ..0.1 => format!("/{}", times(1.0 / factor)),
        factor => format!("{:+.0}%", (factor - 1.0) * 100.0),
    }
}

fn figures(of: &Comparison<'_>) -> Option<String> {
    let row = |Pair { label, unit, values, .. }: &Pair| {
        let [a, b] = values.map(match unit {
            Unit::Exact | Unit::Count => count,
            Unit::Bytes | Unit::Size => bytes,
            Unit::Wall | Unit::Time => duration,
        });
        vec![label.clone(), a, b, change(*values)]
    };
    let changed = of.figures.iter().filter(|(_, changed)| *changed);
    let rows: Vec<_> = changed.map(|(pair, _)| row(pair)).collect();
    let columns = [("What changed", Left), ("A", Right), ("B", Right), ("Change", Right)];
    (!rows.is_empty()).then(|| text::table(&columns, rows))
}

fn findings([gone, new]: &[Vec<Finding>; 2]) -> Option<String> {
    let line = |lead, of: &Finding| {
        text::wrap(lead, &format!("{} ({}): {}", of.code, of.severity.name(), of.sentence))
    };
    let lines = new.iter().map(|of| line("New in B   ", of));
    let lines: String = lines.chain(gone.iter().map(|of| line("Gone in B  ", of))).collect();
    (!lines.is_empty()).then_some(lines)
}

fn groups(title: &str, pairs: &[[Option<Group>; 2]]) -> Option<String> {
    let row = |pair: &[Option<Group>; 2]| {
        let both = |show: fn(&Group) -> String| {
            pair.each_ref().map(|of| of.as_ref().map_or("-".into(), show))
        };
        let cells = [
            both(|of| duration(of.cost.time())),
            both(|of| bytes(of.cost.bytes())),
            both(|of| count(of.cost.calls)),
        ];
        let [a, b] = pair.each_ref().map(|of| of.as_ref().map_or(0, |of| of.files));
        let files = match a.max(b) {
            ..=1 => String::new(),
            _ if a == b => format!(" ({})", counted(a, "name")),
            _ => format!(" ({} in A, {} in B)", counted(a, "name"), count(b)),
        };
        let shown = pair.iter().flatten().last().map(|of| name(&of.name)).unwrap_or_default();
        [cells.as_flattened(), &[shown + &files]].concat()
    };
    let figures = ["Time in A", "in B", "Moved in A", "in B", "Calls in A", "in B"];
    let columns = [&figures.map(|title| (title, Right))[..], &[(title, Left)]].concat();
    let more = match pairs.len().saturating_sub(SHOWN) {
        0 => String::new(),
        more => format!("and {} more\n", count(more as u64)),
    };
    (!pairs.is_empty()).then(|| text::table(&columns, pairs.iter().take(SHOWN).map(row)) + &more)
}

fn accounts_json(of: &Accounts) -> Value {
    let fields = |rows: &[Row]| {
        Value::from_iter(rows.iter().map(|row| {
            let [a, b] = row.times.map(seconds);
            (format!("{}_s", row.part.key()), json!({"a": a, "b": b, "changed": row.changed}))
        }))
    };
    let mut object = fields(&of.parts);
    object["workers"] = fields(&of.workers);
    object["rank"] = json!({"a": of.ranks[0].0, "b": of.ranks[1].0});
    object
}

pub fn json(of: &Comparison<'_>) -> Value {
    let [a, b] = [0, 1].map(|side| {
        let log = of.logs[side];
        let job = &log.profile.job;
        json!({
            "log": to_unicode(log.path.as_os_str().as_bytes()),
            "id": job.id(),
            "command": text::command_line(&job.command.arguments),
            "ranks": job.ranks,
            "run_time_s": seconds(job.run_time()),
            "complete": log.profile.is_complete(),
            "blind_spot": of.blind_spots[side],
        })
    });
    let figures = of.figures.iter().map(|(Pair { name, unit, values, .. }, changed)| {
        let [a, b]: [Value; 2] = values.map(|value| match unit {
            Unit::Wall | Unit::Time => seconds(value).into(),
            _ => value.into(),
        });
        (name, json!({"a": a, "b": b, "changed": changed}))
    });
    let [gone, new] =
        of.findings.each_ref().map(|all| Value::from_iter(all.iter().map(Finding::json)));
    let group = |of: &Group| {
        json!({
            "name": to_unicode(&of.name),
            "names": of.files,
            "time_s": seconds(of.cost.time()),
            "bytes_read": of.cost.bytes_read,
            "bytes_written": of.cost.bytes_written,
            "calls": of.cost.calls,
        })
    };
    let [files, folders] = [&of.files, &of.folders].map(|pairs| {
        let sides = |[a, b]: &[Option<Group>; 2]| json!({"a": a.as_ref().map(group), "b": b.as_ref().map(group)});
        Value::from_iter(pairs.iter().take(LISTED).map(sides))
    });
    let same = of.run_folders.iter().map(|[a, b]| json!({"a": to_unicode(a), "b": to_unicode(b)}));
    json!({
        "a": a,
        "b": b,
        "run_time": {
            "changed": of.run_time_changed,
            "factor": of.gap.factor(),
            "explained_by_io": of.run_time_changed.then(|| of.gap.cause().name()),
            "explained_by": of.reason().map(|reason| json!({
                "part": reason.row.part.key(),
                "extent": reason.extent.name(),
                "workers_part": reason.of_workers.map(|row| row.part.key()),
            })),
        },
        "time": of.accounts.as_ref().map(accounts_json),
        "figures": Value::from_iter(figures),
        "findings": {"new": new, "gone": gone},
        "run_folders": Value::from_iter(same),
        "folders": folders,
        "files": files,
    })
}
