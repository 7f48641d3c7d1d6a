//! An allocator that counts what the running rank holds. It does not see zstd's own memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The bytes that a rank holds, and the most that it has held.
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub held: isize,
    pub peak: isize,
}

thread_local! {
    static CURRENT: Cell<Account> = const { Cell::new(Account { held: 0, peak: 0 }) };
}

/// Charges `account` from now on, and returns the one that was charged so far.
pub fn switch_to(account: Account) -> Account {
    CURRENT.replace(account)
}

/// Does `work` at nobody's expense.
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let account = switch_to(Account::default());
    let result = work();
    switch_to(account);
    result
}

fn charge(bytes: isize) {
    let Account { held, peak } = CURRENT.get();
    CURRENT.set(Account { held: held + bytes, peak: peak.max(held + bytes) });
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        charge(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        charge(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }
}
