//! The library's system calls. They have rustix's names and types, but not its code: each passes
//! [`gate::syscall`], which refuses those that the job's seccomp filters forbid, with `ENOSYS`.
//!
//! Where a call has several spellings, that of glibc comes first, since filters are written for it.
//! A function does what the system call of its name does.

#![allow(missing_docs, clippy::missing_safety_doc)]

#[macro_use]
mod call;
pub mod fd;
pub mod fs;
pub mod io;
pub mod mm;
pub mod net;
pub mod process;

pub use rustix::path;
