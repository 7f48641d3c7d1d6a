//! Many logs at once: finding those below a folder, and reading them in parallel.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use crate::logs::{self, ENDINGS, Log};
use crate::{console, threads};

/// The logs that are in memory together have at most this many bytes on disk, or are one log.
const BATCH_BYTES: u64 = 16 << 20;
const BATCH_LOGS: usize = 256;

/// The `*.iolens` and `*.darshan` files in a folder and its subfolders, by name. Hidden names and
/// links to folders are passed over, and so is, with a warning, a subfolder that cannot be listed.
pub fn below(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut logs, mut folders) = (Vec::new(), Vec::new());
    list(folder, &mut logs, &mut folders)?;
    while let Some(folder) = folders.pop() {
        list(&folder, &mut logs, &mut folders)
            .unwrap_or_else(|e| console::warn(format_args!("{e:#}")));
    }
    logs.sort_unstable();
    Ok(logs)
}

fn list(folder: &Path, logs: &mut Vec<PathBuf>, folders: &mut Vec<PathBuf>) -> Result<()> {
    let cannot = || format!("cannot list {}", text::path(folder));
    let entries: std::io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let entries = entries.with_context(cannot)?;
    logs.extend(logs::not_yet_made(folder, &entries));
    for entry in entries {
        let (path, name) = (entry.path(), entry.file_name());
        if name.as_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folders.push(path);
        } else if ENDINGS.iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes())) {
            // Opening a FIFO would hang. A broken link is left for its reader to name.
            match fs::metadata(&path) {
                Ok(status) if !status.is_file() => {
                    console::warn(format_args!(
                        "skipped: {} is not a regular file",
                        text::path(&path)
                    ));
                }
                _ => logs.push(path),
            }
        }
    }
    Ok(())
}

/// Reads the logs and lets `digest` work on them in parallel; `take` gets the results in order. A
/// file that is no sound log is named on stderr, and is among those returned. If stderr is a
/// terminal, it shows a progress bar.
pub fn read<T: Send>(
    paths: &[PathBuf],
    digest: impl Fn(Log) -> T + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<Vec<&Path>> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} logs, {eta} left")?;
    let bar = ProgressBar::new(paths.len() as u64).with_style(style);
    let one = |path: &PathBuf| {
        let digested = Log::read(path).map(&digest);
        bar.inc(1);
        digested
    };
    let (mut rest, mut skipped) = (paths, Vec::new());
    while !rest.is_empty() {
        let (batch, later) = rest.split_at(batch_length(rest));
        let results = threads::map(batch, one);
        // Whatever is printed must not land in the middle of the bar.
        bar.suspend(|| {
            batch.iter().zip(results).try_for_each(|(path, result)| match result {
                Ok(digested) => take(digested),
                Err(error) => {
                    console::warn(format_args!("skipped: {error:#}"));
                    skipped.push(path.as_path());
                    Ok(())
                }
            })
        })?;
        rest = later;
    }
    bar.finish_and_clear();
    Ok(skipped)
}

fn batch_length(paths: &[PathBuf]) -> usize {
    let mut bytes = 0u64;
    let fits = |path: &&PathBuf| {
        bytes = bytes.saturating_add(fs::metadata(path).map_or(0, |status| status.len()));
        bytes <= BATCH_BYTES
    };
    paths.iter().take(BATCH_LOGS).take_while(fits).count().max(1)
}
