//! `libiolens.so`: the hooks, by family, and the start and end of a process.
//!
//! A hook says what its call means, by handing the real call to the recorder, and nothing else.
//! Every hook may run before this library's constructor and after its exit handler, in a signal
//! handler, in a `vfork` child, and inside the job's `malloc`.

#![no_std]

#[cfg(not(feature = "freestanding"))]
extern crate std;

extern crate alloc;

mod aio;
mod arch;
mod binding;
mod hdf5;
mod network;
mod opencl;
mod phases;
mod pnetcdf;
mod posix;
mod process;
mod runtime;
mod stdio;
mod syscall;
mod usrbio;
