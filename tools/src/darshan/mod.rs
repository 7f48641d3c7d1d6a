//! All that iolens knows of Darshan's binary format, and the conversion both ways.
//!
//! `decode` takes a log apart, for `import` to make a profile of and for [`parse`] to print. `write`
//! makes a log of a profile. The other modules hold what both directions need.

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

#[doc(hidden)]
pub use crate::convert::{Args, run};
pub use decode::{Archive, near_miss};
pub use import::{job_of, profile_of};
pub use layout::is_darshan_log;
pub use names::record_id;
pub use origin::{ModuleUse, Origin, TimelineSource};
pub(crate) use write::lacks_calls;
pub use write::{write, write_as};
