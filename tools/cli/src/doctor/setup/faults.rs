//! Whether the helper may open page-fault events, which time the faults of each mapped file.

use std::io;
use std::path::Path;

use super::{Finding, Fine, Note, read_text};

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

pub fn check() -> Vec<Finding> {
    let Err(error) = helper::sample::try_fault_events() else {
        return vec![Fine(
            "page-fault events can be opened, so mapped files' faults are timed".into(),
        )];
    };
    let level = read_text(Path::new(PARANOID)).trim().parse().ok();
    let is_filtered = read_text(Path::new("/proc/self/status")).contains("\nSeccomp:\t2");
    let (why, mend) = cause(&error, level, is_filtered);
    let what =
        format!("no page-fault events, so mapped files' faults are estimates with no time: {why}");
    vec![Note(what, mend.into())]
}

/// What lies behind `error` at this `level` of `perf_event_paranoid`, and how to mend it.
fn cause(error: &io::Error, level: Option<i32>, is_filtered: bool) -> (String, &'static str) {
    match (error.raw_os_error(), level) {
        (Some(libc::EACCES), Some(level @ 3..)) => (
            format!("kernel.perf_event_paranoid is {level}"),
            "as root, run `sysctl kernel.perf_event_paranoid=2`",
        ),
        _ if is_filtered => (
            "a seccomp filter, such as a container's, forbids perf_event_open".into(),
            "allow that call in the container's profile, as Docker's --cap-add PERFMON does",
        ),
        (Some(libc::ENOSYS), _) => {
            ("this kernel has no perf_event_open".into(), "use a kernel with CONFIG_PERF_EVENTS")
        }
        _ => (
            format!("perf_event_open failed: {error}"),
            "have kernel.perf_event_paranoid at 2 or less, and a policy that allows the call",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_named_by_the_error_the_setting_and_the_filter() {
        let why = |code, level, is_filtered| {
            cause(&io::Error::from_raw_os_error(code), level, is_filtered).0
        };
        assert_eq!(why(libc::EACCES, Some(4), true), "kernel.perf_event_paranoid is 4");
        assert!(why(libc::EPERM, Some(4), true).starts_with("a seccomp filter"));
        assert!(why(libc::ENOSYS, None, false).starts_with("this kernel has no"));
        assert!(why(libc::EACCES, Some(2), false).contains("Permission denied"));
    }
}
