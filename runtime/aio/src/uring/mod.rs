//! io_uring. Entries are read just before the call that submits them, and completions at every call
//! on their ring, at its end and at the process's. Nothing in a ring is ever changed.
//!
//! A ring is reached through [`library`] or through the system calls here. One call may pass both,
//! which does no harm: the cursors have moved on by then.

pub(super) mod abi;
mod files;
pub mod library;
mod memory;
mod operation;
mod ring;
mod verdict;

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use recorder::calls::open::forget;
use recorder::process;
use sys::peek::{self, Reader};
use sys::thread;

use self::abi::*;
use self::memory::Shape;
use self::ring::{CLOSES, Ring, inode};
use super::queues::{Held, Queues};

static RINGS: Queues<Ring> = Queues::new();

/// How a call names a ring.
#[derive(Clone, Copy)]
enum Name {
    Descriptor(c_int),
    /// An index among the rings that this thread has registered.
    Registered(u32),
    /// The address of its submission queue's head.
    Memory(usize),
}

impl Name {
    fn given(number: c_int, is_registered: bool) -> Name {
        if is_registered { Name::Registered(number as u32) } else { Name::Descriptor(number) }
    }

    fn key(self) -> u64 {
        match self {
            Name::Descriptor(fd) => 1 << 62 | u64::from(fd as u32),
            // A thread has sixteen, and its state is aligned to that.
            Name::Registered(index) => {
                2 << 62 | thread::current().address() as u64 ^ u64::from(index)
            }
            Name::Memory(address) => address as u64,
        }
    }

    fn fd(self) -> c_int {
        if let Name::Descriptor(fd) = self { fd } else { -1 }
    }

    fn find(self) -> Option<Held<Ring>> {
        RINGS.find(self.key())
    }

    /// As `find`, but also by a copy of the ring's descriptor.
    fn resolve(self) -> Option<Held<Ring>> {
        self.find().or_else(|| {
            let inode = Some(inode(self.fd())?);
            RINGS.all().find(|ring| ring.inode == inode)
        })
    }

    /// Lets go of the ring that had this name, before a new one gets it.
    fn vacate(self) {
        match self.find() {
            Some(ring) if ring.is_registered.load(Relaxed) && self.fd() >= 0 => {
                ring.fd.store(-1, Relaxed);
                RINGS.unname(self.key());
            }
            Some(ring) => end(&ring),
            None => {}
        }
    }
}

fn end(ring: &Held<Ring>) {
    RINGS.retire(ring);
    ring.settle(ring.last_view());
    ring.is_gone.store(true, Relaxed);
    ring.discard();
    ring.slots().clear();
}

/// To be called once `io_uring_setup` has returned `result`, and filled in the `params`.
pub fn created(result: c_int, params: usize) {
    let Some(params) = peek::read::<Params>(params).filter(|_| process::is_recording()) else {
        return;
    };
    let name = Name::given(result, params.flags & SETUP_REGISTERED_FD_ONLY != 0);
    forget(name.fd());
    name.vacate();
    let ring = RINGS.add(name.key(), Ring::new(name.fd(), Shape::of(&params), [0; 3]));
    if let Some(ring) = ring.filter(|_| params.flags & SETUP_NO_MMAP != 0) {
        locate(&ring, OFF_SQ_RING, params.cq_off.user_addr as usize);
        locate(&ring, OFF_SQES, params.sq_off.user_addr as usize);
    }
}

/// To be called once the job has mapped `fd` from `offset` at `address`.
#[inline]
pub fn mapped(fd: c_int, offset: u64, address: usize) {
    if RINGS.is_used() {
        Name::Descriptor(fd).find().inspect(|ring| locate(ring, offset, address));
    }
}

fn locate(ring: &Held<Ring>, offset: u64, address: usize) {
    let [sq, cq, sqes] = &ring.bases;
    match offset {
        OFF_SQ_RING => {
            sq.store(address, Relaxed);
            let _ = cq.compare_exchange(0, address, Relaxed, Relaxed);
            ring.shape
                .inspect(|shape| RINGS.name(Name::Memory(shape.head_at(address)).key(), ring));
        }
        OFF_CQ_RING => cq.store(address, Relaxed),
        OFF_SQES => {
            sqes.store(address, Relaxed);
            // From here on the job can submit by an instruction of its own, as fio does.
            ring.verdict.suspect();
        }
        _ => {}
    }
}

