//! What works on a node's jobs from outside them: the helper that samples and saves, and the
//! commands `top`, `snapshot` and `recover`.

// Only the modules that handle signals, change users or load a driver have any.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod recover;
pub mod sample;
#[allow(unsafe_code)]
pub mod site_settings;
pub mod slurm;
pub mod snapshot;
#[allow(unsafe_code)]
mod stop;
pub mod top;
