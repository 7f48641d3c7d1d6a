//! Hooks of asynchronous I/O, which counts in the POSIX layer.

pub mod libaio;
pub mod liburing;
pub mod posix;
