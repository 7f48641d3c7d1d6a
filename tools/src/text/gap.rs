//! Why calls may be missing from a log, in sentences.

use logfile::{Counters, Gap};

use super::counted;

/// Each reason that the totals of the `process` layer have, with its count and its sentence.
pub fn gaps(process: &Counters) -> impl Iterator<Item = (Gap, u64, String)> {
    Gap::among(process).map(|(gap, count)| {
        let reason = match gap {
            Gap::UnhookedLibrary => {
                format!("iolens could not hook a library in {}", counted(count, "case"))
            }
            Gap::ConfinedProcess => format!(
                "a seccomp filter denied iolens system calls that it needs in {}",
                counted(count, "process")
            ),
            Gap::ReusedDescriptor => format!(
                "direct system calls closed and reused {}, so some calls may also stand under the \
                 wrong file",
                counted(count, "descriptor")
            ),
            Gap::UnprofiledProgram => format!(
                "the job went on in {} that iolens could not see, as happens with a static \
                 program or an environment that lacks the preload",
                counted(count, "program")
            ),
            Gap::AbandonedCall => format!(
                "iolens never saw the result of {}, because a signal handler did not return or \
                 the process ended while another thread was in the call",
                counted(count, "call")
            ),
            Gap::UnsettledStream => format!(
                "inlined getc and putc could not be told from other threads' calls on {}",
                counted(count, "stream")
            ),
        };
        (gap, count, format!("Calls may be missing: {reason}."))
    })
}
