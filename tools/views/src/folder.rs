//! The logs of a folder, and the parts that wait beside them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{archive, logs};
use delivery::log_folder;

/// The logs below a folder, by default the log folder, and its name for a message.
pub fn logs_below(folder: Option<&Path>) -> Result<(Vec<PathBuf>, String)> {
    if let Some(folder) = folder {
        return Ok((archive::below(folder)?, text::path(folder)));
    }
    let (pattern, mut paths) = (logs::log_folder(), Vec::new());
    for folder in logs::folders(&pattern)?.iter().filter(|folder| folder.is_dir()) {
        paths.extend(archive::below(folder)?);
    }
    Ok((paths, logs::shown(&pattern)))
}

/// For a log that is named by its job's key, that key, and the folder in which its parts would wait.
pub(crate) fn parts_of(path: &Path) -> Option<(u64, PathBuf)> {
    let name = path.file_name()?.to_str()?;
    let of_log = |key| (key, path.with_file_name(log_folder::hidden_folder(key)));
    let only_parts = log_folder::key_of_hidden(name).map(|key| (key, path.into()));
    only_parts.or_else(|| job::naming::key_of(name).map(of_log))
}
