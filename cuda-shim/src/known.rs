//! The pages that the driver has said are the only device's, so that it is not asked at each copy.
//!
//! It serves only for an end that its call takes for a device's, and the host's memory is valid
//! there only once it is pinned or mapped, which empties the table. With several devices it could
//! pass to another, so none is kept. Relaxed: a word stands alone, and the job's own order of its
//! calls orders the rest.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use interpose::Intercepted;

const BITS: u32 = 9;
const PAGE: usize = 4096;

/// Each holds a page's last address, which is never zero.
static PAGES: [AtomicUsize; 1 << BITS] = [const { AtomicUsize::new(0) }; 1 << BITS];

/// An address's key, and its place in the table.
#[inline(always)]
fn entry(address: usize) -> (usize, &'static AtomicUsize) {
    let key = address | (PAGE - 1);
    (key, &PAGES[key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BITS)])
}

/// Whether an address is known to be the only device's.
#[inline(always)]
pub fn is_on_device(address: usize) -> bool {
    let (key, entry) = entry(address);
    entry.load(Relaxed) == key
}

/// Notes that an address is the only device's.
#[inline(always)]
pub fn note_on_device(address: usize) {
    // Only the driver's routes empty the table.
    if !recorder::process::skips(logfile::Layer::CUDA) {
        let (key, entry) = entry(address);
        entry.store(key, Relaxed);
    }
}

/// Makes a call that may give an address to host memory.
pub fn forgetting(call: &Intercepted<'_>) -> usize {
    // SAFETY: none of these has more than five arguments.
    let result = unsafe { call.real_in_registers() };
    PAGES.iter().filter(|entry| entry.load(Relaxed) != 0).for_each(|entry| entry.store(0, Relaxed));
    result
}
