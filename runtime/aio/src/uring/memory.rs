//! A ring's shared memory, which is only ever read.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32};

use sys::kernel::mm::{self, MapFlags, ProtFlags};
use sys::{memory, peek};

use super::abi::*;

/// Where things lie in a ring's mappings.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub flags: u32,
    pub sq_entries: u32,
    pub cq_entries: u32,
    sq_head: usize,
    sq_tail: usize,
    sq_size: usize,
    array: usize,
    cq_tail: usize,
    cqes: usize,
}

/// The addresses of the submission ring, the completion ring and the submission entries.
pub type Bases = [usize; 3];

impl Shape {
    /// That of a ring that the kernel has described; none if it cannot be followed.
    pub fn of(params: &Params) -> Option<Shape> {
        let Params { flags, sq_entries, cq_entries, sq_off, cq_off, .. } = *params;
        let shape = Shape {
            flags,
            sq_entries,
            cq_entries,
            sq_head: sq_off.head as usize,
            sq_tail: sq_off.tail as usize,
            sq_size: sq_off.ring_entries as usize,
            array: sq_off.array as usize,
            cq_tail: cq_off.tail as usize,
            cqes: cq_off.cqes as usize,
        };
        (flags & !KNOWN_SETUP == 0 && params.features & FEAT_SINGLE_MMAP != 0).then_some(shape)
    }

    /// That of one of liburing's; none if it cannot be followed, or is not laid out as in liburing
    /// 2.
    pub fn of_library(&Library { sq, cq, flags, .. }: &Library) -> Option<(Shape, Bases)> {
        let entries = |mask, entries| {
            let (mask, entries) = (peek::read::<u32>(mask)?, peek::read::<u32>(entries)?);
            (entries.is_power_of_two() && mask == entries - 1).then_some(entries)
        };
        let shape = Shape {
            flags,
            sq_entries: entries(sq.kring_mask, sq.kring_entries)?,
            cq_entries: entries(cq.kring_mask, cq.kring_entries)?,
            sq_head: sq.khead.checked_sub(sq.ring_ptr)?,
            sq_tail: sq.ktail.checked_sub(sq.ring_ptr)?,
            sq_size: sq.kring_entries.checked_sub(sq.ring_ptr)?,
            array: sq.array.saturating_sub(sq.ring_ptr),
            cq_tail: cq.ktail.checked_sub(cq.ring_ptr)?,
            cqes: cq.cqes.checked_sub(cq.ring_ptr)?,
        };
        (flags & !KNOWN_SETUP == 0).then_some((shape, [sq.ring_ptr, cq.ring_ptr, sq.sqes]))
    }

    /// The address of the submission queue's head, by which liburing's calls name a ring.
    pub fn head_at(&self, base: usize) -> usize {
        base + self.sq_head
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn cqe_size(&self) -> usize {
        size_of::<Cqe>() << u32::from(self.has(SETUP_CQE32))
    }

    fn cq_len(&self) -> usize {
        self.cqes + self.cq_entries as usize * self.cqe_size()
    }
}

/// A ring that is mapped just now.
pub struct View<'a> {
    pub shape: &'a Shape,
    bases: Bases,
    /// Whether the mapping is our own, and so has no submission entries and goes with the view.
    is_own: bool,
    /// Set once the job may have unmapped it after all. It then reads as zeros.
    is_gone: &'a AtomicBool,
}

static STAYS: AtomicBool = AtomicBool::new(false);

impl<'a> View<'a> {
    /// # Safety
    /// The ring must stay mapped there while the view lasts, or until it `is_gone`.
    pub unsafe fn trusting(
        shape: &'a Shape,
        bases: Bases,
        is_gone: &'a AtomicBool,
    ) -> Option<Self> {
        (!bases.contains(&0)).then_some(View { shape, bases, is_own: false, is_gone })
    }

