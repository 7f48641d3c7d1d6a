//! The servers' view of a job: what Lustre's `job_stats` say of it, and of the jobs beside it
//! (`docs/lustre.md`).
//!
//! [`lines`] reads a saved file as text, [`syntax`] tells what one line is,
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

use logfile::Profile;

use crate::Analysis;
pub use compare::{Comparison, Neighbour, Row, SharedTarget};
pub use dump::{Dump, Kind, Overlap, Usage};
pub use ours::CALLS;
pub use parser::Parser;

impl Dump {
    /// Finds a log's job, by the starts of its `ids` if any are given, and the jobs that used the
    /// same targets.
    pub fn compare(
        &self,
        ids: &[Vec<u8>],
        profile: &Profile,
        analysis: &Analysis,
    ) -> Comparison<'_> {
        let mut comparison = Comparison::of(self, ids, profile, analysis);
        comparison.remarks.extend(remarks::of(&comparison, analysis));
        comparison
    }
}
