//! What the job did on each file system and how long the answers took, as tables and as JSON.

use std::cmp::Reverse;

use analysis::calls::Latency;
use analysis::{Analysis, MountUse};
use logfile::{CallKind, Counter, Layer, Mount, Profile};
use serde_json::{Value, json};
use text::Align::{self, Left, Right};
use text::{bytes, count, counted, duration, seconds, titles, to_unicode};

use super::Block;
use super::figures::{cost, joined};

/// How much of it a view has room for.
#[derive(Clone, Copy)]
struct Room {
    mounts: usize,
    name_width: usize,
    /// The columns that it leaves out at the start of the figures.
    skipped: usize,
}

const SCREEN: Room = Room { mounts: 2, name_width: 24, skipped: 2 };
const PAGE: Room = Room { mounts: 11, name_width: 200, skipped: 0 };

/// The file systems that hold the job's files, the one with the most time first.
fn ranked(analysis: &Analysis) -> Vec<(&Mount, &MountUse)> {
    let mut all: Vec<_> = analysis.mounts.iter().collect();
    all.sort_by_key(|(_, of)| Reverse((of.lowest.time(), of.lowest.bytes())));
    all
}

fn latencies(profile: &Profile, mount: &Mount) -> Vec<(CallKind, Latency)> {
    profile.loads.0.get(mount).into_iter().flat_map(Latency::by_kind).collect()
}

fn label(mount: &Mount, room: Room) -> String {
    let bypass = Layer::bypassing(&mount.fs_type);
    let fs_type = bypass.map_or(&*mount.fs_type, |(_, of)| of.title);
    let path = text::short_name(&mount.path, room.name_width);
    format!("{path} ({})", text::short_name(fs_type.as_bytes(), room.name_width / 2))
}

fn columns(texts: &[&'static str], figures: &[&'static str]) -> Vec<(&'static str, Align)> {
    texts.iter().map(|&it| (it, Left)).chain(figures.iter().map(|&it| (it, Right))).collect()
}

/// The costliest file systems, and the others together. None if the log names none.
fn traffic(analysis: &Analysis, room: Room) -> Option<Block> {
    let row = |name: String, of: &MountUse| {
        let calls = [of.lowest.calls, of.metadata_calls()].map(count);
        let moved = [of.lowest.bytes_read, of.lowest.bytes_written].map(bytes);
        let files = &of.files.map(count)[room.skipped..];
        [&[name][..], files, &calls, &moved, &[duration(of.lowest.time())]].concat()
    };
    let mut all = ranked(analysis);
    let rest = all.split_off(if all.len() > room.mounts + 1 { room.mounts } else { all.len() });
    let mut rows: Vec<_> = all.iter().map(|(mount, of)| row(label(mount, room), of)).collect();
    if !rest.is_empty() {
        let mut others = MountUse::default();
        rest.iter().for_each(|(_, of)| others.merge(of));
        rows.push(row(format!("({})", counted(rest.len() as u64, "other")), &others));
    }
    if analysis.elsewhere.lowest.bytes() > 0 {
        rows.push(row("(not known)".into(), &analysis.elsewhere));
    }
    let figures =
        ["Files read", "Files written", "Data calls", "Meta calls", "Read", "Written", "Time"];
    let columns = columns(&["File system"], &figures[room.skipped..]);
    (!all.is_empty()).then(|| Block { columns, rows, remarks: Vec::from_iter(remark(analysis)) })
}

/// Why these bytes are not the job's total, if they are not.
fn remark(analysis: &Analysis) -> Option<String> {
    let all = analysis.mounts.values().fold(analysis.elsewhere.lowest, |all, of| all + of.lowest);
    let (job, theirs) = (analysis.cost().bytes(), all.bytes());
    let layers = analysis.layers_of_bytes().map_or("the fullest layer".into(), |of| titles(&of));
    (job.abs_diff(theirs) > job / 1000).then(|| {
        let [job, theirs] = [job, theirs].map(bytes);
        format!("These {theirs} are what the lowest layers saw. The job's {job} are counted in {layers}.")
    })
}

