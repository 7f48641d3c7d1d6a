//! The library's allocator. The job's `malloc` may be starting up, locked by the code that a signal
//! interrupted, or locked by a thread that a `fork` left behind, so this one shares nothing: each
//! thread keeps its own free lists, and large blocks are mappings of their own.
//!
//! Only starting, compacting and writing allocate. Counting does not.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use super::kernel::io::Errno;
use super::memory;
use super::thread::{self, CLASSES, Cache};
use crate::kernel::mm::{self, MremapFlags};

const SMALLEST: usize = 16;
const LARGEST: usize = SMALLEST << (CLASSES - 1);
const CHUNK: usize = 128 << 10;
const MAX_ALIGN: usize = 128;

impl Cache {
    /// Runs `change` unless this is a signal handler that interrupted another change.
    fn with<T>(change: impl FnOnce(&Cache) -> T) -> Option<T> {
        let cache = &thread::current().heap;
        if cache.busy.replace(true) {
            return None;
        }
        compiler_fence(SeqCst);
        let result = change(cache);
        compiler_fence(SeqCst);
        cache.busy.set(false);
        Some(result)
    }

    fn take(&self, class: usize) -> *mut u8 {
        let block = self.free[class].get();
        if !block.is_null() {
            // SAFETY: a free block starts with the address of the next.
            self.free[class].set(unsafe { block.cast::<*mut u8>().read() });
            return block;
        }
        let size = SMALLEST << class;
        let (mut start, mut len) = self.unused.get();
        let mut padding = start.addr().wrapping_neg() % size.min(MAX_ALIGN);
        if len < padding + size {
            (start, len, padding) = (map(CHUNK), CHUNK, 0);
            if start.is_null() {
                return start;
            }
        }
        self.unused.set((start.wrapping_add(padding + size), len - padding - size));
        start.wrapping_add(padding)
    }
}

fn map(len: usize) -> *mut u8 {
    memory::map(len).map_or(ptr::null_mut(), NonNull::as_ptr)
}

fn class_of(layout: Layout) -> Option<usize> {
    let size = layout.size().max(layout.align()).max(SMALLEST);
    (size <= LARGEST && layout.align() <= MAX_ALIGN)
        .then(|| (size.next_power_of_two() / SMALLEST).ilog2() as usize)
}

/// The allocator.
pub struct Heap;

// SAFETY: a block is at least as large and as aligned as its layout (none here asks for more than
// a page's alignment), and is handed out again only after it was freed.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match class_of(layout) {
            Some(class) => Cache::with(|c| c.take(class)).unwrap_or_else(|| map(SMALLEST << class)),
            None => map(layout.size()),
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise; the block has `layout.size()` bytes.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && class_of(layout).is_some() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up, and it has room for an address.
        unsafe {
            let Some(class) = class_of(layout) else {
                return memory::unmap(block, layout.size());
            };
            Cache::with(|cache| block.cast::<*mut u8>().write(cache.free[class].replace(block)));
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a valid new size, and that `block` has `layout`.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            match (class_of(layout), class_of(wanted)) {
                (None, None) => {
                    match mm::mremap(block.cast(), layout.size(), size, MremapFlags::MAYMOVE) {
                        Err(Errno::NOSYS) => {}
                        Err(_) => return ptr::null_mut(),
                        Ok(moved) => {
                            memory::note_needed(moved.addr(), size);
                            return moved.cast();
                        }
                    }
                }
                (old, new) if old == new => return block,
                _ => {}
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
