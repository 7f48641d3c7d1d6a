//! The job's phases, on the screen and as JSON.

use std::cmp::Reverse;

use analysis::Analysis;
use analysis::phases::{JobPhase, PhaseUse};
use analysis::time::{Account, Part};
use logfile::{Unread, WallTime};
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{bytes, count, counted, duration, percent, seconds, some_of, to_unicode};

use super::figures::joined;

const SHOWN: usize = 6;
const NAME_WIDTH: usize = 20;
const LINE_WIDTH: usize = 20;

pub fn json(analysis: &Analysis, start: WallTime) -> Value {
    let entry = |JobPhase { longest: of, ranks, time, bytes }: &JobPhase| {
        let all = json!({
            "name": to_unicode(&of.name),
            "seconds": seconds(of.time),
            "count": of.count,
            "where": of.line.as_ref().map(text::exact_line),
            "source": of.source,
            "start_s": seconds(of.start.since(start)),
            "period_s": of.period.map(seconds),
            "unfinished": of.unfinished,
            "rank": of.rank.0,
            "ranks": ranks,
            "mean_seconds": seconds(time / ranks.max(&1)),
        });
        let slice = of.slice.as_ref().zip(*bytes).map(|(slice, [read, written])| {
            json!({"time": crate::time::json(&slice.time), "bytes_read": read, "bytes_written": written})
        });
        joined([all, slice.unwrap_or(json!({}))])
    };
    let unread = analysis.phases.unread.iter().map(|(why, ranks)| {
        json!({"reason": why.name(), "ranks": Value::from_iter(ranks.iter().map(|rank| rank.0))})
    });
    json!({
        "phases": Value::from_iter(analysis.phases.all.iter().map(entry)),
        "python_unread": Value::from_iter(unread),
    })
}

/// A table of the longest phases, in the order in which they began.
pub fn render(analysis: &Analysis) -> Option<String> {
    let all = &analysis.phases.all;
    let is_of_note = |of: &PhaseUse| of.slice.is_some() || of.time >= analysis.run_time / 100;
    let mut shown: Vec<_> = all.iter().enumerate().filter(|of| is_of_note(&of.1.longest)).collect();
    shown.sort_by_key(|(_, of)| Reverse(of.longest.time));
    let more = shown.split_off(shown.len().min(SHOWN)).len();
    shown.sort_by_key(|&(place, _)| place);
    let has_marks = shown.iter().any(|(_, of)| of.bytes.is_some());
    let row = |(_, JobPhase { longest: of, bytes: moved, .. }): &(usize, &JobPhase)| {
        let about = if of.slice.is_some() { "" } else { "~" };
        let mut cells = vec![
            text::shorten(&text::escape(&of.name), NAME_WIDTH, "..."),
            format!("{about}{}", duration(of.time)),
            percent(of.time as f64, analysis.run_time as f64),
            if of.slice.is_some() || of.period.is_some() { count(of.count) } else { "-".into() },
        ];
        if has_marks {
            cells.extend(moved.map_or(["-", "-"].map(String::from), |moved| moved.map(bytes)));
            cells.push(of.slice.as_ref().map_or("-".into(), |slice| largest_part(&slice.time)));
        }
        cells.push(of.line.as_ref().map_or("-".into(), |line| {
            let name = text::base_name(&line.file);
            format!("{}:{}", text::short_name(name, LINE_WIDTH), line.number)
        }));
        cells
    };
    let mut columns = vec![("Phase", Left), ("Time", Right), ("Run", Right), ("Count", Right)];
    columns.extend(
        [("Read", Right), ("Written", Right), ("Mostly", Left)].into_iter().filter(|_| has_marks),
    );
    columns.push(("Where", Left));
    let mut remarks = Vec::new();
    if shown.iter().any(|(_, of)| of.longest.slice.is_none()) {
        remarks.push("A time with ~ is estimated.".into());
    }
    if analysis.ranks.len() > 1 {
        remarks.push("Each time is that of the rank with the most.".into());
    }
    if let Some(period) = shown.iter().find_map(|(_, of)| of.longest.period) {
        remarks.push(format!("A checkpoint came every {}.", duration(period)));
    }
    if more > 0 {
        remarks.push(format!("summary --json has {} more.", count(more as u64)));
    }
    let remarks =
        if remarks.is_empty() { String::new() } else { text::wrap("", &remarks.join(" ")) };
    (!shown.is_empty()).then(|| text::table(&columns, shown.iter().map(row)) + &remarks)
}

/// Such as `files 80%`.
fn largest_part(account: &Account) -> String {
    let (part, time) = account.parts.iter().max_by_key(|of| of.1).unwrap_or((Part::Other, 0));
    format!("{} {}", part.key().replace('_', " "), percent(time as f64, account.total as f64))
}

/// Why some ranks have no sampled phases and no lines.
pub fn notes(analysis: &Analysis) -> Vec<String> {
    let note = |(&why, ranks): (&Unread, &Vec<logfile::Rank>)| {
        let whose = match analysis.ranks.len() {
            0 | 1 => String::new(),
            _ => {
                let some = some_of(ranks.iter().map(ToString::to_string));
                format!(" on {} ({some})", counted(ranks.len() as u64, "rank"))
            }
        };
        format!(
            "Python's stacks could not be read{whose}, so its phases and lines are missing: {}. \
             `iolens doctor` says more.",
            text::unread(why)
        )
    };
    analysis.phases.unread.iter().map(note).collect()
}
