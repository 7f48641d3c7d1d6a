//! Hooks of the POSIX layer.

pub mod descriptor;
mod environment;
mod folder;
pub mod metadata;
pub mod open;
pub mod stat;
pub mod transfer;
