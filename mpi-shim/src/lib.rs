//! MPI: finding out which one the job uses, the MPI-IO hooks, and the reduction at finalize.
//!
//! No MPI is linked. Handles are passed on as machine words, which holds Open MPI's pointers and
//! MPICH's integers alike. With an MPI that is not recognised, every call passes through.

#![no_std]

extern crate alloc;

mod abi;
mod file;
mod session;
mod transfer;
mod transport;

use recorder::sys::thread;

/// Runs `count` unless this call is inside another MPI hook: `MPI_X` may reach `PMPI_X` through
/// another tool, and MPI-IO calls its own entry points.
#[inline]
fn outermost<R>(real: impl FnOnce() -> R + Copy, count: impl FnOnce() -> R) -> R {
    let in_mpi = &thread::current().in_mpi;
    if in_mpi.replace(true) {
        return real();
    }
    let result = count();
    in_mpi.set(false);
    result
}

/// For what a hook asks MPI after the real call.
fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = recorder::sys::errno();
    let result = work();
    recorder::sys::set_errno(saved);
    result
}
