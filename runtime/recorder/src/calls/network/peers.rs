//! The names of the hosts and peers that a process knows, and the host that each address stands
//! for.
//!
//! All of it is private memory, which a forked child inherits along with the sockets. It is
//! bounded, and takes no lock.

use core::fmt::{self, Write};
use core::net::IpAddr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use sys::memory::Lazy;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::FromZeros;

/// The most names of a process. A peer that was looked up takes two: its host's and its own.
const NAMES: usize = 1024;
/// Room for the longest name of a host, a colon and a port.
const LONGEST: usize = 260;
/// How many addresses are remembered. A later one takes the place of one with the same hash.
const ADDRESSES: usize = 4096;

/// A name's number.
#[derive(Clone, Copy, PartialEq)]
pub struct Peer(pub u32);

#[derive(FromZeros)]
struct Name {
    len: AtomicU32,
    /// They never change once the name is in `index`.
    bytes: [AtomicU8; LONGEST],
}

#[derive(FromZeros)]
struct Table {
    used: AtomicU32,
    /// The names' numbers, by their hashes. It is at most half full.
    index: [AtomicU32; 2 * NAMES],
    /// An address's hash, with its host's number in the low 16 bits.
    hosts: [AtomicU64; ADDRESSES],
    names: [Name; NAMES],
}

static TABLE: Lazy<Table> = Lazy::new();

/// A name that is being put together.
struct Text([u8; LONGEST], usize);

impl Text {
    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        self.0.get_mut(self.1..self.1 + bytes.len())?.copy_from_slice(bytes);
        self.1 += bytes.len();
        Some(())
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes()).ok_or(fmt::Error)
    }
}

impl Peer {
    /// Any other rank of the job.
    pub const RANKS: Peer = Peer(1);
    /// Any peer that has no name, for want of room or because that is not a host's.
    pub const OTHER: Peer = Peer(2);
    const FIRST_NAMED: u32 = 3;

    /// The host with this name. What is no such name may be a whole URL, with a password in it.
    pub fn host(name: &[u8]) -> Peer {
        let fits = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_');
        let is_name = !name.is_empty() && name.iter().all(fits);
        is_name.then(|| intern(name)).flatten().unwrap_or(Peer::OTHER)
    }

    /// A port of this host.
    pub fn at(self, port: u16) -> Peer {
        let mut text = Text([0; LONGEST], 0);
        self.name().and_then(|name| text.push(name)).map_or(Peer::OTHER, |()| at_port(text, port))
    }

    /// A port of the host that `address` was last found for, or else of the address itself.
    pub fn of(address: IpAddr, port: u16) -> Peer {
        let (address, mut text) = (address.to_canonical(), Text([0; LONGEST], 0));
        // Acquire pairs with the store in `has_address`, and so with the publishing of the name.
        let known = slot_of(address).map(|(slot, key)| slot.load(Acquire) ^ key);
        if let Some(host @ 1..=0xffff) = known {
            return Peer(host as u32).at(port);
        }
        // There is room for any address.
        let _ = match address {
            IpAddr::V4(address) => write!(text, "{address}"),
            IpAddr::V6(address) => write!(text, "[{address}]"),
        };
        at_port(text, port)
    }

    /// Its name, if it has one.
    pub fn name(self) -> Option<&'static [u8]> {
        let name = TABLE.get()?.names.get(self.0.checked_sub(Peer::FIRST_NAMED)? as usize)?;
        let bytes = name.bytes.get(..name.len.load(Relaxed) as usize)?;
        // SAFETY: an `AtomicU8` is laid out as a byte, and these are never written again: a number
        // is known only from `intern`, once its name is whole.
        Some(unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }
}

/// Notes that `address` was found for `host`, or with none, that the job gave it as a number.
pub fn has_address(host: Option<Peer>, address: IpAddr) {
    if let Some((slot, key)) = slot_of(address.to_canonical()) {
        let number = host.filter(|&host| host != Peer::OTHER).map_or(0, |host| host.0);
        slot.store(key | u64::from(number), Release);
    }
}

/// Where an address's host is kept, and the bits that tell it from others there.
fn slot_of(address: IpAddr) -> Option<(&'static AtomicU64, u64)> {
    let hash = match address {
        IpAddr::V4(address) => xxh3_64(&address.octets()),
        IpAddr::V6(address) => xxh3_64(&address.octets()),
    };
    Some((&TABLE.force()?.hosts[hash as usize % ADDRESSES], hash & !0xffff))
}

fn at_port(mut host: Text, port: u16) -> Peer {
    write!(host, ":{port}").ok().and_then(|()| intern(&host.0[..host.1])).unwrap_or(Peer::OTHER)
}

/// The number of a name, which is added if it is new and there is room.
fn intern(bytes: &[u8]) -> Option<Peer> {
    let (table, mut fresh) = (TABLE.force().filter(|_| bytes.len() <= LONGEST)?, None);
    let start = xxh3_64(bytes) as usize % table.index.len();
    for slot in table.index[start..].iter().chain(&table.index[..start]) {
        // Acquire pairs with the exchange below, which publishes the name.
        let mut number = slot.load(Acquire);
        if number == 0 {
            let new = *fresh.insert(fresh.or_else(|| table.store(bytes))?);
            number = slot.compare_exchange(0, new, AcqRel, Acquire).map_or_else(|it| it, |_| new);
        }
        if Peer(number).name() == Some(bytes) {
            return Some(Peer(number));
        }
    }
    None
}

impl Table {
    /// Puts a name in the next free place, and returns its number.
    fn store(&self, bytes: &[u8]) -> Option<u32> {
        let next = |used: u32| (used < NAMES as u32).then_some(used + 1);
        let at = self.used.fetch_update(Relaxed, Relaxed, next).ok()?;
        let name = self.names.get(at as usize)?;
        name.bytes.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        name.len.store(bytes.len() as u32, Relaxed);
        Some(Peer::FIRST_NAMED + at)
    }
}
