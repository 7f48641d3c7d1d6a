//! The `iolens` command: it finds logs, summarises them and converts them (`docs/commands.md`).
//!
//! Each subcommand is a module with an `Args` and a `run`, and a line in [`commands`]. Names that
//! were released in one module and have moved to another stay behind as a hidden `pub use`.

// Only the modules that start processes, handle signals, change users, allocate or load a driver
// have any.
#![deny(unsafe_code)]

pub mod analysis;
pub mod archive;
#[allow(unsafe_code)]
mod child;
pub mod cli;
pub mod commands;
pub mod convert;
pub mod darshan;
pub mod diagnose;
pub mod diff;
#[allow(unsafe_code)]
pub mod doctor;
pub mod enroot;
pub mod export;
pub mod job_stats;
pub mod jobs;
pub mod libpath;
pub mod logs;
pub mod manual;
#[allow(unsafe_code)]
pub mod memory;
pub mod output;
pub mod parse;
#[allow(unsafe_code)]
pub mod recover;
pub mod report;
#[allow(unsafe_code)]
pub mod run;
pub mod sample;
mod session;
#[allow(unsafe_code)]
pub mod site;
mod slurm;
pub mod snapshot;
#[allow(unsafe_code)]
pub mod srun;
#[allow(unsafe_code)]
mod stop;
pub mod summary;
pub mod text;
mod threads;
pub mod top;
