//! Whether `/proc` tells what threads do, from which the helper makes most of the time account.

use std::path::Path;
use std::{fs, process};

use super::{Finding, Fine, Note, read_text};

pub fn check() -> Vec<Finding> {
    let pid = process::id().to_string();
    let of_thread = |name| read_text(Path::new(&format!("/proc/{pid}/task/{pid}/{name}")));
    let has_times = || of_thread("schedstat").contains(|digit| ('1'..='9').contains(&digit));
    vec![if !fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&pid)) {
        Note(
            "/proc is missing or another PID namespace's, so all waiting will show as `other`"
                .into(),
            "mount a /proc of this namespace's own, as `unshare --mount-proc` does".into(),
        )
    } else if !has_times() {
        Note(
            "the kernel keeps no schedstat, so waiting for a core will not be seen".into(),
            "use a kernel with CONFIG_SCHED_INFO".into(),
        )
    } else if of_thread("syscall").is_empty() && of_thread("wchan").is_empty() {
        Note(
            "/proc does not say why a thread sleeps, so the causes of waiting are rough".into(),
            "let a user read `syscall` or `wchan` of their own processes".into(),
        )
    } else {
        Fine("/proc tells when threads run and why they wait".into())
    }]
}
