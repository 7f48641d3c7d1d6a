//! The log folder and its entries. A site's has millions, so their names are sifted first.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use delivery::log_folder::{self, Saves};
use job::naming;
use job::settings::{Environment, Settings};
use logfile::Job;
use rustix::fs::{Access, access};

/// How the names of logs end.
pub const ENDINGS: [&str; 2] = [".iolens", ".darshan"];

/// A log that has not been opened. They are ordered from the oldest to the newest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    /// When it was last added to.
    pub written: SystemTime,
    pub path: PathBuf,
    /// Whether this user owns it.
    pub is_own: bool,
}

impl Listed {
    pub fn is_darshans(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "darshan")
    }

    /// Whether it is another user's, and private.
    pub fn is_closed(&self) -> bool {
        !self.is_own && access(&self.path, Access::READ_OK).is_err()
    }
}

/// The log folder. A NUL in it stands for a part that differs between jobs, such as the date.
pub fn log_folder() -> PathBuf {
    let env = Environment::current();
    OsString::from_vec(Settings::read(&env).any_log_folder(&naming::user(&env))).into()
}

fn entries(folder: &Path) -> Result<Vec<fs::DirEntry>> {
    match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Vec::new()),
        entries => entries
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot list {}", text::path(folder))),
    }
}

/// The folders that a [`log_folder`] stands for.
pub fn folders(pattern: &Path) -> Result<Vec<PathBuf>> {
    fn matches(pattern: &[u8], name: &[u8]) -> bool {
        match pattern.split_first() {
            None => name.is_empty(),
            Some((0, rest)) => (1..=name.len()).any(|len| matches(rest, &name[len..])),
            Some((byte, rest)) => name.first() == Some(byte) && matches(rest, &name[1..]),
        }
    }
    let mut folders = vec![PathBuf::new()];
    for part in pattern.iter() {
        if !part.as_bytes().contains(&0) {
            folders.iter_mut().for_each(|folder| folder.push(part));
            continue;
        }
        let all = folders.iter().map(|folder| entries(folder)).collect::<Result<Vec<_>>>()?;
        let fitting = all
            .into_iter()
            .flatten()
            .filter(|e| matches(part.as_bytes(), e.file_name().as_bytes()));
        // Where the setting has a job's id, most folders are other users'.
        let is_open = |folder: &PathBuf| access(folder, Access::READ_OK | Access::EXEC_OK).is_ok();
        folders = fitting.map(|entry| entry.path()).filter(is_open).collect();
    }
    Ok(folders)
}

/// A [`log_folder`] for a message.
pub fn shown(pattern: &Path) -> String {
    let starred =
        pattern.as_os_str().as_bytes().iter().map(|&byte| if byte == 0 { b'*' } else { byte });
    text::escape(&starred.collect::<Vec<_>>()).to_string()
}

/// When an entry of a folder last came or went. Opening it makes NFS ask its server.
pub(super) fn changed(folder: &Path) -> SystemTime {
    File::open(folder).and_then(|it| it.metadata()?.modified()).unwrap_or(UNIX_EPOCH)
}

/// The logs of either kind directly inside a [`log_folder`], the last added to first.
pub fn list(pattern: &Path) -> Result<Vec<PathBuf>> {
    Ok(sifted(&folders(pattern)?, |_| true)?.into_iter().map(|log| log.path).collect())
}

/// The logs in `folders` whose names are `wanted`, the last added to first. No other is looked at,
/// but for those that have only parts so far, and so no name.
pub(super) fn sifted(folders: &[PathBuf], wanted: impl Fn(&str) -> bool) -> Result<Vec<Listed>> {
    let mut logs = Vec::new();
    for folder in folders {
        let entries = entries(folder)?;
        let hidden: BTreeSet<_> =
            keys(&entries, log_folder::key_of_hidden).map(|it| it.0).collect();
        let named = entries.iter().filter_map(|entry| {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            let is_log = ENDINGS.iter().any(|ending| name.ends_with(ending));
            if name.starts_with('.') || !is_log || !wanted(&name) {
                return None;
            }
            let mut log = listed(entry.path(), fs::Metadata::is_file)?;
            // A job that only saves goes on, and must not pass for the newest each time.
            let key = naming::key_of(&name).filter(|key| hidden.contains(key));
            let parts = key.map(log_folder::hidden_folder);
            let parts = parts.filter(|it| log_folder::has_data(folder.as_os_str().as_bytes(), it));
            if let Some(parts) = parts {
                log.written = log.written.max(changed(&folder.join(parts)));
            }
            Some(log)
        });
        logs.extend(named);
        let unnamed = not_yet_made(folder, &entries).into_iter();
        logs.extend(unnamed.filter_map(|path| listed(path, fs::Metadata::is_dir)));
    }
    logs.sort_unstable_by(|a, b| b.cmp(a));
    Ok(logs)
}

fn listed(path: PathBuf, is_fit: fn(&fs::Metadata) -> bool) -> Option<Listed> {
    let status = fs::metadata(&path).ok().filter(is_fit)?;
    Some(Listed { written: status.modified().ok()?, path, is_own: status.uid() == sys::uid() })
}

/// The `entries` whose names hold a job's key, each with that key.
fn keys(
    entries: &[fs::DirEntry],
    key_of: fn(&str) -> Option<u64>,
) -> impl Iterator<Item = (u64, String)> {
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter_map(move |name| Some((key_of(&name)?, name)))
}

/// Of the `entries` of a folder, the hidden folders of jobs that have parts and no log yet. Each is
/// read as if it were that log.
pub fn not_yet_made(folder: &Path, entries: &[fs::DirEntry]) -> Vec<PathBuf> {
    let mut hidden: Vec<_> = keys(entries, log_folder::key_of_hidden).collect();
    if !hidden.is_empty() {
        let logs: BTreeSet<_> = keys(entries, naming::key_of).map(|(key, _)| key).collect();
        let has_data = |name| log_folder::has_data(folder.as_os_str().as_bytes(), name);
        hidden =
            hidden.iter().filter(|it| !logs.contains(&it.0) && has_data(&it.1)).cloned().collect();
    }
    hidden.into_iter().map(|(_, name)| folder.join(name)).collect()
}

/// Joins the parts that this user's `wanted` jobs have waiting in a [`log_folder`]. It returns the
/// key and the folder of each such job.
pub fn join(
    pattern: &Path,
    saves: Saves,
    wanted: impl Fn(&Job) -> bool + RefUnwindSafe,
) -> Result<Vec<(u64, Vec<u8>)>> {
    join_in(folders(pattern)?, saves, wanted)
}

pub(super) fn join_in(
    folders: Vec<PathBuf>,
    saves: Saves,
    wanted: impl Fn(&Job) -> bool + RefUnwindSafe,
) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut joined = Vec::new();
    for folder in folders {
        let folder = folder.into_os_string().into_vec();
        let keys =
            log_folder::join_leftovers(&folder, saves, &wanted).map_err(|it| anyhow!("{it}"))?;
        joined.extend(keys.into_iter().map(|key| (key, folder.clone())));
    }
    Ok(joined)
}
