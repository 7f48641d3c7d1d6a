//! All of this crate's assembly, and what else differs between processors. Each has a file, and both
//! files define the same names. The `asm_*!` macros are templates for naked functions.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;
