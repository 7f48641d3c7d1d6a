//! The answers as JSON (`docs/site.md`). Lists may be long, so they are written an entry to a line.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::answers::Answers;
use crate::incidents::{Incident, Loader};
use crate::logs::CLASSES;
use crate::rows::{By, Row, Sum};
use crate::runs::{Forecast, MEASURES, Unit, Unusual, chance};
use crate::tables::{Micros, SECOND};

fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// The fields of two objects.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

fn sum(Sum { jobs, hours, load, .. }: &Sum) -> Value {
    json!({
        "jobs": jobs,
        "node_hours": hours.node,
        "gpu_hours": hours.gpu,
        "lost_node_hours": hours.lost_node,
        "lost_gpu_hours": hours.lost_gpu,
        "bytes_read": load.bytes_read,
        "bytes_written": load.bytes_written,
        "metadata_calls": load.metadata_calls,
    })
}

fn row((key, of): &Row) -> Value {
    joined(json!({ "key": key }), sum(of))
}

fn figure(measure: usize, value: f64) -> Value {
    if MEASURES[measure].unit == Unit::Seconds { json!(value) } else { json!(value.round() as u64) }
}

fn by_measure(value: impl Fn(usize) -> Value) -> Value {
    MEASURES
        .iter()
        .enumerate()
        .map(|(at, it)| (it.key.into(), value(at)))
        .collect::<Map<_, _>>()
        .into()
}

/// The fields that name a log's job.
fn job(answers: &Answers, place: u32) -> Value {
    let (log, label) = (answers.logs.at(place), answers.label(place));
    json!({
        "job_id": label.job_id,
        "step": label.step,
        "log": label.path,
        "user": answers.text(log.user),
        "account": answers.text(log.account),
        "program": answers.text(log.program),
        "start": seconds(log.start),
    })
}

fn incident(answers: &Answers, of: &Incident) -> Value {
    let loader = |it: &Loader| {
        let load = json!({
            "jobs": it.jobs,
            "bytes": it.load[0].round() as u64,
            "metadata_calls": it.load[1].round() as u64,
            "bytes_share": it.shares[0],
            "metadata_share": it.shares[1],
        });
        joined(job(answers, it.log), load)
    };
    let factors =
        CLASSES.iter().zip(of.factors).map(|(class, factor)| (class.0.into(), json!(factor)));
    json!({
        "mount": answers.text(of.mount),
        "start": seconds(of.start),
        "end": seconds(of.end),
        "slowdown": factors.collect::<Map<_, _>>(),
        "jobs": of.jobs,
        "users": of.users,
        "bytes_per_second": of.rates[0],
        "usual_bytes_per_second": of.usual_rates[0],
        "metadata_calls_per_second": of.rates[1],
        "usual_metadata_calls_per_second": of.usual_rates[1],
        "suspect": of.suspect().map(loader),
        "loaders": Value::from_iter(of.loaders.iter().map(loader)),
    })
}

fn unusual(answers: &Answers, run: &Unusual) -> Value {
    let figures = run.oddities.iter().map(|it| {
        let [value, usual] = [it.value, it.usual].map(|value| figure(it.measure, value));
        json!({ "name": MEASURES[it.measure].key, "value": value, "usual": usual })
    });
    let rest = json!({
        "earlier_runs": run.earlier_runs,
        "figures": Value::from_iter(figures),
        "slow_mount": answers.incident_of(run.log).map(|it| answers.text(it.mount)),
    });
    joined(job(answers, run.log), rest)
}

fn forecast(answers: &Answers, of: &Forecast) -> Value {
    let log = answers.logs.at(of.log);
    let ranges = by_measure(|at| {
        let [low, expected, high] = of.ranges[at].map(|value| figure(at, value));
        json!({ "low": low, "expected": expected, "high": high })
    });
    let (user, program) = (answers.text(log.user), answers.text(log.program));
    let runs = json!({ "user": user, "program": program, "ranks": log.ranks, "runs": of.runs, "chance": chance(of.runs) });
    joined(runs, ranges)
}

fn list(out: &mut dyn Write, name: &str, entries: impl Iterator<Item = Value>) -> io::Result<()> {
    write!(out, ",\n  \"{name}\": [")?;
    let mut separator = "";
    for entry in entries {
        write!(out, "{separator}\n    {}", text::tame_json(entry.to_string()))?;
        separator = ",";
    }
    out.write_all(if separator.is_empty() { b"]" } else { b"\n  ]" })
}

/// All the answers, with `rows` by one thing.
pub fn json(out: &mut dyn Write, answers: &Answers, by: By) -> io::Result<()> {
    let runs = &answers.runs;
    let share = |part: f64| (runs.checked > 0).then(|| part / runs.checked as f64);
    let held = by_measure(|at| json!(share(runs.held[at] as f64)));
    let check = json!({ "runs": runs.checked, "chance": share(runs.expected), "held": held });
    write!(out, "{{\n  \"by\": \"{}\"", by.names().0)?;
    for (name, value) in [
        ("start", json!(seconds(answers.start))),
        ("end", json!(seconds(answers.end))),
        ("logs", json!(answers.log_count())),
        ("total", sum(&answers.total)),
        ("notes", json!(answers.notes)),
        ("judged_runs", json!(runs.judged)),
        ("forecast_check", check),
    ] {
        write!(out, ",\n  \"{name}\": {value}")?;
    }
    list(out, "rows", answers.costs().rows(by).iter().map(row))?;
    list(out, "findings", answers.costs().rows(By::Finding).iter().map(row))?;
    let file_systems = answers.file_systems.iter().map(|it| {
        let rest = json!({
            "watched": answers.watched(it.mount),
            "most_bytes": Value::from_iter(it.by_bytes.iter().map(row)),
            "most_metadata_calls": Value::from_iter(it.by_calls.iter().map(row)),
        });
        joined(joined(json!({ "mount": answers.text(it.mount) }), sum(&it.sum)), rest)
    });
    list(out, "mounts", file_systems)?;
    let calls = answers.calls.iter().map(|call| {
        let finding = json!({ "finding": call.finding.map(|code| answers.text(code)) });
        joined(joined(job(answers, call.log), sum(&call.sum)), finding)
    });
    list(out, "worth_a_call", calls)?;
    list(out, "incidents", answers.incidents.iter().map(|it| incident(answers, it)))?;
    list(out, "unusual", runs.unusual.iter().map(|it| unusual(answers, it)))?;
    list(out, "forecasts", runs.forecasts.iter().map(|it| forecast(answers, it)))?;
    out.write_all(b"\n}\n")
}
