//! Which thread holds which slot. A slot has one holder at a time, is never given up or freed, and
//! passes to a new thread once its holder has ended.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use super::slot::Slot;
use super::{ids, thread};

/// How many other threads a new one asks the kernel about before it needs a new slot. It asks about
/// all if the slots have grown by an eighth since they were last all in use, so their number
/// follows the threads that are alive at once and not those that have ever been.
const PROBES: usize = 4;

/// A process's slots.
#[derive(Default)]
pub struct SlotTable {
    head: AtomicPtr<Slot>,
    count: AtomicU32,
    /// Counts the threads that were asked about, so that each gets its turn.
    probed: AtomicU64,
    /// The most slots whose holders were all found alive.
    all_alive: AtomicUsize,
}

impl SlotTable {
    /// Each slot, with the pointer that it was added by.
    fn iter(&self) -> impl Iterator<Item = (&'static Slot, NonNull<Slot>)> + Clone + use<> {
        // Acquire pairs with the exchange in `add`, which publishes the slot and its link.
        // SAFETY: a link is null, or a lasting slot that `add` was given.
        let follow = |link: &AtomicPtr<Slot>| unsafe {
            NonNull::new(link.load(Acquire)).map(|at| (at.as_ref(), at))
        };
        core::iter::successors(follow(&self.head), move |(slot, _)| follow(&slot.next))
    }

    /// Each slot that has a holder, after that thread's id.
    pub fn held(&self) -> impl Iterator<Item = (u32, NonNull<Slot>)> {
        self.iter().map(|(slot, at)| (slot.holder.load(Acquire), at)).filter(|held| held.0 != 0)
    }

    /// A number for a new slot.
    pub fn next_number(&self) -> u32 {
        self.count.fetch_add(1, Relaxed)
    }

    /// Adds a slot.
    ///
    /// # Safety
    /// It must be new, and last for good.
    pub unsafe fn add(&self, slot: NonNull<Slot>) {
        let _ = self.head.fetch_update(AcqRel, Acquire, |head| {
            // SAFETY: the caller's promise.
            unsafe { slot.as_ref() }.next.store(head, Relaxed);
            Some(slot.as_ptr())
        });
    }

    /// Whether a thread other than this one is in the middle of an update.
    pub fn others_busy(&self) -> bool {
        let home = thread::current().address();
        self.iter().any(|(slot, _)| slot.busy.load(Acquire) != 0 && slot.home.load(Relaxed) != home)
    }

    /// Whether a thread of process `pid` other than this one has a slot, and has not ended.
    pub fn others_alive(&self, pid: u32) -> bool {
        let (holders, me) = (self.iter().map(|(slot, _)| slot.holder.load(Acquire)), ids::tid());
        holders.filter(|&tid| tid != 0 && tid != me).any(|tid| !ids::has_ended(pid, tid))
    }

    /// Gives thread `tid` of process `pid`, the caller, the slot of one that has ended. libc reuses
    /// such threads' stacks, so one that lived at this thread's address is usually there, and is
    /// known to be dead without asking.
    pub fn inherit(&self, pid: u32, tid: u32) -> Option<NonNull<Slot>> {
        let home = thread::current().address();
        // Acquire pairs with the store of the holder below, so `home` is that holder's or later.
        // A dead thread's writes are ordered by the kernel, or by libc as it reuses the stack.
        let held = (self.iter().map(|(slot, at)| (slot, at, slot.holder.load(Acquire))))
            .filter(|&(.., holder)| holder != 0);
        let count = held.clone().count();
        let turn = self.probed.fetch_add(PROBES as u64, Relaxed) as usize % count.max(1);
        let is_sweep = count > self.all_alive.load(Relaxed) * 9 / 8;
        let probes = if is_sweep { count } else { PROBES.min(count) };
        let probed = held.clone().chain(held.clone()).skip(turn).take(probes);
        let found = (held.filter(|(slot, ..)| slot.home.load(Relaxed) == home))
            .chain(probed.filter(|&(.., holder)| ids::has_ended(pid, holder)))
            // The holder is zero until `home` is right, so no other thread can match the old one.
            .find(|&(slot, _, holder)| {
                slot.holder.compare_exchange(holder, 0, AcqRel, Relaxed).is_ok()
            });
        let Some((slot, at, _)) = found else {
            self.all_alive.fetch_max(if is_sweep { count } else { 0 }, Relaxed);
            return None;
        };
        slot.home.store(home, Relaxed);
        slot.holder.store(tid, Release);
        slot.busy.store(0, Relaxed);
        Some(at)
    }
}
