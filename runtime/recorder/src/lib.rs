//! Counting a process's calls, from its start to its end.
//!
//! - [`calls`] is what hooks call. It finds the file in the table of `descriptors`, and counts in
//!   the thread's `shard`, whose records lie in the process's [`segment`].
//! - [`process`] starts all that for the process's [`job`], and at its end hands it to
//!   [`delivery`].
//!
//! It runs inside other people's programs, so it uses neither `std` nor their `malloc`.

#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "models"))]
extern crate std;

pub mod calls;
mod descriptors;
#[cfg(test)]
mod fixture;
pub mod process;
mod shard;

/// The private parts that the model checks drive.
#[cfg(feature = "models")]
pub mod inside {
    pub use crate::process::stage::Stage;
    pub use crate::shard::{Bindings, Busy, Shard};

    /// The table of descriptors.
    pub mod descriptors {
        pub use crate::descriptors::*;
    }

    impl Shard {
        /// Two counters that lie in the shard itself.
        pub fn other_bytes(&self) -> &[segment::layout::U64; 2] {
            &self.log.other
        }

        /// All shards of its process.
        pub fn shards(&self) -> &sys::slot_table::SlotTable {
            &self.process.shards
        }
    }
}
