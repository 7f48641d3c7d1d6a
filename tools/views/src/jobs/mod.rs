//! `iolens jobs`: a table of a folder's logs, with the runs that were far slower than usual.

mod history;
mod program;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use analysis::findings::{Severity, findings};
use analysis::{Analysis, Cost};
use anyhow::{Result, ensure};
use base::logs::{self, Log, id_with_step};
use base::{archive, console};
use logfile::{Counter, WallTime};
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{Columns, bytes, count, counted, duration, seconds, to_unicode};

use crate::diff::Times;
use history::Slowdown;
pub use program::program;

const PROGRAM_WIDTH: usize = 40;

/// The arguments of `iolens jobs`.
#[derive(clap::Args)]
pub struct Args {
    /// A folder of iolens and Darshan logs, with its subfolders [default: the log folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// All that is kept of a log.
struct Run {
    path: PathBuf,
    id: String,
    user: String,
    uid: u32,
    program: Vec<u8>,
    command: String,
    ranks: u32,
    start: WallTime,
    times: Times,
    cost: Cost,
    is_complete: bool,
    was_killed: bool,
    /// The code of its first finding that is more than a note.
    finding: Option<&'static str>,
}

impl Run {
    fn of(Log { path, profile, .. }: Log) -> Run {
        let (job, analysis) = (&profile.job, Analysis::of(&profile));
        let findings = findings(&profile, &analysis);
        Run {
            path,
            id: id_with_step(job),
            user: job.identity.user.clone(),
            uid: job.identity.uid,
            program: program(&job.command.arguments),
            command: text::command_line(&job.command.arguments),
            ranks: job.ranks,
            start: job.start,
            times: Times::of(&analysis),
            cost: analysis.cost(),
            is_complete: analysis.is_complete,
            was_killed: was_cut_short(&profile, &analysis),
            finding: findings.iter().find(|it| it.severity != Severity::Note).map(|it| it.code),
        }
    }
}

/// Whether the job's own command was killed, or is still running. Data loaders often kill workers.
fn was_cut_short(profile: &logfile::Profile, analysis: &Analysis) -> bool {
    let command = &profile.job.command;
    let mut killed = profile.losses.killed.iter();
    killed.any(|process| (process.rank, process.pid) == (command.rank, command.pid))
        || analysis.processes[Counter::KilledProcesses]
            >= analysis.processes[Counter::Processes].max(1)
        || !profile.pending_hosts().is_empty()
}

/// Prints the table.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (folders, name) = match &args.folder {
        Some(folder) => (vec![folder.clone()], text::path(folder)),
        None => {
            let pattern = logs::log_folder();
            let folders = logs::folders(&pattern)?.into_iter().filter(|folder| folder.is_dir());
            (folders.collect(), logs::shown(&pattern))
        }
    };
    let (mut paths, mut runs) = (Vec::new(), Vec::new());
    for folder in &folders {
        paths.extend(archive::below(folder)?);
    }
    if paths.is_empty() {
        console::warn(format_args!("there are no logs in {name}"));
    }
    archive::read(&paths, Run::of, |run| {
        runs.push(run);
        Ok(())
    })?;
    ensure!(paths.is_empty() || !runs.is_empty(), "no log in {name} could be read");
    runs.sort_by_key(|run| run.start);
    let slowdowns = history::slowdowns(&runs);
    let rows: Vec<_> = runs.iter().zip(slowdowns.iter().map(Option::as_ref)).collect();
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
        run.finding.map(String::from),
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
    let Slowdown { earlier_runs, same_command, usual_bytes, gap } = slowdown;
    let arguments = if *same_command { "" } else { " (not all with these arguments)" };
    let moved = match run.cost.bytes() / 3 > usual_bytes / 2 {
        true => format!(" It moved {}, and they {}.", bytes(run.cost.bytes()), bytes(*usual_bytes)),
        false => String::new(),
    };
    format!(
        "Job {} ran for {}, where {} of {} on {}{arguments} took about {}. {}{moved}",
        text::escape(run.id.as_bytes()),
        duration(gap.to.run),
        counted(*earlier_runs as u64, "earlier run"),
        short_program(run),
        counted(run.ranks.into(), "rank"),
        duration(gap.from.run),
        gap.explanation(),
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
            "explained_by_io": of.gap.cause().name(),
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
    })
}
