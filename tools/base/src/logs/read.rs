//! Reading one log, or saying why that cannot be done.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use darshan::{Archive, Origin};
use delivery::log_folder::{self, View};
use delivery::membership::LOCAL_FILE_SYSTEMS;
use logfile::{Job, Profile, RANK_LIMIT, container};
use secrets::Secrets;

use crate::console;

/// What is read of a file before it is known to be a log. It holds the usual job section too.
const START: u64 = 16 << 10;

/// A log that has been read and checked.
#[derive(Debug)]
pub struct Log {
    /// Its file.
    pub path: PathBuf,
    /// What it holds.
    pub profile: Profile,
    /// For a Darshan log, what its reader should be told of it. Nothing for one of ours.
    pub origin: Option<Origin>,
}

impl Log {
    /// Reads the file at `path`, be it our log or Darshan's. Every error names the file.
    pub fn read(path: &Path) -> Result<Log> {
        let (bytes, lacks_some) = read_with_parts(path)?;
        let mut log = Log::decode(path, &bytes)?;
        log.profile.has_more_beside = lacks_some;
        Ok(log)
    }

    /// Names the likely cause if a log has one node's ranks alone, and lies where no other can
    /// write.
    pub(super) fn warn_if_folder_is_local(&self) {
        let Log { path, profile, .. } = self;
        let hosts: BTreeSet<_> = profile.parts.iter().map(|part| &part.host).collect();
        let is_local = |kind| LOCAL_FILE_SYSTEMS.contains(&(kind as u32));
        if hosts.len() == 1
            && profile.missing_rank_count() > 0
            && rustix::fs::statfs(path).is_ok_and(|status| is_local(status.f_type))
        {
            console::warn(format_args!(
                "{} lacks ranks, and its folder is local to this node; if the job wrote it there, \
                 each other node has a log of its own, so put IOLENS_LOG_DIR on a shared file system",
                text::path(path)
            ));
        }
    }

    /// Reads a log of either kind from the bytes of the file at `path`.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Log> {
        let (profile, origin) = if darshan::is_darshan_log(bytes) {
            let (profile, origin) = darshan::profile_of(bytes).map_err(|e| invalid(path, e))?;
            (profile, Some(origin))
        } else {
            (Profile::from_untrusted(bytes).map_err(|error| invalid(path, error))?, None)
        };
        let ranks = profile.job.ranks;
        ensure!(
            ranks <= RANK_LIMIT,
            invalid(path, format!("claims {ranks} ranks; iolens reads 1 to {RANK_LIMIT}"))
        );
        Ok(Log { path: path.into(), profile, origin })
    }
}

/// The error for a file, where `reason` completes a sentence that starts with its name.
pub fn invalid(path: &Path, reason: impl Display) -> anyhow::Error {
    anyhow!("{} {reason}", text::path(path))
}

/// The bytes of a log of either kind, with the parts that wait beside it merged in. Nothing is
/// written. It also tells whether something waits that could not be read.
pub fn read_with_parts(path: &Path) -> Result<(Vec<u8>, bool)> {
    let real = path.canonicalize().unwrap_or_default();
    let place = real.parent().zip(real.file_name().and_then(|name| name.to_str()));
    let view = place.map(|(folder, name)| log_folder::view(folder.as_os_str().as_bytes(), name));
    let View { bytes, lacks_some } = view.unwrap_or_default();
    Ok((bytes.map_or_else(|| read_bytes(path), Ok)?, lacks_some))
}

/// The bytes of a log of either kind, as far as its header says that it goes.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => invalid(path, "does not exist"),
        io::ErrorKind::IsADirectory => invalid(path, "is a folder, not a log"),
        _ => anyhow!("cannot read {}: {error}", text::path(path)),
    };
    let (file, mut bytes) = read_start(path).map_err(unreadable)?;
    let length = if darshan::is_darshan_log(&bytes) {
        Archive::declared_length(&bytes).map_err(|error| invalid(path, error))?
    } else if let Some(reason) = darshan::near_miss(&bytes) {
        return Err(invalid(path, reason));
    } else {
        container::declared_length(&bytes).map_err(|error| match error {
            logfile::Error::Foreign => invalid(path, "is not an iolens log, nor a Darshan log"),
            _ => invalid(path, error),
        })?
    };
    // One byte more shows whether anything follows the end.
    let rest = length.saturating_add(1).saturating_sub(bytes.len() as u64);
    file.take(rest).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn read_start(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(START).read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

/// A log's job, mostly without reading the rest.
pub fn job_of(path: &Path) -> Result<Job> {
    let job = read_start(path).ok().and_then(|(_, bytes)| match darshan::is_darshan_log(&bytes) {
        true => darshan::job_of(&bytes).ok(),
        false => Profile::job_from_bytes(&bytes).ok().map(|mut job| {
            job.mask(&mut Secrets::default());
            job
        }),
    });
    job.map_or_else(|| Ok(Log::read(path)?.profile.job), Ok)
}
