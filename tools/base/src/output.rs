//! The file that a command writes from a log: never the log itself, and never half written.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The log's name with another `extension`, in the working folder.
pub fn named_after(log: &Path, extension: &str) -> PathBuf {
    let is_log = |own: &OsStr| own != extension && (own == "iolens" || own == "darshan");
    let stem = if log.extension().is_some_and(is_log) { log.file_stem() } else { log.file_name() };
    let mut name = stem.unwrap_or_default().to_owned();
    name.push(format!(".{extension}"));
    name.into()
}

/// Lets `write` fill a [`Draft`], which then takes the place of `output`.
pub fn replace<E: Into<anyhow::Error>>(
    output: &Path,
    logs: &[impl AsRef<Path>],
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<()> {
    let mut draft = Draft::new(output, logs)?;
    write(draft.file()).map_err(Into::into).with_context(|| cannot_write(output))?;
    draft.commit()
}

/// The start of the message for a failed write.
pub fn cannot_write(output: &Path) -> String {
    format!("cannot write {}", text::path(output))
}

/// A private, hidden file that is to take another's place. It is removed unless it is committed.
pub struct Draft {
    file: NamedTempFile,
    output: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// It refuses to replace one of `logs`, or anything but a regular file.
    pub fn new(output: &Path, logs: &[impl AsRef<Path>]) -> Result<Draft> {
        let name = text::path(output);
        if let Ok(existing) = fs::metadata(output) {
            let same =
                |log: fs::Metadata| (log.dev(), log.ino()) == (existing.dev(), existing.ino());
            ensure!(
                !logs.iter().any(|log| fs::metadata(log).is_ok_and(same)),
                "{name} is the log itself; name another file with -o"
            );
            ensure!(!existing.is_dir(), "{name} is a folder; name a file with -o");
            // The rename would put a file in the place of a device such as /dev/null.
            ensure!(existing.is_file(), "{name} is not a regular file; name one with -o");
        }
        // A link keeps its place and its target is replaced: it may be /dev/stdout.
        let target = fs::canonicalize(output).unwrap_or_else(|_| output.into());
        let folder = target.parent().filter(|it| it != &Path::new("")).unwrap_or(Path::new("."));
        let file = tempfile::Builder::new().prefix(".iolens-").make_in(folder, create_private);
        Ok(Draft {
            file: file.with_context(|| cannot_write(output))?,
            output: output.into(),
            target,
        })
    }

    /// The file, which is not buffered.
    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    /// Puts it in its place.
    pub fn commit(self) -> Result<()> {
        let placed = self.file.persist(self.target).map_err(|failure| failure.error);
        placed.map(drop).with_context(|| cannot_write(&self.output))
    }
}

/// In place of tempfile's own opening, whose errors name the hidden file.
fn create_private(path: &Path) -> io::Result<File> {
    let file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.inspect(|_| crate::memory::remove_on_exhaustion(path))
}
