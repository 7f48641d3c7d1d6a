//! The process as a whole: its settings and job, and the segment that it counts in.
//!
//! Nothing here depends on the library's constructor having run, since other libraries'
//! constructors call hooks before that. A segment is made at the first counted call.

pub mod confined;
mod context;
mod counts;
mod current;
mod deputy;
pub(crate) mod end;
mod file;
mod gap;
mod guest;
mod handover;
mod joining;
mod late;
pub(crate) mod lead;
mod leaving;
mod means;
mod notice;
mod ptracer;
mod room;
mod root;
pub(crate) mod stage;
mod start;
mod startup;
pub mod stopping;
pub mod successor;
pub mod unseen;
mod working_folder;

pub use context::{Context, context, is_traced, note_variable, skips, takes_part};
pub use counts::Process;
pub use current::{current, is_recording};
pub use end::{has_other_threads, is_futile_retry, note_failed_exec, outlives_other_threads};
pub use gap::admit_gap;
pub use guest::{is_guest, vfork_parent, vforking};
pub use handover::{Ending, Handover, begin_membership_check};
pub(crate) use late::note_late_call;
pub use lead::take_lead;
pub use means::Means;
pub use notice::{before_stderr_closes, exit_begins, report_panic};
use root::root;
pub(crate) use root::{SHARES, keep_other};
pub use root::{forked, is_current, running, share_all};
pub use start::lose_working_folder;
pub use startup::initialise;
pub use working_folder::WorkingFolder;
