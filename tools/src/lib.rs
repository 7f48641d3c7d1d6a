//! The `iolens` command: it finds logs, summarises them and converts them (`docs/commands.md`).
//!
//! Each subcommand is a module with an `Args` and a `run`, and a line in [`commands`]. Names that
//! were released in one module and have moved to another stay behind as a hidden `pub use`.

pub mod analysis;
pub mod archive;
mod child;
pub mod cli;
pub mod commands;
pub mod convert;
pub mod darshan;
pub mod diagnose;
pub mod diff;
pub mod doctor;
pub mod enroot;
pub mod export;
pub mod job_stats;
pub mod jobs;
pub mod libpath;
pub mod logs;
pub mod manual;
pub mod output;
pub mod parse;
pub mod recover;
pub mod report;
pub mod run;
pub mod sample;
mod session;
pub mod site;
mod slurm;
pub mod snapshot;
pub mod srun;
pub mod summary;
pub mod text;
pub mod top;
