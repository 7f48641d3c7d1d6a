//! Hooks of the POSIX layer.

mod descriptor;
mod folder;
mod metadata;
mod open;
mod stat;
mod transfer;
