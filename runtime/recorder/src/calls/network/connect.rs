//! Making connections.

use core::ffi::c_int;
use core::net::{IpAddr, SocketAddr};

use logfile::Operation;
use sys::clock::{self, Span};
use sys::kernel::net;

use super::connection::Connection;
use super::count::is_counted;
use super::peers::Peer;
use super::ranks;
use crate::descriptors;
use crate::shard::Shard;
use sys::peek;

/// The `sockaddr` at `at`, if it is of the internet and can be read.
pub fn socket_address(at: usize, len: usize) -> Option<SocketAddr> {
    let mut reader = peek::Reader::default();
    let [family @ .., high, low]: [u8; 4] = reader.get(at)?;
    let address = match c_int::from(u16::from_ne_bytes(family)) {
        libc::AF_INET if len >= 8 => IpAddr::from(reader.get::<[u8; 4]>(at + 4)?),
        libc::AF_INET6 if len >= 24 => IpAddr::from(reader.get::<[u8; 16]>(at + 8)?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([high, low])))
}

fn is_tcp(fd: c_int) -> bool {
    let protocol = sys::borrow(fd).and_then(|fd| net::protocol(fd).ok());
    matches!(protocol, Some(libc::IPPROTO_TCP | libc::IPPROTO_MPTCP))
}

/// Whom a `connect` is for, if it is counted.
#[inline(never)]
fn peer_of(fd: c_int, (at, len): (usize, usize), caller: usize) -> Option<Peer> {
    let to = (is_counted() && descriptors::may_change() && is_tcp(fd))
        .then(|| socket_address(at, len))??;
    let is_rank = ranks::is_rendezvous(to.port()) || ranks::is_runtime(Some(caller));
    Some(if is_rank { Peer::RANKS } else { Peer::of(to.ip(), to.port()) })
}

/// Counts `real`, by which the code at `caller` connects `fd` to the `sockaddr` with this place and
/// length.
#[inline]
pub fn connect(
    fd: c_int,
    address: (usize, usize),
    caller: usize,
    real: impl FnOnce() -> c_int,
) -> c_int {
    let Some(peer) = peer_of(fd, address, caller) else { return real() };
    let start = Shard::for_network().map(|shard| {
        let start = clock::now();
        shard.begin_wait(peer, Operation::CONNECT, start);
        start
    });
    let result = real();
    let error = (result != 0).then(sys::errno);
    start.inspect(|&start| _ = finish(fd, peer, error, Span::since(start)));
    result
}

#[inline(never)]
fn finish(fd: c_int, peer: Peer, error: Option<c_int>, span: Span) -> Option<()> {
    let shard = Shard::for_network()?;
    shard.end_wait();
    shard.spend_on_peer(peer, span.end, span.ticks());
    // A program may ask how a connection is getting on by connecting again.
    let begun = Connection::on(fd).filter(|it| it.is_connecting());
    if matches!(error, Some(libc::EALREADY | libc::EISCONN)) {
        return None;
    }
    let connection = begun.or_else(|| Connection::make(fd, peer))?;
    connection.connecting(&shard, span.start);
    if !matches!(error, Some(libc::EINPROGRESS | libc::EINTR)) {
        connection.settled();
        shard.count_connection(connection, span.end, error.is_some());
    }
    Some(())
}

/// Follows an `accept` by the code at `caller`, which has returned `fd`. A server's clients are not
/// counted, but another rank may be waited for.
pub fn accept(fd: c_int, caller: usize) -> c_int {
    descriptors::forget(fd);
    if fd >= 0 && is_counted() && ranks::is_runtime(Some(caller)) && is_tcp(fd) {
        Connection::make(fd, Peer::RANKS);
    }
    fd
}
