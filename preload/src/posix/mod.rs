//! Hooks of the POSIX layer.

pub mod descriptor;
mod environment;
pub mod folder;
pub mod mapping;
pub mod metadata;
pub mod open;
pub mod stat;
pub mod transfer;
