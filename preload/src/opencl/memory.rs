//! The job's SVM and USM allocations, to be found by any address in them.
//!
//! An allocation is filed under the block in which it starts, among blocks of the least power of
//! two that holds it. So for each such size, an address has two blocks to look in.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use sys::registry::{Entry, Registry};

/// What an address is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// Ordinary host memory.
    Pageable,
    /// Host memory that the implementation gave.
    Pinned,
    /// A device's, or coarse-grained SVM.
    Device,
    /// A device's that the host may use without a map.
    Shared,
}

impl Memory {
    pub fn is_device(self) -> bool {
        matches!(self, Memory::Device | Memory::Shared)
    }

    /// None unless it is host memory.
    pub fn is_pinned(self) -> Option<bool> {
        (!self.is_device()).then_some(self == Memory::Pinned)
    }
}

#[derive(Clone, Copy)]
struct Allocation {
    start: usize,
    size: usize,
    kind: Memory,
}

static ALLOCATIONS: Registry<Allocation> = Registry::new();
/// A bit for each size of block that has been used. Relaxed: a thread that is handed an address
/// has been synchronised with its allocation by the job.
static ORDERS: AtomicU64 = AtomicU64::new(0);

fn key(order: u32, block: usize) -> u64 {
    (block as u64) << 6 | u64::from(order)
}

fn holding(address: usize) -> Option<Entry<Allocation>> {
    let rest = |orders: &u64| Some(orders & orders.wrapping_sub(1));
    let orders = core::iter::successors(Some(ORDERS.load(Relaxed)), rest);
    orders
        .take_while(|&orders| orders != 0)
        .map(u64::trailing_zeros)
        .flat_map(|order| [0, 1].map(|back| key(order, (address >> order).wrapping_sub(back))))
        .flat_map(|key| ALLOCATIONS.entries(key))
        .find(|entry| address.wrapping_sub(entry.value.start) < entry.value.size)
}

pub fn allocated(start: usize, size: usize, kind: Memory) {
    // An allocation may have ended unseen, with its context.
    holding(start).and_then(Entry::take);
    let order = size.checked_next_power_of_two().map_or(63, usize::trailing_zeros);
    ORDERS.fetch_or(1 << order, Relaxed);
    ALLOCATIONS.insert(key(order, start >> order), Allocation { start, size, kind });
}

pub fn freed(start: usize) {
    holding(start).filter(|entry| entry.value.start == start).and_then(Entry::take);
}

/// What an address is, if it lies in an allocation that was seen.
pub fn at(address: usize) -> Option<Memory> {
    holding(address).map(|entry| entry.value.kind)
}
