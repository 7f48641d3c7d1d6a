//! What the command can do about the settings that the library, inside a job, cannot.

use std::ffi::CString;

use recorder::settings::{Environment, LOG_GROUP, Settings};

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

/// The setting that may have kept a command from leaving a log, as a reason for a message.
pub fn why_no_log(settings: &Settings) -> Option<&'static str> {
    let mpi = settings.mpi_only.then_some("IOLENS_MPI_ONLY is on, and it may not have started MPI");
    mpi.or((settings.min_time > 0).then_some("it may have run for less than IOLENS_MIN_SECONDS"))
}
