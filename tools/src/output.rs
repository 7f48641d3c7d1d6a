//! The file that a command writes from a log: never the log itself, and never half written.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::text;

/// The log's name with another `extension`, in the working folder.
pub fn named_after(log: &Path, extension: &str) -> PathBuf {
    let is_log = |own: &OsStr| own != extension && (own == "iolens" || own == "darshan");
    let stem = if log.extension().is_some_and(is_log) { log.file_stem() } else { log.file_name() };
    let mut name = stem.unwrap_or_default().to_owned();
    name.push(format!(".{extension}"));
    name.into()
}

/// Lets `write` fill a private file, which then takes the place of `output`. It refuses to replace
/// one of `logs`, or anything but a regular file. The file is not buffered.
pub fn replace<E: Into<anyhow::Error>>(
    output: &Path,
    logs: &[impl AsRef<Path>],
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<()> {
    let name = text::path(output);
    if let Ok(existing) = fs::metadata(output) {
        let same = |log: fs::Metadata| (log.dev(), log.ino()) == (existing.dev(), existing.ino());
        ensure!(
            !logs.iter().any(|log| fs::metadata(log).is_ok_and(same)),
            "{name} is the log itself; name another file with -o"
        );
        ensure!(!existing.is_dir(), "{name} is a folder; name a file with -o");
        // The rename would put a file in the place of a device such as /dev/null.
        ensure!(existing.is_file(), "{name} is not a regular file; name one with -o");
    }
    write_and_rename(output, |file| write(file).map_err(Into::into))
        .with_context(|| format!("cannot write {name}"))
}

fn write_and_rename(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    // A link keeps its place and its target is replaced: it may be /dev/stdout.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".iolens-").make_in(folder, create_private)?;
    write(file.as_file_mut())?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// In place of tempfile's own opening, whose errors name the hidden file.
fn create_private(path: &Path) -> io::Result<File> {
    fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}
