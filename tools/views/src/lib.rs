//! The commands that show, compare and convert logs (`docs/commands.md`). Each is a module with an
//! `Args` and a `run`. Their figures come from [`analysis`].

#![forbid(unsafe_code)]

pub mod convert;
pub mod diagnose;
pub mod diff;
pub mod export;
pub mod folder;
mod job_stats;
pub mod jobs;
mod lost;
pub mod parse;
pub mod period;
pub mod report;
pub mod summary;
mod time;
