//! A process's counters, in a mapped file that outlives it.
//!
//! Everything here but `harvest` runs inside hooks: it takes no lock, calls no allocator, and
//! leaves the segment readable at every instruction, since a kill may come at any.

pub mod arena;
pub mod device;
pub mod harvest;
pub mod last_folder;
pub mod layout;
pub mod names;
pub mod shapes;
mod single;
pub mod tally;
pub mod trace;
pub mod values;
