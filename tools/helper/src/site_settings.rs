//! What the commands do with the settings that the library, inside a job, cannot or need not.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use delivery::log_folder::{self, Failure};
use job::settings::{Environment, LOG_GROUP, Settings};
use job::{Destination, naming};
use sys::dir::{Dir, Errno, Reason, Sharing};

/// Variables that undo whatever the site's file says against recording a short program in full.
pub const NEUTRAL: [(&str, &str); 6] = [
    ("IOLENS_DISABLE", "0"),
    ("IOLENS_MPI_ONLY", "0"),
    ("IOLENS_MIN_SECONDS", "0"),
    ("IOLENS_SKIP", ","),
    ("IOLENS_EXCLUDE", ":"),
    ("IOLENS_VERBOSE", "0"),
];

/// The id of the log group, if that is named but only the directory service knows it.
pub fn unlisted_group(env: &Environment) -> Option<u32> {
    let name = Settings::log_group_name(env).filter(|name| !name.eq_ignore_ascii_case(b"none"))?;
    let name = CString::new(name).ok().filter(|_| Settings::read(env).log_group.is_none())?;
    // SAFETY: the name is a C string, and no other thread looks up groups.
    unsafe { libc::getgrnam(name.as_ptr()).as_ref() }.map(|group| group.gr_gid)
}

/// Gives this process and those that it starts such a group's number. For the start of `main`.
pub fn resolve_log_group() {
    if let Some(id) = unlisted_group(&Environment::current()) {
        // SAFETY: the command has started no thread yet.
        unsafe { std::env::set_var(LOG_GROUP, id.to_string()) };
    }
}

/// As much of the log folder as is the same for all of this user's jobs.
pub fn fixed_log_folder(settings: &Settings) -> PathBuf {
    let pattern = settings.any_log_folder(&naming::user(&Environment::current()));
    let parts = Path::new(OsStr::from_bytes(&pattern)).iter();
    parts.take_while(|part| !part.as_bytes().contains(&0)).collect()
}

/// Makes the [`fixed_log_folder`], for a container to mount.
pub fn make_log_folder(settings: &Settings) -> Result<PathBuf> {
    let (folder, env) = (fixed_log_folder(settings), Environment::current());
    ensure!(
        folder.parent().is_some(),
        "IOLENS_LOG_DIR starts with a field, so no folder can be mounted for it; set another"
    );
    let user = naming::user(&env);
    let sharing =
        Sharing { components: settings.shared_components(&user, "0"), group: settings.log_group };
    sys::deadline::run(|| Dir::make_for(folder.as_os_str().as_bytes(), &sharing).map(drop))
        .map_err(|error| anyhow!("cannot make {}: {}", text::path(&folder), Reason(error)))?;
    Ok(folder)
}

/// Fails if a log that is begun now is bound not to be written.
pub fn check_log_folder(settings: &Settings) -> Result<()> {
    let user = naming::user(&Environment::current());
    let folder = settings.log_folder(sys::clock::wall(), &user, "0");
    let failure = log_folder::foresee(&Destination { folder, ..Destination::default() });
    failure.map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
}

/// Fails if the log folder's file system hangs, as whatever goes on to list it would.
pub fn check_that_log_folder_answers(settings: &Settings) -> Result<()> {
    let folder = fixed_log_folder(settings);
    let path = folder.as_os_str().as_bytes();
    let destination = Destination { folder: path.into(), ..Destination::default() };
    match log_folder::foresee(&destination) {
        Some(Failure::Folder(_, error @ Errno::TIMEDOUT)) => {
            Err(anyhow!("cannot reach the logs in {}: {}", text::path(&folder), Reason(error)))
        }
        _ => Ok(()),
    }
}

/// The setting that may have kept a command from leaving a log, as a reason for a message.
pub fn why_no_log(settings: &Settings) -> Option<&'static str> {
    let mpi = settings.mpi_only.then_some("IOLENS_MPI_ONLY is on, and it may not have started MPI");
    mpi.or((settings.min_time > 0).then_some("it may have run for less than IOLENS_MIN_SECONDS"))
}
