//! Hooks of asynchronous I/O, which counts in the POSIX layer.

mod posix;
