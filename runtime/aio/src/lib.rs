//! Asynchronous I/O: POSIX AIO, Linux AIO, io_uring, cuFile's batches and streams, and 3FS's rings.
//!
//! A request is noted before it is submitted, since it may be collected before the submitting call
//! returns. Whoever takes the note out has the [`recorder`] count it, with what it completed. The
//! rules of [`recorder::calls`] hold here too.

#![no_std]

#[cfg(test)]
extern crate std;

mod buffers;
mod crowd;
pub mod cufile;
pub mod deferred;
#[cfg(test)]
mod layouts;
pub mod linux;
mod notes;
pub mod posix;
mod queues;
pub mod uring;
pub mod usrbio;

/// Counts what has completed without the job asking. To be called before the image may end.
pub fn settle_all() {
    if recorder::process::vfork_parent().is_none() {
        cufile::settle_all();
        usrbio::give_up(|_| true);
        posix::settle_all();
        linux::settle_all();
        uring::settle_all();
    }
}
