//! The atomics of the lock-free tables. They are `core`'s, except in the build that checks the
//! tables' orderings, where each operation goes through the model checker.

#[cfg(not(feature = "models"))]
pub use core::sync::atomic::*;

#[cfg(feature = "models")]
pub use super::model::atomic::*;
