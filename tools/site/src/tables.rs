//! Where the tables are, and reading one of them day by day.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base::threads;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use logfile::{NANOS_PER_SECOND, Nanos, WallTime};
use tempfile::TempDir;
use views::export::{Days, Group, Stored, append, day_of};
use views::period::Period;

const NEEDED: [&str; 4] = ["jobs", "findings", "mounts", "mount_load"];
/// Logs that start so long before or after a period are read too. They say what is usual, and when
/// the jobs began that run across the period's ends.
const MARGIN: Nanos = 31 * 86_400 * NANOS_PER_SECOND;
/// How many days are in memory together.
const BATCH: usize = 4;

/// A moment, in microseconds since the Unix epoch, as the tables have it.
pub type Micros = i64;
pub const SECOND: Micros = 1_000_000;

pub fn micros(time: WallTime) -> Micros {
    (time.0 / 1000) as Micros
}

pub fn wall_time(time: Micros) -> WallTime {
    WallTime((time.max(0) as u64).saturating_mul(1000))
}

pub struct Tables {
    folder: PathBuf,
    /// None if each table is one file.
    days: Option<BTreeSet<Date>>,
    /// The period with its margins.
    pub reach: Period,
    /// The name of the folder that the user gave.
    pub name: String,
    /// The logs that the tables were made from just now, and how many of those could not be read.
    pub logs: Vec<PathBuf>,
    pub skipped: usize,
    _temporary: Option<TempDir>,
}

impl Tables {
    /// The tables in a folder, or else those of the logs below it.
    pub fn open(folder: Option<&Path>, period: Period) -> Result<Tables> {
        let reach = Period {
            since: period.since.map(|it| WallTime(it.0.saturating_sub(MARGIN))),
            until: period.until.map(|it| WallTime(it.0.saturating_add(MARGIN))),
        };
        let mut tables = Tables {
            folder: folder.unwrap_or(Path::new("")).into(),
            days: None,
            reach,
            name: folder.map(text::path).unwrap_or_default(),
            logs: Vec::new(),
            skipped: 0,
            _temporary: None,
        };
        let has_days =
            folder.map_or(Ok(false), |it| Days(it).of("jobs").map(|it| !it.is_empty()))?;
        if !has_days && folder.is_some_and(|it| it.join("jobs.parquet").is_file()) {
            return tables.checked(|tables, name| Ok(tables.file(name).is_file()));
        }
        if !has_days {
            tables.export(folder)?;
        }
        let (first, last) = (reach.since.map(day_of), reach.until.map(day_of));
        let mut days = Days(&tables.folder).of("jobs")?;
        days.retain(|&day| first.is_none_or(|it| it <= day) && last.is_none_or(|it| day <= it));
        tables.days = Some(days);
        tables.checked(|tables, name| Ok(!Days(&tables.folder).of(name)?.is_empty()))
    }

    fn export(&mut self, folder: Option<&Path>) -> Result<()> {
        (self.logs, self.name) = views::folder::logs_below(folder)?;
        ensure!(!self.logs.is_empty(), "there are no logs or tables in {}", self.name);
        let temporary = tempfile::Builder::new().prefix("iolens-site-").tempdir();
        let temporary = temporary.context("cannot make a temporary folder; set TMPDIR")?;
        let outcome = append(&self.logs, temporary.path(), &NEEDED, false)?;
        ensure!(outcome.read > 0, "no log in {} could be read", self.name);
        (self.folder, self.skipped) = (temporary.path().into(), outcome.skipped.len());
        self._temporary = Some(temporary);
        Ok(())
    }

    fn checked(self, has: fn(&Tables, &str) -> Result<bool>) -> Result<Tables> {
        for table in NEEDED {
            ensure!(
                has(&self, table)?,
                "{} lacks the table {table}; export the logs again, with -t {}",
                self.name,
                NEEDED.join(",")
            );
        }
        Ok(self)
    }

    fn file(&self, table: &str) -> PathBuf {
        self.folder.join(format!("{table}.parquet"))
    }

    /// Lets `read` work on a table's row groups in parallel. `take` gets the results in the order of
    /// the days, each with a moment before which none of its logs, or of later ones, started.
    pub fn scan<T: Send>(
        &self,
        table: &str,
        read: impl Fn(&Group<'_>) -> Result<T> + Sync,
        mut take: impl FnMut(Micros, T),
    ) -> Result<()> {
        let days: Vec<_> = match &self.days {
            Some(days) => days.iter().copied().map(Some).collect(),
            None => vec![None],
        };
        let read_day = |day: &Option<Date>| {
            let stored = match *day {
                Some(day) => Days(&self.folder).open(table, day)?,
                None => Some(Stored::open(&self.file(table))?),
            };
            let groups = stored.iter().flat_map(Stored::groups);
            groups.map(|group| read(&group?)).collect::<Result<Vec<_>>>()
        };
        for batch in days.chunks(BATCH) {
            for (day, results) in batch.iter().zip(threads::map(batch, read_day)) {
                let start = day.and_then(|day| TimeZone::UTC.to_timestamp(day.into()).ok());
                let start = start.map_or(0, |start| start.as_microsecond());
                results?.into_iter().for_each(|result| take(start, result));
            }
        }
        Ok(())
    }

    /// All the rows that `read` makes of a table.
    pub fn collect<T: Send>(
        &self,
        table: &str,
        read: impl Fn(&Group<'_>) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.scan(table, read, |_, rows| all.extend(rows))?;
        Ok(all)
    }
}
