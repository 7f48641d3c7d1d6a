//! The spool: where a node keeps a job's data until that is in the log.
//!
//! ```text
//! iolens-UID/                 private to its user
//!   KEY/                      a running job
//!     state                   mapped, and so locked, by each of its processes
//!     ticket.LAUNCH           a link that says whose key this is, if that took a ticket
//!     confined, deputy[.PID]  by which confined processes get another to deliver for them
//!     RANK/NAME.segment       a process's counters
//!     RANK/NAME.piece         ended processes, folded together
//!     NAME.segment, .piece    the same of rank 0
//!   KEY.ID…/                  a parcel: data that takes no more, on its way to the log as part ID
//!   logged-KEY/               a batch script that has a log, where the settings want none of some
//! ```
//!
//! Every step is a rename, or is safe to repeat, so a kill at any point loses nothing and counts
//! nothing twice. No process of a job ever waits long for another.

#[forbid(unsafe_code)]
mod fold;
#[forbid(unsafe_code)]
mod glimpse;
#[forbid(unsafe_code)]
mod location;
mod member;
#[forbid(unsafe_code)]
mod parcel;
#[forbid(unsafe_code)]
mod recover;
#[forbid(unsafe_code)]
mod save;
#[forbid(unsafe_code)]
mod segment_file;
#[forbid(unsafe_code)]
mod sweep;
#[forbid(unsafe_code)]
mod ticket;
mod watch;

pub use fold::{Own, SEGMENT, UNLOCKED, discard_if_idle, fold, fold_if_due};
pub use glimpse::{Glimpse, Running, glimpse};
pub use location::Spool;
pub use member::Member;
pub use parcel::{Label, Parcel};
pub use recover::{Outcome, Scope, note_exit, recover};
pub use save::save;
pub use segment_file::{mark_exited, with_checksum};
pub use sweep::sweep;
pub(crate) use ticket::shared_key;
pub use watch::{Pulse, Watch, open_jobs};

pub use crate::job::{Bundle, JobState};
pub use crate::segment::harvest::Sighting;
