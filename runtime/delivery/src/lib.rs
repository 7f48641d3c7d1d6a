//! The way of a job's data from the nodes' spools into its log.
//!
//! A node's [`spool`] keeps its processes' segments until their data is in the [`log_folder`]. MPI
//! ranks check their [`membership`], and if all are profiled, [`reduce`] their data first.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

#[forbid(unsafe_code)]
pub mod log_folder;
#[forbid(unsafe_code)]
pub mod membership;
#[forbid(unsafe_code)]
pub mod reduce;
pub mod spool;
