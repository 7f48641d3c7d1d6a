//! The `iolens` command: it finds logs, summarises them and converts them (`docs/commands.md`).
//!
//! Each subcommand is a module with an `Args` and a `run`, and a line in [`cli`].

pub mod analysis;
pub mod archive;
pub mod cli;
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
pub mod recover;
pub mod report;
pub mod run;
pub mod sample;
pub mod site;
pub mod snapshot;
pub mod srun;
pub mod summary;
pub mod text;
pub mod top;
