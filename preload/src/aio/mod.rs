//! Hooks of asynchronous I/O, which counts in the POSIX layer.

mod libaio;
mod liburing;
mod posix;
