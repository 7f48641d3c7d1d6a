//! `iolens export`: tables of one log or many, or a trace for Perfetto (`docs/data.md`).
//!
//! Each log is read once, and its rows stream into all the tables.

mod account;
mod append;
mod columnar;
mod days;
mod ledger;
mod lines;
mod mounts;
mod node;
mod packets;
mod perfetto;
mod phases;
mod plan;
mod protobuf;
mod schema;
mod servers;
mod source;
mod stored;
mod tables;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base::logs::LogArg;
use base::output::{self, Draft};
use base::{archive, console};
use text::counted;

use crate::job_stats::JobStats;
pub use append::{Outcome, append};
pub use days::{Days, day_of};
pub use mounts::SLOT;
use packets::Packets;
pub use plan::Args;
use plan::{Format, Plan};
use schema::{Sink, Table};
use source::Source;
pub use stored::{Group, Stored};

enum Writer {
    Table(Table, Box<dyn Sink>),
    Trace(Packets<File>),
}

impl Writer {
    fn new(out: File, format: Format, table: Option<Table>) -> io::Result<Writer> {
        let Some(table) = table else { return Packets::new(out).map(Writer::Trace) };
        let to_terminal = out.is_terminal();
        let sink: Box<dyn Sink> = match format {
            Format::Csv => Box::new(lines::Csv::new(out, &table, to_terminal)?),
            Format::Json => Box::new(lines::JsonLines::new(out, &table)),
            _ => Box::new(columnar::Parquet::new(out, &table.columns)?),
        };
        Ok(Writer::Table(table, sink))
    }

    fn add(&mut self, log: &Source) -> io::Result<()> {
        match self {
            Writer::Table(table, sink) => table.rows(log, &mut |cells| sink.row(cells)),
            Writer::Trace(trace) => perfetto::write(trace, &log.profile, &log.analysis),
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Writer::Table(_, sink) => sink.finish(),
            Writer::Trace(mut trace) => trace.flush(),
        }
    }
}

/// Writes the tables, and prints the paths of their files.
pub fn run(args: &Args) -> Result<ExitCode> {
    let plan = Plan::of(args).unwrap_or_else(|why| console::wrong_usage(why));
    if let Some(folder) = plan.folder.as_deref().filter(|_| args.append) {
        return keep_up_to_date(args, folder);
    }
    let is_text = matches!(plan.format, Format::Csv | Format::Json);
    if !is_text && plan.outputs[0].0.is_none() && io::stdout().is_terminal() {
        console::wrong_usage("this format is not for a terminal; name a file with -o");
    }
    let (paths, named) = find(&args.logs, false)?;
    let job_stats = args.job_stats.read()?.inspect(JobStats::warn).map(Arc::new);
    if let Some(folder) = &plan.folder {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", text::path(folder)))?;
    }
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    let skipped = match export(&plan, &paths, job_stats) {
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Vec::new(),
        outcome => outcome?,
    };
    let mut files = plan.outputs.iter().filter_map(|(path, _)| path.as_deref());
    console::print(|out| files.try_for_each(|path| writeln!(out, "{}", text::path(path))))?;
    let lacks_named = skipped.iter().any(|path| named.contains(*path));
    Ok(if lacks_named { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Adds the new logs to the tables by day, and says how many there were.
fn keep_up_to_date(args: &Args, folder: &Path) -> Result<ExitCode> {
    let (paths, named) = match &args.logs[..] {
        [] => (crate::folder::logs_below(None)?.0, HashSet::new()),
        logs => find(logs, true)?,
    };
    let wanted: Vec<_> = args.table.iter().map(String::as_str).collect();
    let Outcome { read, known, skipped } = append(&paths, folder, &wanted, true)?;
    ensure!(
        read + known > 0 || skipped.is_empty(),
        "no log could be read, so nothing was exported"
    );
    let [read, known] = [counted(read, "new or changed log"), text::count(known)];
    let skipped_count = skipped.len();
    let folder = text::path(folder);
    console::print(|out| {
        writeln!(out, "{folder}: {read} added, {known} there already, {skipped_count} skipped")
    })?;
    let is_skipped = |path| std::path::absolute(path).is_ok_and(|path| skipped.contains(&path));
    Ok(if named.iter().any(is_skipped) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// All the logs, and those of them that were named one by one.
fn find(arguments: &[PathBuf], may_be_none: bool) -> Result<(Vec<PathBuf>, HashSet<PathBuf>)> {
    let (mut paths, mut named) = (Vec::new(), HashSet::new());
    if arguments.is_empty() {
        paths.push(LogArg::from(None).open()?.path);
    }
    for argument in arguments {
        if argument.is_dir() {
            let below = archive::below(argument)?;
            ensure!(
                may_be_none || !below.is_empty(),
                "there are no logs in {}",
                text::path(argument)
            );
            paths.extend(below);
        } else {
            let found = LogArg::from(Some(argument.clone())).paths()?;
            named.extend(found.iter().cloned());
            paths.extend(found);
        }
    }
    Ok((paths, named))
}

/// Returns the files that were no sound logs.
fn export<'a>(
    plan: &Plan,
    paths: &'a [PathBuf],
    job_stats: Option<Arc<JobStats>>,
) -> Result<Vec<&'a Path>> {
    let (mut drafts, mut writers) = (Vec::new(), Vec::new());
    for (path, table) in &plan.outputs {
        let failure =
            path.as_deref().map_or("cannot write the output".into(), output::cannot_write);
        let out = match path {
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Some(path) => {
                let mut draft = Draft::new(path, paths)?;
                let file = draft.file().try_clone();
                drafts.push(draft);
                file
            }
        };
        let writer =
            out.and_then(|out| Writer::new(out, plan.format, table.map(|(_, make)| make())));
        writers.push((writer.context(failure.clone())?, failure));
    }
    let (mut ids, mut has_calls) = (HashSet::new(), false);
    let judges =
        plan.outputs.iter().any(|(_, of)| of.is_some_and(|of| Source::needs_findings(of.0)));
    let digest = |log| Source::of(log, job_stats.clone(), judges);
    let skipped = archive::read(paths, digest, |log| {
        if !ids.insert(log.id.clone()) {
            console::warn(format_args!("skipped: {} is there twice", text::path(&log.path)));
            return Ok(());
        }
        has_calls |= !log.profile.traces.is_empty();
        (writers.iter_mut())
            .try_for_each(|(writer, failure)| writer.add(&log).with_context(|| failure.clone()))
    })?;
    ensure!(!ids.is_empty(), "no log could be read, so nothing was exported");
    writers.into_iter().try_for_each(|(writer, failure)| writer.finish().context(failure))?;
    drafts.into_iter().try_for_each(Draft::commit)?;
    if plan.format == Format::Perfetto && !has_calls {
        console::warn("the trace has no single calls: they need IOLENS_TRACE=1, or Darshan's DXT");
    }
    Ok(skipped)
}
