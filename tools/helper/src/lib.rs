//! What works on a node's jobs from outside them: the helper that samples and saves, the service
//! that runs one for each user, and the commands `top`, `snapshot` and `recover`.

// Only the modules that handle signals, change users or namespaces, or load a driver have any.
#![deny(unsafe_code)]

mod messages;
#[allow(unsafe_code)]
mod owners;
pub mod recover;
pub mod sample;
mod service;
#[allow(unsafe_code)]
pub mod site_settings;
pub mod slurm;
pub mod snapshot;
#[allow(unsafe_code)]
mod stop;
mod stuck;
mod system;
pub mod top;
