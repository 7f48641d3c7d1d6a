//! The memory that the driver has said is a device's or pinned, so that it is not asked at each copy.
//!
//! Such memory changes only by a call of the driver's, and each of those empties the table. Pageable
//! memory is not kept: a copy of it takes far longer than a query. Relaxed: a word stands alone, and
//! the job's own order of its calls orders the rest.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use interpose::Intercepted;

use crate::query::{self, Memory};

const BITS: u32 = 9;
const PAGE: usize = 4096;
/// The low bits of an entry, which are one more than its device's number, or [`PINNED`].
const PLACE_BITS: u32 = 8;
const PINNED: usize = (1 << PLACE_BITS) - 1;

/// Each is an address above its place, or zero.
static ENTRIES: [AtomicUsize; 1 << BITS] = [const { AtomicUsize::new(0) }; 1 << BITS];
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn entry(key: usize) -> &'static AtomicUsize {
    &ENTRIES[key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BITS)]
}

/// What the driver knows of an address. One that its call takes for a device's stands for its whole
/// page, whereas a part of a page of the host's may be pinned.
#[inline(always)]
pub fn memory_at(address: usize, is_named_device: bool) -> Option<Memory> {
    let key = if is_named_device { address | (PAGE - 1) } else { address };
    let known = entry(key).load(Relaxed);
    match known & PINNED {
        place if place == 0 || known >> PLACE_BITS != key => learn(address, key),
        PINNED => Some(Memory::Host(true)),
        place => Some(Memory::Device(Some(place as u16 - 1))),
    }
}

#[inline(never)]
fn learn(address: usize, key: usize) -> Option<Memory> {
    let memory = query::memory_at(address)?;
    let place = match memory {
        Memory::Host(true) => PINNED,
        Memory::Device(Some(number)) if usize::from(number) + 1 < PINNED => usize::from(number) + 1,
        _ => return Some(memory),
    };
    // Only the driver's routes empty the table.
    if key.leading_zeros() >= PLACE_BITS && !recorder::process::skips(logfile::Layer::CUDA) {
        entry(key).store(key << PLACE_BITS | place, Relaxed);
        // Pairs with the swap in `forget`, which so sees the entry or leaves the flag set.
        IS_IN_USE.store(true, Release);
    }
    Some(memory)
}

fn forget() {
    if IS_IN_USE.swap(false, Acquire) {
        ENTRIES.iter().filter(|it| it.load(Relaxed) != 0).for_each(|it| it.store(0, Relaxed));
    }
}

/// Makes a call that may free memory, or give an address to other memory. Another thread may get a
/// freed address before the call returns.
pub fn forgetting(call: &Intercepted<'_>) -> usize {
    forget();
    // SAFETY: none of these has more than five arguments.
    let result = unsafe { call.real_in_registers() };
    forget();
    result
}