    /// The job's mappings, if they are still there. `munmap` has no hook to tell: UCX and Open MPI
    /// patch the first `munmap` that they find, and must find libc's.
    pub fn probing(
        shape: &'a Shape,
        bases @ [sq, cq, sqes]: Bases,
        is_gone: &'a AtomicBool,
    ) -> Option<Self> {
        let mut reader = peek::Reader::wary();
        let is_there = reader.get(sq + shape.sq_size) == Some(shape.sq_entries)
            && reader.get::<u8>(cq + shape.cq_len() - 1).is_some()
            && peek::is_readable(sqes);
        is_there.then_some(View { shape, bases, is_own: false, is_gone })
    }

    /// A mapping of our own, for a last look. It lasts no longer than the job's descriptor does.
    pub fn mapping(shape: &'a Shape, fd: c_int) -> Option<Self> {
        let (fd, len) = (sys::borrow(fd).filter(|_| !shape.has(SETUP_NO_MMAP))?, shape.cq_len());
        // SAFETY: the kernel chooses an address that nothing uses.
        let base =
            unsafe { mm::mmap(0 as _, len, ProtFlags::READ, MapFlags::SHARED, fd, OFF_CQ_RING) };
        let base = base.ok()? as usize;
        Some(View { shape, bases: [base, base, 0], is_own: true, is_gone: &STAYS })
    }

    fn word(&self, base: usize, offset: usize) -> u32 {
        if self.is_gone.load(Relaxed) {
            return 0;
        }
        // SAFETY: the word is in the ring. Acquire pairs with the store that moved a head or tail.
        unsafe { AtomicU32::from_ptr((base + offset) as *mut u32).load(Acquire) }
    }

    /// How many submission entries the kernel has taken.
    pub fn sq_head(&self) -> u32 {
        self.word(self.bases[0], self.shape.sq_head)
    }

    /// How many the job has published.
    pub fn sq_tail(&self) -> u32 {
        self.word(self.bases[0], self.shape.sq_tail)
    }

    /// How many completions the kernel has posted.
    pub fn cq_tail(&self) -> u32 {
        self.word(self.bases[1], self.shape.cq_tail)
    }

    /// Whether the submission entries are in view.
    pub fn has_entries(&self) -> bool {
        !self.is_own
    }

    /// The slot of a submission if slots are used in turn, as liburing uses them.
    pub fn slot_in_turn(&self, position: u32) -> u32 {
        position & (self.shape.sq_entries - 1)
    }

    /// The slot of a submission that the job has published.
    pub fn slot(&self, position: u32) -> u32 {
        match self.slot_in_turn(position) {
            slot if self.shape.has(SETUP_NO_SQARRAY) || !self.has_entries() => slot,
            slot => self.word(self.bases[0], self.shape.array + slot as usize * size_of::<u32>()),
        }
    }

    /// The entry in a slot; none for a slot that the kernel will drop.
    pub fn sqe(&self, slot: u32) -> Option<Sqe> {
        let size = size_of::<Sqe>() << u32::from(self.shape.has(SETUP_SQE128));
        let address = self.bases[2] + slot as usize * size;
        // SAFETY: the job's mapping has that many entries.
        (slot < self.shape.sq_entries && self.has_entries() && !self.is_gone.load(Relaxed))
            .then(|| unsafe { (address as *const Sqe).read_volatile() })
    }

    /// The completion at a position.
    pub fn cqe(&self, position: u32) -> Option<Cqe> {
        let slot = (position & (self.shape.cq_entries - 1)) as usize;
        let address = self.bases[1] + self.shape.cqes + slot * self.shape.cqe_size();
        // SAFETY: the ring has that many entries.
        (!self.is_gone.load(Relaxed)).then(|| unsafe { (address as *const Cqe).read_volatile() })
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if self.is_own {
            // SAFETY: only this view knows of the mapping.
            unsafe { memory::unmap(self.bases[0] as *mut u8, self.shape.cq_len()) };
        }
    }
}
