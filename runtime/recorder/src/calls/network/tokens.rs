//! Which descriptor an event of epoll's is for. The kernel reports only the token that the program
//! chose, which may be a descriptor, a pointer or an index.
//!
//! The table is a cache, and all its atomics are relaxed: what is lost from it only leaves a wait
//! uncounted.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use sys::clock;
use sys::memory::Lazy;
use zerocopy::FromZeros;

use super::connection::{Connection, State};
use super::count::is_counted;
use crate::descriptors;

const BUCKETS: usize = 1024;

/// Each slot has a key above a descriptor, or is zero.
#[derive(FromZeros)]
struct Bucket([AtomicU64; 8]);

static TABLE: Lazy<[Bucket; BUCKETS]> = Lazy::new();

/// A hash that is not zero. A small token means something only to its own instance. A pointer means
/// the same to all, and is often given to a copy of the instance's descriptor.
#[inline]
fn key_of(epoll: c_int, token: u64) -> u32 {
    let token = if token >> 16 == 0 { token | (epoll as u64) << 48 } else { token };
    (token.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 | 1
}

#[inline]
fn bucket_of(table: &[Bucket; BUCKETS], key: u32) -> &[AtomicU64] {
    &table[(key >> 16) as usize % BUCKETS].0
}

/// The connection of a slot, unless that has been closed or given another token.
#[inline]
fn connection_of(slot: u64) -> Option<Connection> {
    let connection = Connection::on(slot as c_int)?;
    (State::of(connection.fd)?.key.load(Relaxed) == (slot >> 32) as u32).then_some(connection)
}

/// Notes that the instance `epoll` reports `fd` by `token`. A socket may be connected only later.
pub fn registered(epoll: c_int, fd: c_int, token: u64) {
    let table = (is_counted() && descriptors::may_change()).then(|| TABLE.force()).flatten();
    let (Some(table), key) = (table, key_of(epoll, token)) else { return };
    let Some(state) = State::of(fd) else { return };
    state.key.store(key, Relaxed);
    state.registered.store(clock::now().0, Relaxed);
    let bucket = bucket_of(table, key);
    let first = |fits: &dyn Fn(u64) -> bool| bucket.iter().find(|slot| fits(slot.load(Relaxed)));
    let slot = first(&|slot| (slot >> 32) as u32 == key || slot == 0)
        .or_else(|| first(&|slot| connection_of(slot).is_none()));
    slot.inspect(|slot| slot.store(u64::from(key) << 32 | u64::from(fd as u32), Relaxed));
}

/// Whether a descriptor of this number was ever given to epoll.
pub fn is_registered(fd: c_int) -> bool {
    State::of(fd).is_some_and(|state| state.key.load(Relaxed) != 0)
}

/// The connection that the instance `epoll` reports by `token`, if it is one.
#[inline]
pub fn find(epoll: c_int, token: u64) -> Option<Connection> {
    let key = key_of(epoll, token);
    let slots = bucket_of(TABLE.get()?, key).iter().map(|slot| slot.load(Relaxed));
    connection_of(slots.take_while(|&slot| slot != 0).find(|slot| (slot >> 32) as u32 == key)?)
}