/// The tables of the page.
pub fn blocks(profile: &Profile, analysis: &Analysis) -> impl Iterator<Item = Block> {
    let of_mount = |(mount, _): (&Mount, _)| {
        let name = label(mount, PAGE);
        latencies(profile, mount).into_iter().map(move |(kind, of)| {
            let moved = if of.bytes > 0 { bytes(of.bytes) } else { "–".into() };
            let times = [of.time, of.median, of.p99].map(duration);
            [&[name.clone(), kind.name().into(), count(of.count), moved][..], &times].concat()
        })
    };
    let rows: Vec<_> = ranked(analysis).into_iter().take(PAGE.mounts).flat_map(of_mount).collect();
    let latency = (!rows.is_empty()).then(|| Block {
        columns: columns(
            &["Latency on", "Call"],
            &["Calls", "Moved", "Time", "Median", "99th percentile"],
        ),
        rows,
        remarks: vec![
            "These are the calls that reached the kernel, on excluded files too. Percentiles are \
             right to within a factor of two."
                .into(),
        ],
    });
    traffic(analysis, PAGE).into_iter().chain(latency)
}

/// The tables of the screen.
pub fn render(profile: &Profile, analysis: &Analysis) -> Option<String> {
    let of_mount = |(mount, _): (&Mount, _)| {
        let kinds = latencies(profile, mount);
        let row = |name: String, what: &str, figure: fn(&Latency) -> u64| {
            let cell = |&kind: &CallKind| {
                let found = kinds.iter().find(|of| of.0 == kind);
                found.map_or("-".into(), |(_, of)| duration(figure(of)))
            };
            [name, what.into()].into_iter().chain(CallKind::KNOWN.iter().map(cell)).collect()
        };
        let name = text::short_name(&mount.path, SCREEN.name_width);
        let rows = [row(name, "median", |of| of.median), row(String::new(), "99th", |of| of.p99)];
        rows.into_iter().filter(move |_| !kinds.is_empty())
    };
    let rows: Vec<_> =
        ranked(analysis).into_iter().take(SCREEN.mounts).flat_map(of_mount).collect();
    let kinds: Vec<_> = CallKind::KNOWN.iter().map(|kind| kind.name()).collect();
    let latency =
        (!rows.is_empty()).then(|| text::table(&columns(&["Latency, about", ""], &kinds), rows));
    // One row alone would only repeat the layers' figures.
    let traffic = traffic(analysis, SCREEN).filter(|it| it.rows.len() > 1 || latency.is_some())?;
    Some(traffic.render() + &latency.map_or(String::new(), |it| format!("\n{it}")))
}

/// The field `mounts`. It also has those on which the job used only excluded files.
pub fn json(profile: &Profile, analysis: &Analysis) -> Value {
    let entry = |(mount, of): (&Mount, &MountUse)| {
        let calls = latencies(profile, mount).into_iter().map(|(kind, of)| {
            let figures = json!({
                "count": of.count,
                "bytes": of.bytes,
                "time_s": seconds(of.time),
                "median_s": seconds(of.median),
                "p99_s": seconds(of.p99),
            });
            (kind.name(), figures)
        });
        let own = json!({
            "path": to_unicode(&mount.path),
            "type": mount.fs_type,
            "files_read": of.files[0],
            "files_written": of.files[1],
            "reads": of.totals[Counter::Reads],
            "writes": of.totals[Counter::Writes],
            "metadata_calls": of.metadata_calls(),
        });
        joined([own, cost(of.lowest), json!({"calls": Value::from_iter(calls)})])
    };
    let none = MountUse::default();
    let others = profile.loads.0.keys().filter(|mount| !analysis.mounts.contains_key(mount));
    let all = ranked(analysis).into_iter().chain(others.map(|mount| (mount, &none)));
    json!({"mounts": Value::from_iter(all.map(entry))})
}
