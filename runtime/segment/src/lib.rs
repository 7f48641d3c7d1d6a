//! A process's counters, in a mapped file that outlives it.
//!
//! Everything here but `decode` runs inside hooks: it takes no lock, calls no allocator, and
//! leaves the segment readable at every instruction, since a kill may come at any.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

pub mod arena;
mod built_in;
#[forbid(unsafe_code)]
pub mod decode;
#[forbid(unsafe_code)]
pub mod device;
#[cfg(test)]
mod fixture;
mod inherited;
pub mod last_folder;
pub mod layout;
#[forbid(unsafe_code)]
pub mod links;
#[forbid(unsafe_code)]
pub mod loads;
#[forbid(unsafe_code)]
pub mod lov;
#[forbid(unsafe_code)]
pub mod mapped;
pub mod name_index;
pub mod names;
#[forbid(unsafe_code)]
pub mod pages;
#[forbid(unsafe_code)]
pub mod phases;
#[forbid(unsafe_code)]
mod renames;
pub mod rules;
#[forbid(unsafe_code)]
pub mod shapes;
mod single;
#[forbid(unsafe_code)]
pub mod spent;
#[forbid(unsafe_code)]
pub mod tally;
#[forbid(unsafe_code)]
pub mod trace;
#[forbid(unsafe_code)]
pub mod values;
