//! MPI: finding out which one the job uses, the MPI-IO hooks, and the reduction at finalize.
//!
//! No MPI is linked. Handles are passed on as machine words, which holds Open MPI's pointers and
//! MPICH's integers alike. With an MPI that is not recognised, every call passes through. Only calls
//! that reach the MPI itself are redirected, so another PMPI tool is seen where it passes them on.

#![no_std]

extern crate alloc;

mod abi;
mod datatypes;
mod file;
mod session;
mod transfer;
mod transport;
mod ucx;
mod view;
mod waits;

use sys::{keeping_errno, thread};

pub use datatypes::Datatypes;
pub use file::{FILE_ROUTES, without_driver};
pub use session::SESSION_ROUTES;
pub use transfer::{END_ROUTES, TRANSFER_ROUTES};
pub use waits::WAIT_ROUTES;

/// Runs `count` unless this call is inside another MPI hook: an MPI may call `PMPI_X` for
/// `MPI_X`, and MPI-IO calls its own entry points.
#[inline]
fn outermost<R>(real: impl FnOnce() -> R + Copy, count: impl FnOnce() -> R) -> R {
    // An error handler may leave a hook by `longjmp` or an exception, so no flag is trusted. The
    // outer hook keeps a word on its stack, which must still lie above this frame, and be intact.
    let (outer, mut own) = (&thread::current().in_mpi, 0usize);
    let here = (&raw mut own).expose_provenance();
    // SAFETY: a stack is mapped from a live frame upwards.
    let is_intact = || unsafe { core::ptr::with_exposed_provenance::<usize>(outer.get()).read_volatile() } == !outer.get();
    if outer.get() > here && is_intact() {
        return real();
    }
    // SAFETY: it is this frame's own variable.
    unsafe { (&raw mut own).write_volatile(!here) };
    outer.set(here);
    let result = count();
    outer.set(0);
    result
}