/// To be called before the job closes `fd`.
#[inline]
pub fn closing(fd: c_int) {
    #[cold]
    fn follow(fd: c_int) {
        CLOSES.fetch_add(1, Relaxed);
        if process::vfork_parent().is_none()
            && let Some(is_ring) = Name::Descriptor(fd).find().map(|ring| ring.inode == inode(fd))
        {
            if is_ring {
                Name::Descriptor(fd).vacate()
            } else {
                RINGS.unname(Name::Descriptor(fd).key())
            }
        }
    }
    if RINGS.is_used() {
        follow(fd);
    }
}

/// Follows `real`, an `io_uring_enter`, which returns how many entries it took, or an error.
pub fn enter(ring: c_int, count: u32, flags: u32, real: impl FnOnce() -> i64) -> i64 {
    let name = Name::given(ring, flags & ENTER_REGISTERED_RING != 0);
    let is_followed = name.resolve().and_then(|ring| {
        let view = ring.probe()?;
        ring.collect(&view);
        if count != 0 && !view.shape.has(SETUP_SQPOLL) {
            let head = view.sq_head();
            let end = head.wrapping_add(count.min(view.sq_tail().wrapping_sub(head)));
            ring.submit(&view, end, |position| view.slot(position));
            ring.verdict.clear();
        }
        Some(())
    });
    let result = real();
    match name.resolve() {
        Some(ring) if is_followed.is_some() => _ = ring.probe().inspect(|view| ring.collect(view)),
        known if result > 0 && process::is_recording() => {
            let ring = known.or_else(|| RINGS.add(name.key(), Ring::new(name.fd(), None, [0; 3])));
            ring.inspect(|ring| ring.verdict.convict());
        }
        _ => {}
    }
    result
}

/// Follows `real`, an `io_uring_register` with this opcode, argument and count.
pub fn register(
    ring: c_int,
    opcode: u32,
    argument: usize,
    count: u32,
    real: impl FnOnce() -> i64,
) -> i64 {
    let name = Name::given(ring, opcode & REGISTER_USE_REGISTERED_RING != 0);
    // What was submitted before must be read with the table as it was.
    name.resolve().inspect(|ring| _ = ring.probe().inspect(|view| ring.collect(view)));
    let result = real();
    let Ok(done) = u32::try_from(result) else { return result };
    let updates = || Reader::default().array::<Update>(argument);
    match (opcode & !REGISTER_USE_REGISTERED_RING, name.resolve()) {
        (REGISTER_RING_FDS, _) => {
            for Update { offset, data, .. } in updates().take(done as usize) {
                Name::Descriptor(data as c_int).resolve().inspect(|ring| registered(ring, offset));
            }
        }
        (UNREGISTER_RING_FDS, _) => {
            for Update { offset, .. } in updates().take(done as usize) {
                Name::Registered(offset)
                    .find()
                    .inspect(|ring| ring.is_registered.store(false, Relaxed));
                RINGS.unname(Name::Registered(offset).key());
            }
        }
        (REGISTER_FILES, Some(ring)) => ring.slots().update(0, argument as u64, count),
        (REGISTER_FILES2, Some(ring)) => {
            peek::read::<Table>(argument)
                .inspect(|table| ring.slots().update(0, table.data, table.nr));
        }
        (REGISTER_FILES_UPDATE | REGISTER_FILES_UPDATE2, Some(ring)) => {
            updates()
                .next()
                .inspect(|update| ring.slots().update(update.offset, update.data, done));
        }
        (UNREGISTER_FILES, Some(ring)) => ring.slots().clear(),
        // Its memory is no longer what its shape says.
        (REGISTER_RESIZE_RINGS, Some(ring)) => {
            RINGS.retire(&ring);
            ring.is_gone.store(true, Relaxed);
            ring.discard();
            ring.slots().clear();
            ring.verdict.clear();
            let blind = RINGS.add(name.key(), Ring::new(name.fd(), None, [0; 3]));
            blind.inspect(|ring| ring.verdict.suspect());
        }
        _ => {}
    }
    result
}

fn registered(ring: &Held<Ring>, index: u32) {
    ring.is_registered.store(true, Relaxed);
    RINGS.name(Name::Registered(index).key(), ring);
}

pub(super) fn settle_all() {
    RINGS.all().for_each(|ring| ring.settle(ring.last_view()));
}
