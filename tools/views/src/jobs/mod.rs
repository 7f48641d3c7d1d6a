//! `iolens jobs`: a table of a folder's logs, with the runs that were far slower than usual.

mod choice;
mod history;
mod program;
mod run;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use base::{archive, console};
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{Columns, bytes, count, counted, duration, percent, seconds, to_unicode};

use crate::folder;
use choice::Choice;
use history::Slowdown;
pub use program::program;
use run::Run;
pub(crate) use run::was_cut_short;

const PROGRAM_WIDTH: usize = 40;

/// The arguments of `iolens jobs`.
#[derive(clap::Args)]
pub struct Args {
    /// A folder of iolens and Darshan logs, with its subfolders [default: the log folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Prints the table.
pub fn run(args: &Args) -> Result<ExitCode> {
    args.choice.period.check();
    let ((mut paths, name), mut runs) = (folder::logs_below(args.folder.as_deref())?, Vec::new());
    let has_logs = !paths.is_empty();
    if !has_logs {
        console::warn(format_args!("there are no logs in {name}"));
    }
    args.choice.narrow(&mut paths);
    archive::read(&paths, Run::of, |run| {
        runs.push(run);
        Ok(())
    })?;
    ensure!(paths.is_empty() || !runs.is_empty(), "no log in {name} could be read");
    runs.sort_by_key(|run| run.start);
    let slowdowns = history::slowdowns(&runs);
    let mut rows: Vec<_> = runs.iter().zip(slowdowns.iter().map(Option::as_ref)).collect();
    rows.retain(|(run, _)| args.choice.has(run));
    args.choice.sort(&mut rows);
    if has_logs && rows.is_empty() {
        console::warn(format_args!("no log in {name} is of that user and time"));
    }
    console::print(|out| if args.json { write_json(out, &rows) } else { write_text(out, &rows) })?;
    Ok(ExitCode::SUCCESS)
}

type Row<'a> = (&'a Run, Option<&'a Slowdown>);

fn write_text(out: &mut dyn Write, rows: &[Row<'_>]) -> io::Result<()> {
    let names = [("Start", Left), ("Job", Left), ("User", Left), ("Program", Left)];
    let figures = ["Ranks", "Run time", "I/O wait", "Read", "Written"].map(|title| (title, Right));
    let mut columns = Columns::new(&[&names[..], &figures, &[("Notes", Left)]].concat());
    rows.iter().for_each(|row| columns.fit(&cells(row)));
    if !rows.is_empty() {
        out.write_all(columns.heading().as_bytes())?;
    }
    rows.iter().try_for_each(|row| writeln!(out, "{}", columns.line(&cells(row)).trim_end()))?;
    for (run, slowdown) in rows.iter().filter_map(|&(run, slowdown)| Some((run, slowdown?))) {
        let sentences = text::wrap("", &explain(run, slowdown));
        writeln!(out, "\n{sentences}{}", text::path(&run.path))?;
    }
    Ok(())
}

fn short_program(run: &Run) -> String {
    text::short_name(&run.program, PROGRAM_WIDTH)
}

fn cells(&(run, slowdown): &Row<'_>) -> Vec<String> {
    let user = if run.user.is_empty() { run.uid.to_string() } else { run.user.clone() };
    let notes = [
        slowdown.map(|of| of.gap.factor().map_or("SLOW".into(), |it| format!("SLOW {it:.1}x"))),
        (!run.is_complete).then(|| "incomplete".into()),
        run.finding
            .map(|code| format!("{code}, {} lost", percent(run.lost, seconds(run.times.run)))),
        run.blind_spot.as_ref().map(|_| "blind spot".into()),
    ];
    vec![
        text::local_time(run.start).chars().take("YYYY-MM-DD hh:mm".len()).collect(),
        text::escape(run.id.as_bytes()),
        text::escape(user.as_bytes()),
        short_program(run),
        count(run.ranks.into()),
        duration(run.times.run),
        duration(run.times.waited),
        bytes(run.cost.bytes_read),
        bytes(run.cost.bytes_written),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn explain(run: &Run, slowdown: &Slowdown) -> String {
    let Slowdown { earlier_runs, same_command, usual_bytes, gap, reason, finding, .. } = slowdown;
    let why = reason.as_ref().map_or_else(|| gap.explanation(), |it| it.explanation(*gap));
    let finding = finding.map_or(String::new(), |(code, [usual, own])| {
        let [usual, own] = [usual, own].map(duration);
        format!(" The finding {code} put {own} at stake, and in them {usual}.")
    });
    let arguments = if *same_command { "" } else { " (not all with these arguments)" };
    let moved = match run.cost.bytes() / 3 > usual_bytes / 2 {
        true => format!(" It moved {}, and they {}.", bytes(run.cost.bytes()), bytes(*usual_bytes)),
        false => String::new(),
    };
    format!(
        "Job {} ran for {}, where {} of {} on {}{arguments} took about {}. {why}{finding}{moved}",
        text::escape(run.id.as_bytes()),
        duration(gap.to.run),
        counted(*earlier_runs as u64, "earlier run"),
        short_program(run),
        counted(run.ranks.into(), "rank"),
        duration(gap.from.run),
    )
}

/// A list, with a run to a line.
fn write_json(out: &mut dyn Write, rows: &[Row<'_>]) -> io::Result<()> {
    out.write_all(b"[")?;
    for (place, row) in rows.iter().enumerate() {
        let separator = if place == 0 { "" } else { "," };
        write!(out, "{separator}\n  {}", text::tame_json(object(row).to_string()))?;
    }
    out.write_all(if rows.is_empty() { b"]\n" } else { b"\n]\n" })
}

fn object(&(run, slowdown): &Row<'_>) -> Value {
    let slow = slowdown.map(|of| {
        json!({
            "factor": of.gap.factor(),
            "explained_by_io": of.by_io.name(),
            "explained_by": {
                "part": of.reason.as_ref().map(|it| it.row.part.key()),
                "extent": of.reason.as_ref().map(|it| it.extent.name()),
                "workers_part": of.reason.as_ref().and_then(|it| Some(it.of_workers?.part.key())),
            },
            "finding": of.finding.map(|(code, _)| code),
            "earlier_runs": of.earlier_runs,
            "same_command": of.same_command,
            "usual_run_time_s": seconds(of.gap.from.run),
            "usual_io_wait_s": seconds(of.gap.from.waited),
            "usual_bytes": of.usual_bytes,
        })
    });
    json!({
        "log": to_unicode(run.path.as_os_str().as_bytes()),
        "id": run.id,
        "user": run.user,
        "uid": run.uid,
        "program": to_unicode(&run.program),
        "command": run.command,
        "ranks": run.ranks,
        "start": seconds(run.start.0),
        "run_time_s": seconds(run.times.run),
        "io_wait_s": seconds(run.times.waited),
        "bytes_read": run.cost.bytes_read,
        "bytes_written": run.cost.bytes_written,
        "complete": run.is_complete,
        "finding": run.finding,
        "slow": slow,
        "lost_s": run.lost,
        "blind_spot": run.blind_spot,
    })
}
