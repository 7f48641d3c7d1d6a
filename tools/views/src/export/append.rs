//! `iolens export --append`: bringing a folder of tables by day up to date.
//!
//! A day is written anew when it gains or loses a log: first the rows of the logs that were read,
//! and then those of its old files that still count. Each day is one commit, so a run that is killed
//! keeps the days that it has finished.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use base::{archive, console, logs, threads};
use jiff::civil::Date;

use super::columnar::Parquet;
use super::days::{Days, Locked, day_of};
use super::ledger::{self, Entry, Ledger};
use super::schema::{Sink, Table};
use super::source::Source;
use super::tables;

/// What became of the files.
#[derive(Default)]
pub struct Outcome {
    /// How many were read.
    pub read: u64,
    /// How many were in the tables already.
    pub known: u64,
    /// Those that were no sound logs.
    pub skipped: Vec<PathBuf>,
}

/// A file that is to be read.
struct Waiting {
    path: PathBuf,
    stamp: i64,
    /// Whether it has been read once, and then turned out to be of another day than it seemed.
    was_misplaced: bool,
}

/// Adds the logs at `paths` to the tables in `folder`. The `wanted` tables are kept beside those that
/// it has; a new folder without any gets all. Unless it `syncs`, a crash of the machine may spoil them.
pub fn append(paths: &[PathBuf], folder: &Path, wanted: &[&str], syncs: bool) -> Result<Outcome> {
    let locked = Locked::take(folder, syncs)?;
    let ledger = Ledger::read(locked.days)?;
    let tables = kept_tables(locked.days, wanted)?;
    let names = tables.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ");

    let knows = ledger.knows();
    let new = threads::map(paths, |path| {
        let path = path::absolute(path).unwrap_or_else(|_| path.clone());
        // Taken before the file is read, so that a change in between is noticed next time.
        let stamp = ledger::stamp(&path, &names);
        (!knows(&path, stamp)).then(|| {
            // What is wrong with a file is left for its reader to say.
            let day = day_of(logs::job_of(&path).unwrap_or_default().start);
            (day, Waiting { path, stamp, was_misplaced: false })
        })
    });
    drop(knows);
    let known = new.iter().filter(|it| it.is_none()).count() as u64;
    let mut queue = BTreeMap::<Date, Vec<Waiting>>::new();
    new.into_iter().flatten().for_each(|(day, file)| queue.entry(day).or_default().push(file));

    let outcome = Outcome { known, ..Outcome::default() };
    let mut run = Run { locked, ledger, tables, queue, outcome };
    while let Some((day, files)) = run.queue.pop_first() {
        run.add(day, files)?;
    }
    Ok(run.outcome)
}

fn kept_tables(days: Days<'_>, wanted: &[&str]) -> Result<Vec<(&'static str, Table)>> {
    let wants_all = wanted.is_empty() && days.of("jobs")?.is_empty();
    let mut kept = Vec::new();
    for &(name, declare) in tables::ALL {
        if wants_all || name == "jobs" || wanted.contains(&name) || !days.of(name)?.is_empty() {
            kept.push((name, declare()));
        }
    }
    Ok(kept)
}

struct Run<'a> {
    locked: Locked<'a>,
    ledger: Ledger,
    tables: Vec<(&'static str, Table)>,
    queue: BTreeMap<Date, Vec<Waiting>>,
    outcome: Outcome,
}

impl Run<'_> {
    fn stage(&self, day: Date) -> Result<Vec<Parquet<File>>> {
        let stage = |(name, table): &(&str, Table)| {
            Parquet::new(self.locked.stage(name, day)?, &table.columns)
        };
        self.tables
            .iter()
            .map(stage)
            .collect::<Result<_, _>>()
            .with_context(|| self.locked.failure())
    }

    /// Reads the files that seem to be of this day, and commits those that are.
    fn add(&mut self, day: Date, files: Vec<Waiting>) -> Result<()> {
        let (mut writers, mut entries, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let (mut files, mut misplaced) = (files.into_iter(), Vec::new());
        let judges = self.tables.iter().any(|(name, _)| Source::needs_findings(name));
        let digest = |log| Source::of(log, None, judges);
        let skipped = archive::read(&paths, digest, |log| {
            let file =
                files.find(|file| file.path == log.path).context("a log came out of turn")?;
            let own_day = day_of(log.profile.job.start);
            if own_day != day && !file.was_misplaced {
                misplaced.push((own_day, Waiting { was_misplaced: true, ..file }));
                return Ok(());
            }
            entries.push(Entry::of(&log, file.stamp));
            if !ids.insert(log.id.clone()) {
                console::warn(format_args!("skipped: {} is there twice", text::path(&log.path)));
                return Ok(());
            }
            if writers.is_empty() {
                writers = self.stage(day)?;
            }
            (self.tables.iter().zip(&mut writers))
                .try_for_each(|((_, table), out)| table.rows(&log, &mut |cells| out.row(cells)))
                .with_context(|| self.locked.failure())
        })?;
        self.outcome.skipped.extend(skipped.into_iter().map(Path::to_owned));
        misplaced.into_iter().for_each(|(day, file)| self.queue.entry(day).or_default().push(file));
        if entries.is_empty() {
            return Ok(());
        }
        self.outcome.read += ids.len() as u64;
        // A log's start moves back if a part that began earlier is joined.
        let losing = self.ledger.remove_replaced(&entries);
        self.ledger.0.entry(day).or_default().append(&mut entries);
        self.finish(day, writers, &ids)?;
        for other in losing.into_iter().filter(|&other| other != day) {
            self.finish(other, self.stage(other)?, &HashSet::new())?;
        }
        self.locked.commit()
    }

    /// Adds the day's old rows, but for those of logs that were replaced, or were `written` again.
    fn finish(
        &self,
        day: Date,
        writers: Vec<Parquet<File>>,
        written: &HashSet<String>,
    ) -> Result<()> {
        let ids = self.ledger.0[&day].iter().map(|entry| &entry.log_id);
        let kept: HashSet<_> =
            ids.filter(|id| !written.contains(*id)).map(String::as_bytes).collect();
        for ((name, table), mut writer) in self.tables.iter().zip(writers) {
            if let Some(old) = self.locked.days.open(name, day)? {
                writer.copy(&old, &table.columns, |id| kept.contains(id))?;
            }
            Box::new(writer).finish().with_context(|| self.locked.failure())?;
        }
        (self.locked.stage(ledger::NAME, day).and_then(|out| self.ledger.write(day, out)))
            .with_context(|| self.locked.failure())
    }
}
