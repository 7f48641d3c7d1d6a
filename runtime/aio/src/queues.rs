//! What is kept of the kernel's queues (AIO contexts and rings), by the names that the job has for
//! them. A hook holds a queue while it reads the queue's memory, and never across a real call. The
//! hook that ends a queue waits for the holders, so the memory is not unmapped under them. It
//! cannot wait for ever, and must see to it that a holder who stays too long finds zeros in its
//! place.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use recorder::calls::request::this_process;
use sys::registry::Registry;
use sys::sparse::Sparse;
use zerocopy::FromZeros;

/// A slot's state has its holders in the low bits, then this bit, then its generation.
const LIVE: u64 = 1 << 31;
const HOLDERS: u64 = LIVE - 1;
const GENERATION: u32 = 32;
/// How many milliseconds to wait for holders. A signal handler's own thread may be one.
const PATIENCE: usize = 2000;

#[derive(FromZeros)]
struct Slot<T> {
    state: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: `value` is written only by the sole holder of a slot that is not live.
unsafe impl<T: Sync> Sync for Slot<T> {}

#[derive(Clone, Copy)]
struct Link {
    /// The generation, above the slot's index.
    id: u64,
    owner: u32,
}

/// Queues by name. A queue may have several names.
pub struct Queues<T> {
    slots: Sparse<Slot<T>>,
    used: AtomicU32,
    names: Registry<Link>,
}

/// A queue that is being held.
pub struct Held<T: 'static> {
    slot: &'static Slot<T>,
    /// Tells it from all others that this process has had.
    pub id: u64,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value was written before the slot went live, and stays while it is held.
        unsafe { (*self.slot.value.get()).assume_init_ref() }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        // Release pairs with the loads of whoever ends the queue or takes the slot next.
        self.slot.state.fetch_sub(1, Release);
    }
}

impl<T: Sync + 'static> Queues<T> {
    pub const fn new() -> Self {
        Queues { slots: Sparse::new(), used: AtomicU32::new(0), names: Registry::new() }
    }

    /// Whether there has ever been a queue.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.used.load(Relaxed) != 0
    }

    /// Adds a queue, unless there is no memory for it.
    pub fn add(&self, name: u64, value: T) -> Option<Held<T>> {
        let claim = |state: u64| {
            (state & (LIVE | HOLDERS) == 0).then(|| state.wrapping_add(1 << GENERATION | 1))
        };
        for index in 0.. {
            let slot = self.slots.force(index as usize)?;
            if slot.state.fetch_update(Acquire, Relaxed, claim).is_ok() {
                self.used.fetch_max(index + 1, Relaxed);
                // SAFETY: this is the sole holder, and the slot is not live.
                unsafe { (*slot.value.get()).write(value) };
                let generation = slot.state.fetch_or(LIVE, Release) >> GENERATION;
                let held = Held { slot, id: generation << GENERATION | u64::from(index) };
                self.name(name, &held);
                return Some(held);
            }
        }
        None
    }

    /// Gives a queue a name, which no other then has.
    pub fn name(&self, name: u64, queue: &Held<T>) {
        self.unname(name);
        self.names.insert(name, Link { id: queue.id, owner: this_process() });
    }

    pub fn unname(&self, name: u64) {
        while self.names.remove(name).is_some() {}
    }

    /// This process's queue of that name.
    pub fn find(&self, name: u64) -> Option<Held<T>> {
        self.names.entries(name).find_map(|entry| self.hold(entry.value))
    }

    /// Whether the name is of a queue that came from the parent.
    pub fn is_inherited(&self, name: u64) -> bool {
        self.names.entries(name).any(|entry| entry.value.owner != this_process())
    }

    /// This process's queues, each once for every name.
    pub fn all(&self) -> impl Iterator<Item = Held<T>> + '_ {
        self.names.all().filter_map(|entry| self.hold(entry.value))
    }

    fn hold(&self, Link { id, owner }: Link) -> Option<Held<T>> {
        let slot = self.slots.get(id as u32 as usize).filter(|_| owner == this_process())?;
        let live = id >> GENERATION << GENERATION | LIVE;
        let join = |state| (state & !HOLDERS == live).then_some(state + 1);
        slot.state.fetch_update(Acquire, Relaxed, join).ok()?;
        Some(Held { slot, id })
    }

    /// Ends a queue, waits for its other holders, and tells whether they have all let go.
    pub fn retire(&self, queue: &Held<T>) -> bool {
        let state = &queue.slot.state;
        state.fetch_and(!LIVE, AcqRel);
        self.names
            .all()
            .filter(|entry| entry.value.id == queue.id)
            .for_each(|entry| _ = entry.take());
        let is_alone = || state.load(Acquire) & HOLDERS == 1;
        (0..PATIENCE).take_while(|_| !is_alone()).for_each(|_| sys::sleep(1000));
        is_alone()
    }
}
