//! CUDA's driver and runtime, and cuFile. No CUDA is linked.
//!
//! Every way into CUDA meets at the driver, so copies are counted there. The runtime's calls are
//! counted apart, and in the driver's place only where they were not seen to reach it.

#![no_std]

mod copy;
mod cufile;
mod driver;
mod ends;
mod known;
mod layouts;
mod query;
mod runtime;

pub use cufile::CUFILE;
pub use driver::DRIVER;
pub use runtime::RUNTIME;
