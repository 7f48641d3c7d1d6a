//! The servers' view of a job: what Lustre's `job_stats` say of it, and of the jobs beside it
//! (`docs/lustre.md`).
//!
//! [`lines`] undoes what terminals and editors did to a file, [`syntax`] tells what one line is,
//! and [`parser`] gathers the lines into a [`Dump`], whose size follows its entries and not its
//! text. A [`Comparison`] sets a dump beside one log.

mod compare;
mod dump;
mod ids;
mod lines;
mod ours;
mod parser;
mod remarks;
mod syntax;

pub use compare::{Comparison, Neighbour, Row, SharedTarget};
pub use dump::{Dump, Kind, Overlap, Usage};
pub use ours::CALLS;
pub use parser::Parser;
