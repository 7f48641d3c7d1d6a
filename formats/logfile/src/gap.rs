//! The reasons for which a log says that calls may be missing.

use crate::{Counter, Counters};

/// Why calls may be missing from a log, in a number that is not known. Each reason is a counter of
/// the process layer, and makes the log incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// A library's calls could not be redirected to the hooks.
    UnhookedLibrary,
    /// A process forbade itself system calls that counting needs.
    ConfinedProcess,
    /// A descriptor was closed and reused without passing a hook.
    ReusedDescriptor,
    /// A process went on in a program that did not load the library.
    UnprofiledProgram,
    /// A call's hook was never returned to, and the call may have taken effect.
    AbandonedCall,
    /// A stream's inlined `getc` and `putc` could not all be told.
    UnsettledStream,
    /// A file system that lives in another preload took calls that could not be counted.
    ForeignFileSystem,
}

impl Gap {
    /// All of them.
    pub const ALL: &[Gap] = &[
        Gap::UnhookedLibrary,
        Gap::ConfinedProcess,
        Gap::ReusedDescriptor,
        Gap::UnprofiledProgram,
        Gap::AbandonedCall,
        Gap::UnsettledStream,
        Gap::ForeignFileSystem,
    ];

    /// The counter of how often it arose.
    pub fn counter(self) -> Counter {
        match self {
            Gap::UnhookedLibrary => Counter::UnhookedLibraries,
            Gap::ConfinedProcess => Counter::ConfinedProcesses,
            Gap::ReusedDescriptor => Counter::ReusedDescriptors,
            Gap::UnprofiledProgram => Counter::UnprofiledPrograms,
            Gap::AbandonedCall => Counter::AbandonedCalls,
            Gap::UnsettledStream => Counter::UnsettledStreams,
            Gap::ForeignFileSystem => Counter::ForeignFileSystems,
        }
    }

    /// The counter of how often it was taken back. A log is written before an `exec`, which may
    /// then fail.
    pub fn withdrawals(self) -> Option<Counter> {
        match self {
            Gap::UnprofiledProgram => Some(Counter::UnstartedPrograms),
            Gap::AbandonedCall => Some(Counter::ResumedCalls),
            _ => None,
        }
    }

    /// How often it stands in the totals of the `process` layer.
    pub fn count(self, process: &Counters) -> u64 {
        process[self.counter()].saturating_sub(self.withdrawals().map_or(0, |it| process[it]))
    }

    /// Those that stand in these totals, each with its count.
    pub fn among(process: &Counters) -> impl Iterator<Item = (Gap, u64)> {
        Gap::ALL.iter().map(|&gap| (gap, gap.count(process))).filter(|&(_, count)| count > 0)
    }
}
