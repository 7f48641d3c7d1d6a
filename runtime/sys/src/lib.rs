//! What code inside a job needs of the machine, without the parts of libc that a job may have replaced
//! or may be in the middle of: no `malloc`, no lock, and no function that the library hooks.

#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "models"))]
extern crate std;

pub mod arch;
pub mod atomic;
pub mod attributes;
pub mod clock;
pub mod deadline;
pub mod dir;
mod environment;
mod errno;
pub mod gate;
pub mod heap;
pub mod hint;
pub mod ids;
pub mod isolated;
pub mod kernel;
pub mod kernel_totals;
pub mod memory;
#[cfg(feature = "models")]
pub mod model;
pub mod peek;
mod procfs;
pub mod reclaimer;
pub mod registry;
pub mod seccomp;
pub mod seccomp_env;
mod sharing;
pub mod signal_stack;
pub mod slot;
pub mod slot_table;
pub mod sparse;
pub mod thread;
pub mod time;
mod visit;
mod words;
mod worker;

pub use environment::{entries, environ, environment, export};
pub use errno::{errno, keeping_errno, set_errno};
pub use ids::{forget_ids, pid, random, remember_ids, tid, uid};
pub use kernel::fd::borrow;
pub use procfs::{host, open_descriptors, threads};
pub use time::{sleep, wait_for};
