//! The `iolens` command: its arguments, the launchers and the doctor (`docs/commands.md`).
//!
//! Each subcommand is a module with an `Args` and a `run`, here or in [`views`] or [`helper`], and
//! a line in `commands`.

// Only the modules that start processes or load a driver have any.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod child;
mod commands;
#[allow(unsafe_code)]
mod doctor;
mod enroot;
mod libpath;
mod manual;
#[allow(unsafe_code)]
mod run;
mod session;
#[allow(unsafe_code)]
mod srun;

pub use commands::main;
