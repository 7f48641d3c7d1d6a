//! The input and output of every command: finding and reading logs, and writing files and messages,
//! within a login node's limits on memory and threads.

#![deny(unsafe_code)]

pub mod archive;
pub mod console;
pub mod logs;
#[allow(unsafe_code)]
pub mod memory;
pub mod output;
pub mod threads;
