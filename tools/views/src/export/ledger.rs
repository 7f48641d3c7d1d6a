//! The table `exported`, which says which files the other tables were made from. It tells a new or
//! changed file from one that need not be read again.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use jiff::civil::Date;
use xxhash_rust::xxh3::xxh3_64;

use super::columnar::Parquet;
use super::days::Days;
use super::schema::{Cell, Sink, Type};
use super::source::Source;

pub const NAME: &str = "exported";

/// One file that was read. Copies of a log have an entry each, and one set of rows.
pub struct Entry {
    pub log_id: String,
    path: String,
    stamp: i64,
    /// The job's key, if the file is named by that.
    key: Option<i64>,
    /// In microseconds.
    start: i64,
    end: i64,
}

fn spelled(path: &Path) -> String {
    text::to_unicode(path.as_os_str().as_bytes())
}

/// A number that changes with the file, with the parts that wait beside it, and with the `tables`
/// that are kept.
pub fn stamp(path: &Path, tables: &str) -> i64 {
    let of = |path: &Path| {
        let facts = fs::metadata(path).map_or([0; 5], |it| {
            [it.len() as i64, it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]
        });
        xxh3_64(facts.map(i64::to_le_bytes).as_flattened())
    };
    let parts = crate::folder::parts_of(path).and_then(|(_, folder)| fs::read_dir(folder).ok());
    let parts = parts.into_iter().flatten().flatten().map(|entry| of(&entry.path()));
    parts.fold(of(path) ^ xxh3_64(tables.as_bytes()), u64::wrapping_add).cast_signed()
}

impl Entry {
    pub fn of(log: &Source, stamp: i64) -> Entry {
        let job = &log.profile.job;
        let key = crate::folder::parts_of(&log.path).map(|(key, _)| key.cast_signed());
        let [start, end] = [job.start, job.end].map(|time| (time.0 / 1000) as i64);
        Entry { log_id: log.id.clone(), path: spelled(&log.path), stamp, key, start, end }
    }
}

/// All entries, by the day of their rows.
#[derive(Default)]
pub struct Ledger(pub BTreeMap<Date, Vec<Entry>>);

impl Ledger {
    pub fn read(days: Days<'_>) -> Result<Ledger> {
        let mut ledger = Ledger::default();
        for day in days.of(NAME)? {
            let Some(table) = days.open(NAME, day)? else { continue };
            for group in table.groups() {
                let group = group?;
                let (ids, paths) = (group.texts("log_id")?, group.texts("log")?);
                let (stamps, keys) = (group.integers("stamp")?, group.integers("key")?);
                let (starts, ends) = (group.integers("start_time")?, group.integers("end_time")?);
                let has_keys = group.has_integers("key")?;
                ledger.0.entry(day).or_default().extend((0..group.rows).map(|at| Entry {
                    log_id: String::from_utf8_lossy(ids[at].as_ref()).into(),
                    path: String::from_utf8_lossy(paths[at].as_ref()).into(),
                    stamp: stamps[at],
                    key: has_keys[at].then_some(keys[at]),
                    start: starts[at],
                    end: ends[at],
                }));
            }
        }
        Ok(ledger)
    }

    pub fn write(&self, day: Date, out: File) -> io::Result<()> {
        let columns = [
            ("log_id", Type::Text),
            ("log", Type::Text),
            ("stamp", Type::Integer),
            ("key", Type::Integer),
            ("start_time", Type::Date),
            ("end_time", Type::Date),
        ];
        let mut table = Parquet::new(out, &columns.map(|(name, kind)| (name.into(), kind)))?;
        for entry in self.0.get(&day).into_iter().flatten() {
            table.row(&[
                Cell::Text(entry.log_id.clone()),
                Cell::Text(entry.path.clone()),
                Cell::Integer(entry.stamp),
                entry.key.map_or(Cell::Null, Cell::Integer),
                Cell::Date(entry.start),
                Cell::Date(entry.end),
            ])?;
        }
        Box::new(table).finish()
    }

    /// A test of whether a file was read when it had the stamp that it has now.
    pub fn knows(&self) -> impl Fn(&Path, i64) -> bool + Sync {
        let stamps: HashMap<_, _> =
            self.0.values().flatten().map(|it| (&*it.path, it.stamp)).collect();
        move |path, stamp| stamps.get(&*spelled(path)) == Some(&stamp)
    }

    /// Removes the entries that are earlier forms of `newer` ones, and returns their days. A log is
    /// known by its path, and also by its job's key, since it may have been moved, or been only
    /// parts. Keys recur when a scheduler's ids do, so the times must fit too.
    pub fn remove_replaced(&mut self, newer: &[Entry]) -> Vec<Date> {
        let by_path: HashMap<_, _> = newer.iter().map(|it| (&*it.path, it)).collect();
        let by_key: HashMap<_, _> = newer.iter().filter_map(|it| Some((it.key?, it))).collect();
        let is_replaced = |old: &Entry| {
            let holds = |new: &&Entry| new.start <= old.start && old.end <= new.end;
            let same_job = old.key.and_then(|key| by_key.get(&key).copied()).filter(holds);
            by_path.contains_key(&*old.path) || same_job.is_some_and(|new| new.log_id != old.log_id)
        };
        let mut days = Vec::new();
        for (&day, entries) in &mut self.0 {
            let before = entries.len();
            entries.retain(|old| !is_replaced(old));
            days.extend((entries.len() < before).then_some(day));
        }
        days
    }
}
