//! Why calls may be missing from a log, in sentences.

use logfile::{Counter, Counters, Gap};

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
                "iolens never saw the result of {}, as when a signal handler forks or does not \
                 return, or a process ends while one of its threads is in a call",
                counted(count, "call")
            ),
            Gap::UnsettledStream => format!(
                "inlined getc and putc could not be told from other calls on {}, as \
                 when threads share one without flockfile",
                counted(count, "stream")
            ),
            Gap::ForeignFileSystem => {
                "another preloaded library serves files in a way that iolens cannot follow; put \
                 iolens first in LD_PRELOAD if it is not"
                    .into()
            }
        };
        (gap, count, format!("Calls may be missing: {reason}."))
    })
}

/// What there is to say of the programs whose own calls passed no hook, if there were any.
pub fn unseen_programs(process: &Counters) -> Option<String> {
    let programs = Some(process[Counter::UnseenPrograms]).filter(|&programs| programs > 0)?;
    Some(format!(
        "Unseen I/O: the calls of {} pass no hook, as with Go, a static program or an environment \
         that lacks the preload. Only the kernel's totals have them.",
        counted(programs, "program")
    ))
}
