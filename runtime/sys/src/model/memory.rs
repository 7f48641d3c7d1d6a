//! The memory of one execution: a `loom` twin for each atomic that a race touches, and what must be
//! undone for the next execution to start afresh.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ptr;
use core::sync::atomic::Ordering;

use loom::sync::atomic::AtomicU64;

std::thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
    pub(super) static RACING: Cell<bool> = const { Cell::new(false) };
}

/// `loom` must not be called while a failed assertion unwinds.
pub(crate) fn is_racing() -> bool {
    RACING.get() && !std::thread::panicking()
}

#[derive(Default)]
struct Memory {
    /// `loom` wants an atomic made before the threads that use it, and so before its address is
    /// known.
    unused: Vec<AtomicU64>,
    twins: BTreeMap<usize, Twin>,
    /// The first bytes of the statics that were touched.
    statics: BTreeMap<usize, Vec<u8>>,
    /// The length of each mapping.
    mappings: BTreeMap<usize, usize>,
}

/// What stands for one atomic during a race.
#[derive(Clone)]
pub(super) struct Twin(Rc<Cells>);

struct Cells {
    /// The value, exclusive-or `first`: it was made as zero.
    cell: AtomicU64,
    first: u64,
    latest: Cell<u64>,
}

impl Twin {
    pub fn load(&self, order: Ordering) -> u64 {
        self.0.cell.load(order) ^ self.0.first
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.0.cell.store(value ^ self.0.first, order);
        self.0.latest.set(value);
    }

    pub fn exchange(&self, old: u64, new: u64, yes: Ordering, no: Ordering) -> Result<u64, u64> {
        let Cells { cell, first, latest } = &*self.0;
        cell.compare_exchange(old ^ first, new ^ first, yes, no).map_err(|found| found ^ first)?;
        latest.set(new);
        Ok(old)
    }
}

/// The twin of the atomic of `size` bytes at `address`, which holds `value`; none outside a race.
pub(super) fn twin(address: usize, size: usize, value: u64) -> Option<Twin> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    MEMORY.with_borrow_mut(|memory| {
        if ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address) {
            // SAFETY: an atomic lies there, and models run one at a time.
            let bytes = || unsafe {
                core::slice::from_raw_parts(ptr::with_exposed_provenance(address), size).to_vec()
            };
            memory.statics.entry(address).or_insert_with(bytes);
        }
        if !is_racing() {
            return None;
        }
        // With another value, it is another atomic that has moved to the same address.
        if memory.twins.get(&address).is_none_or(|twin| twin.0.latest.get() != value) {
            let cell = memory.unused.pop().expect("the race needs more atomics than it asked for");
            let cells = Cells { cell, first: value, latest: Cell::new(value) };
            memory.twins.insert(address, Twin(Rc::new(cells)));
        }
        memory.twins.get(&address).cloned()
    })
}

/// Makes room for a race that touches `count` atomics.
pub(super) fn prepare(count: usize) {
    let unused = (0..count).map(|_| AtomicU64::new(0)).collect();
    MEMORY.with_borrow_mut(|memory| (memory.unused, memory.twins) = (unused, BTreeMap::new()));
}

/// Notes a mapping that the library has made.
pub(crate) fn mapped(address: *mut u8, len: usize) {
    MEMORY.with_borrow_mut(|memory| memory.mappings.insert(address.expose_provenance(), len));
}

/// Notes that one is gone.
pub(crate) fn unmapped(address: *mut u8, len: usize) {
    MEMORY.with_borrow_mut(|memory| {
        memory.mappings.remove(&address.addr());
        memory.twins.retain(|at, _| !(address.addr()..address.addr() + len).contains(at));
    });
}

/// Gives the statics their first values, and unmaps all that they led to.
pub(super) fn reset() {
    let Memory { statics, mappings, .. } = MEMORY.take();
    // SAFETY: the execution is over, and only these statics and its threads knew the mappings.
    unsafe {
        for (address, bytes) in statics {
            ptr::copy(bytes.as_ptr(), ptr::with_exposed_provenance_mut(address), bytes.len());
        }
        for (address, len) in mappings {
            libc::munmap(ptr::with_exposed_provenance_mut(address), len);
        }
    }
}
