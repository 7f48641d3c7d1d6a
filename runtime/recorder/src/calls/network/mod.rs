//! The network layer: the connections that a job makes over TCP, counted per peer. No payload is
//! read.
//!
//! A connected socket has its peer in its descriptor's tag, which follows `dup`, `fork` and `close`
//! as a file's does. A socket that was accepted, or is of another protocol, stays unknown here. One
//! that leads to another rank is in no record, and its time is that of waiting for other ranks.
//!
//! Which time is a wait for the peer is decided in `connection`.

mod connect;
mod connection;
mod count;
mod lookup;
mod peers;
mod ranks;
mod tokens;
mod transfer;
mod wait;

pub use connect::{accept, connect};
pub use lookup::{Resolved, look_up};
pub use ranks::talks_to_ranks;
pub use tokens::registered;
pub(super) use transfer::Exchange;
pub use transfer::transfer;
pub use wait::{epoll_wait, poll, select};
