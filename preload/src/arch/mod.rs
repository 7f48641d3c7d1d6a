//! What differs between processors in the hooks. Each has a file, and both files define the same
//! names.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

/// A system call that the processor lacks has a number from here up, which no `int` equals.
pub const NO_SUCH_CALL: core::ffi::c_long = 1 << 32;
