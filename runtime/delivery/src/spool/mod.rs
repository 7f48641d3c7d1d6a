//! The spool: where a node keeps a job's data until that is in the log.
//!
//! ```text
//! iolens-UID/                 private to its user
//!   KEY/                      a running job
//!     state                   mapped, and so locked, by each of its processes
//!     launch_id.LAUNCH        a link that says whose key this is, if an id link gave the key
//!     confined, deputy[.PID]  by which confined processes get another to deliver for them
//!     RANK/NAME.segment       a process's counters
//!     RANK/NAME.compacted     ended processes, compacted together
//!     NAME.*                  the same of rank 0
//!   KEY.ID…/                  a staging folder: finished data, bound for the log as part ID
//!   logged-KEY/               a batch script that has a log, where the settings want none of some
//! ```
//!
//! Every step is a rename, or is safe to repeat, so a kill at any point loses nothing and counts
//! nothing twice. No process of a job ever waits long for another.

#[forbid(unsafe_code)]
mod compact;
#[forbid(unsafe_code)]
mod launch_id;
#[forbid(unsafe_code)]
mod live_view;
#[forbid(unsafe_code)]
mod location;
mod member;
#[forbid(unsafe_code)]
mod recover;
#[forbid(unsafe_code)]
mod running;
#[forbid(unsafe_code)]
mod save;
#[forbid(unsafe_code)]
mod segment_file;
#[forbid(unsafe_code)]
mod staging;
#[forbid(unsafe_code)]
mod sweep;
#[cfg(test)]
mod tests;
mod watch;

pub use compact::{Own, UNLOCKED, compact, compact_if_due, discard_if_idle};
pub use job::{JobState, Partial};
pub use launch_id::shared_key;
pub use live_view::{LiveView, Running, live_view};
pub use location::Spool;
pub use member::Member;
pub use recover::{Outcome, Scope, note_exit, recover};
pub use save::save;
pub use segment::decode::LiveProcess;
pub use segment_file::{SEGMENT, mark_exited, with_checksum};
pub use staging::{Label, Staging};
pub use sweep::sweep;
pub use watch::{JobStatus, Watch, deposit, open_jobs, processes};
