//! All that iolens knows of Darshan's binary format, and the conversion both ways.
//!
//! `decode` takes a log apart, for `import` to make a profile of and for [`parse`] to print.
//! `write` makes a log of a profile. The other modules hold what both directions need.

#![forbid(unsafe_code)]

mod bins;
mod decode;
mod import;
pub mod layout;
mod names;
mod origin;
pub mod parse;
mod records;
mod units;
mod write;

pub use decode::{Archive, near_miss};
pub use import::{job_of, profile_of};
pub use layout::is_darshan_log;
pub use names::record_id;
pub use origin::{ModuleUse, Origin, TimelineSource};
pub use write::{lacks_calls, write, write_as};
