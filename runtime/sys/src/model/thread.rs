//! The threads of a model. `loom` runs them all on one of the kernel's, so what the library knows
//! of a thread comes from here.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::{Acquire, Release};

use super::atomic::AtomicBool;
use crate::arch;

const STACK: usize = 32 << 10;
/// The model's own thread, and those of its race.
const PLACES: usize = 4;

#[repr(align(64))]
struct Block([u8; arch::THREAD_BLOCK]);

std::thread_local! {
    static BLOCKS: *mut [Block; PLACES] =
        Box::into_raw(Box::new([const { Block([0; arch::THREAD_BLOCK]) }; PLACES]));
    /// By id less one, whether each thread has ended.
    #[allow(clippy::vec_box, reason = "an atomic is known by its address")]
    static ENDED: RefCell<Vec<Box<AtomicBool>>> = RefCell::default();
}

loom::thread_local! {
    /// The thread's place among the blocks, and its id.
    static SELF: Cell<(usize, u32)> = Cell::new((0, 0));
}

/// All of a model's threads are one to the compiler.
pub(super) struct Local<T>(pub T);

// SAFETY: the value never leaves the kernel's thread.
unsafe impl<T> Send for Local<T> {}

pub(super) fn spawn<T: 'static>(
    place: usize,
    run: impl FnOnce() -> T + 'static,
) -> loom::thread::JoinHandle<Local<T>> {
    let run = Local(run);
    let body = move || Local(live(place, { run }.0));
    loom::thread::Builder::new().stack_size(STACK).spawn(body).expect("it cannot fail")
}

/// Runs a thread to its end, before a race whose thread `number` then gets the same address.
pub fn lived_in_place_of<T>(number: usize, run: impl FnOnce() -> T) -> T {
    live(number + 1, run)
}

fn live<T>(place: usize, run: impl FnOnce() -> T) -> T {
    let id = ENDED.with_borrow_mut(|ended| {
        ended.push(Box::default());
        ended.len() as u32
    });
    let outer = SELF.with(|own| own.replace((place, id)));
    // SAFETY: the block's last thread has ended.
    unsafe { thread_block().write_bytes(0, arch::THREAD_BLOCK) };
    let result = run();
    // The kernel orders all that a thread did before the news of its end.
    with_end(id, |ended| ended.store(true, Release));
    SELF.with(|own| own.set(outer));
    result
}

fn with_end<T>(id: u32, look: impl FnOnce(&AtomicBool) -> T) -> T {
    let ended = ENDED.with_borrow(|ended| &raw const *ended[id as usize - 1]);
    // SAFETY: the box lasts until the execution is over.
    look(unsafe { &*ended })
}

pub(super) fn reset() {
    ENDED.take();
}

/// This thread's state.
pub fn thread_block() -> *mut u8 {
    let place = if std::thread::panicking() { 0 } else { SELF.with(Cell::get).0 };
    // SAFETY: the blocks are never freed.
    BLOCKS.with(|&blocks| unsafe { (&raw mut (*blocks)[place].0).cast() })
}

/// This thread's id.
pub fn tid() -> u32 {
    SELF.with(Cell::get).1
}

/// Whether a thread has ended.
pub fn has_ended(_pid: u32, id: u32) -> bool {
    with_end(id, |ended| ended.load(Acquire))
}
