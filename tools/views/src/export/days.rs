//! A folder of tables by day, `TABLE/day=YYYY-MM-DD/rows.parquet`, and how its files are replaced
//! together.
//!
//! New files are written to `.staging`. One rename to `.committed` makes them count, and they are
//! then moved to their places. After a kill, the next writer drops the former folder and empties
//! the latter, and a reader prefers the files that are still in it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base::{console, output};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use logfile::WallTime;

use super::stored::Stored;

const STAGING: &str = ".staging";
const COMMITTED: &str = ".committed";
const ROWS: &str = "rows.parquet";
const SETGID: u32 = 0o2000;

/// The day of a moment, in UTC.
pub fn day_of(time: WallTime) -> Date {
    TimeZone::UTC.to_datetime(Timestamp::from_nanosecond(time.0.into()).unwrap_or_default()).date()
}

/// The names in a folder, which may be absent.
fn names(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    });
    match names {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        names => names.with_context(|| format!("cannot list {}", text::path(folder))),
    }
}

/// A folder of tables by day.
#[derive(Clone, Copy)]
pub struct Days<'a>(pub &'a Path);

impl Days<'_> {
    fn place(self, table: &str, day: impl std::fmt::Display) -> PathBuf {
        self.0.join(format!("{table}/day={day}/{ROWS}"))
    }

    /// The days that a table has.
    pub fn of(self, table: &str) -> Result<BTreeSet<Date>> {
        let days = |folder: &str, prefix: &str| {
            let day = |name: &String| name.strip_prefix(prefix)?.parse::<Date>().ok();
            anyhow::Ok(names(&self.0.join(folder))?.iter().filter_map(day).collect::<BTreeSet<_>>())
        };
        // In the order in which files move, so that none is missed.
        Ok(&days(COMMITTED, &format!("{table}."))? | &days(table, "day=")?)
    }

    /// A table's rows of one day, if it has that day.
    pub fn open(self, table: &str, day: Date) -> Result<Option<Stored>> {
        for path in [self.0.join(format!("{COMMITTED}/{table}.{day}")), self.place(table, day)] {
            let is_absent = |error: &io::Error| error.kind() == ErrorKind::NotFound;
            match Stored::open(&path) {
                Err(error) if error.downcast_ref().is_some_and(is_absent) => {}
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }
}

/// The right to change a folder of tables, which one process has at a time.
pub struct Locked<'a> {
    pub days: Days<'a>,
    /// What the umask may leave of a new folder's mode.
    mode: u32,
    /// Whether the tables have to outlive a crash of the machine.
    syncs: bool,
    _lock: File,
}

impl<'a> Locked<'a> {
    /// Makes the folder if need be, waits for its turn, and tidies up after a writer that was killed.
    pub fn take(folder: &'a Path, syncs: bool) -> Result<Locked<'a>> {
        let name = text::path(folder);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let status = made.and_then(|()| fs::metadata(folder));
        let status = status.with_context(|| format!("cannot make the folder {name}"))?;
        // The tables have every user's commands, so only a group that was chosen for it gets them.
        let mode = if status.mode() & SETGID == 0 { 0o700 } else { 0o770 };
        let lock = || {
            let mut options = File::options();
            let file =
                options.write(true).create(true).mode(mode & 0o666).open(folder.join(".lock"))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                console::warn(format_args!("waiting for another export to {name}"));
            }
            file.lock().map(|()| file)
        };
        let _lock = lock().with_context(|| format!("cannot lock {name}"))?;
        let locked = Locked { days: Days(folder), mode, syncs, _lock };
        match fs::remove_dir_all(folder.join(STAGING)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome.with_context(|| locked.failure())?,
        }
        locked.move_committed().map(|()| locked)
    }

    /// The start of the message for a failed write.
    pub fn failure(&self) -> String {
        output::cannot_write(self.days.0)
    }

    fn make(&self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(self.mode).create(folder)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match self.syncs.then(|| File::open(path)?.sync_all()) {
            // Some file systems cannot sync a folder.
            Some(Err(error)) if error.kind() != ErrorKind::InvalidInput => Err(error),
            _ => Ok(()),
        }
    }

    /// A file that takes the place of a table's day at the next commit.
    pub fn stage(&self, table: &str, day: Date) -> io::Result<File> {
        let staging = self.days.0.join(STAGING);
        self.make(&staging)?;
        let path = staging.join(format!("{table}.{day}"));
        File::options().write(true).create_new(true).mode(self.mode & 0o666).open(path)
    }

    /// Makes all staged files count at once.
    pub fn commit(&self) -> Result<()> {
        let (folder, staging) = (self.days.0, self.days.0.join(STAGING));
        let mut staged = names(&staging)?.into_iter().map(|name| staging.join(name));
        (staged.try_for_each(|path| self.sync(&path)).and_then(|()| self.sync(&staging)))
            .and_then(|()| fs::rename(&staging, folder.join(COMMITTED)))
            .and_then(|()| self.sync(folder))
            .with_context(|| self.failure())?;
        self.move_committed()
    }

    fn move_committed(&self) -> Result<()> {
        let committed = self.days.0.join(COMMITTED);
        for name in names(&committed)? {
            let Some((table, day)) = name.split_once('.').filter(|it| !it.0.is_empty()) else {
                continue;
            };
            let place = self.days.place(table, day);
            (self.make(place.parent().unwrap_or(&place)))
                .and_then(|()| fs::rename(committed.join(&name), &place))
                .with_context(|| output::cannot_write(&place))?;
        }
        match fs::remove_dir_all(committed) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| self.failure()),
        }
    }
}
