//! Delivery: the way of a job's data from a node's spool into its log.
//!
//! There are three `routes`. A reduction's log streams in through the `streaming_writer`; a job on one node
//! creates its log; and all else is left as parts, which one `join` makes a log of. A job finds its
//! own entries by name, in its `address`, and each of its `visits` to the log folder has a deadline.

mod address;
mod failure;
mod folder;
mod gather;
mod join;
mod leftovers;
mod routes;
mod saves;
#[cfg(test)]
mod simulation;
mod streaming_writer;
mod visits;

pub use address::hidden_folder;
pub use failure::Failure;
pub use join::Joiner;
pub use leftovers::{Saves, View, has_data, join_leftovers, key_of_hidden, view};
pub use saves::Occasion;
pub use streaming_writer::StreamingWriter;
pub use visits::{Delivery, deliver, foresee, has_log};
pub(crate) use visits::{delivered, save};
