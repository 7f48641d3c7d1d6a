//! Looking names up, which takes time and tells what the job calls its peers.

use core::ffi::{CStr, c_char, c_int};
use core::iter::successors;
use core::net::{IpAddr, SocketAddr};

use libc::{addrinfo, hostent};
use logfile::{Counter, Operation};
use sys::clock::{self, Span};

use super::connect::socket_address;
use super::count::is_counted;
use super::peers::{self, Peer};
use super::ranks;
use crate::shard::Shard;

/// What a look-up has found. A null pointer stands for nothing.
#[derive(Clone, Copy)]
pub enum Resolved {
    /// The list of `getaddrinfo`.
    List(*const addrinfo),
    /// The entry of `gethostbyname` and its kin.
    Entry(*const hostent),
}

impl Resolved {
    /// # Safety
    /// It must be what libc has just returned.
    unsafe fn each(self, mut visit: impl FnMut(SocketAddr)) -> Option<()> {
        // SAFETY: the caller's promise. An entry's list ends with a null pointer, and its addresses
        // have the length of their type.
        unsafe {
            match self {
                Resolved::List(first) => successors(first.as_ref(), |it| it.ai_next.as_ref())
                    .filter_map(|it| socket_address(it.ai_addr.addr(), it.ai_addrlen as usize))
                    .for_each(visit),
                Resolved::Entry(entry) => {
                    let entry = entry.as_ref().filter(|it| !it.h_addr_list.is_null())?;
                    let all = (0..).map(|nth| entry.h_addr_list.add(nth).read_unaligned());
                    for at in all.take_while(|at| !at.is_null()) {
                        let address = match entry.h_addrtype as c_int {
                            libc::AF_INET => IpAddr::from(at.cast::<[u8; 4]>().read()),
                            libc::AF_INET6 => IpAddr::from(at.cast::<[u8; 16]>().read()),
                            _ => return None,
                        };
                        visit(SocketAddr::new(address, 0));
                    }
                }
            }
        }
        Some(())
    }
}

/// Counts `real`, by which the code at `caller`, if that is known, looks `name` up. The time goes
/// to the port that was asked for, or else to the host. A number is no look-up, but its address
/// then stands for itself; nor is a name that `is_numeric` by the caller's word.
///
/// # Safety
/// `name` must be null or a C string, and `found` must give what libc has returned.
#[inline]
pub unsafe fn look_up<R: Copy>(
    (name, is_numeric): (*const c_char, bool),
    caller: Option<usize>,
    real: impl FnOnce() -> R,
    found: impl FnOnce(R) -> Resolved,
) -> R {
    if name.is_null() || !is_counted() || ranks::is_runtime(caller) {
        return real();
    }
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let is_number = is_numeric
        || name.contains(&b':') && !name.contains(&b'/')
        || name.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    let host = (!is_number).then(|| Peer::host(name));
    let start = clock::now();
    if let Some(host) = host {
        Shard::for_network().inspect(|shard| shard.begin_wait(host, Operation::LOOK_UP, start));
    }
    let result = real();
    // SAFETY: the caller's promise.
    unsafe { finish(host, found(result), Span::since(start)) };
    result
}

/// # Safety
/// As for [`Resolved::each`].
#[inline(never)]
unsafe fn finish(host: Option<Peer>, found: Resolved, span: Span) -> Option<()> {
    let mut port = None;
    let note = |address: SocketAddr| {
        peers::has_address(host, address.ip());
        port = Some(address.port());
    };
    // SAFETY: the caller's promise.
    unsafe { found.each(note) };
    let (host, shard) = (host?, Shard::for_network()?);
    shard.end_wait();
    let peer = match port {
        None | Some(0) => host,
        Some(port) if ranks::is_rendezvous(port) => Peer::RANKS,
        Some(port) => host.at(port),
    };
    let ticks = shard.spend_on_peer(peer, span.end, span.ticks());
    let writer = shard.peer_record(peer)?.writer;
    writer.add(if port.is_some() { Counter::Lookups } else { Counter::FailedLookups }, 1);
    writer.add(Counter::LookupTime, ticks);
    Some(())
}
