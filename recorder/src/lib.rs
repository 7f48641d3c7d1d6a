//! Counting inside a process, and the way from a process's counters to the job's log.
//!
//! - [`calls`] is what hooks call. It finds the file in the table of `descriptors`, and counts in
//!   the thread's `lane`, whose records lie in the process's `segment`.
//! - [`process`] starts and ends all that, for the [`job`] that the process belongs to.
//! - The [`spool`] keeps segments until [`publish`] has them in the log. MPI ranks take a
//!   [`roll_call`] and [`reduce`] first.
//!
//! It runs inside other people's programs, so it uses neither `std` nor their `malloc`.

#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "models"))]
extern crate std;

mod attributes;
pub mod calls;
pub mod clock;
mod descriptors;
pub mod job;
mod lane;
pub mod process;
#[forbid(unsafe_code)]
pub mod publish;
#[forbid(unsafe_code)]
pub mod reduce;
#[forbid(unsafe_code)]
pub mod roll_call;
mod segment;
pub mod settings;
pub mod spool;
pub mod sys;

/// The private parts that the model checks drive.
#[cfg(feature = "models")]
pub mod inside {
    pub use crate::lane::{Bindings, Busy, Lane};
    pub use crate::process::end::Stage;
    pub use crate::segment::arena::{Arena, Slab};
    pub use crate::segment::harvest::{Reader, harvest};
    pub use crate::segment::layout::{Flow, Ref, U8, U64, state};
    pub use crate::segment::name_index::NameIndex;
    pub use crate::segment::names::{Grow, Names, Place, name_of};

    /// The table of descriptors.
    pub mod descriptors {
        pub use crate::descriptors::*;
    }

    /// The tables of sizes and strides.
    pub mod values {
        pub use crate::segment::values::*;
    }

    impl Lane {
        /// Two counters that lie in the lane itself.
        pub fn other_bytes(&self) -> &[U64; 2] {
            &self.log.other
        }

        /// All lanes of its process.
        pub fn lanes(&self) -> &crate::sys::roster::Roster {
            &self.process.lanes
        }
    }
}
