//! What Rust and zstd need to run here: an allocator that is not the job's, and an end to panics.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_int;
use core::ptr;

use sys::heap::Heap;

#[global_allocator]
static HEAP: Heap = Heap;

/// A C block starts with its size, and keeps `malloc`'s alignment.
const HEADER: usize = 16;

/// # Safety
/// `how` must ask no more than a layout that is not empty.
unsafe fn allocate(size: usize, how: unsafe fn(&Heap, Layout) -> *mut u8) -> *mut u8 {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(HEADER), HEADER) else {
        return ptr::null_mut();
    };
    // SAFETY: the layout is not empty, and a block of it has room for the header.
    unsafe {
        let block = how(&HEAP, layout);
        if block.is_null() {
            return block;
        }
        block.cast::<usize>().write(layout.size());
        block.add(HEADER)
    }
}

/// Defines C names for the library's own objects. They are hidden, or they would stand in for those
/// of the job's libraries.
macro_rules! provide {
    ($($name:literal => $function:path,)*) => {$(
        core::arch::global_asm!(
            concat!(".globl ", $name, "; .hidden ", $name, "; .balign 4"),
            concat!($name, ": ", interpose::asm_jump!()),
            sym $function,
        );
    )*};
}

provide! {
    "__wrap_malloc" => malloc,
    "__wrap_calloc" => calloc,
    "__wrap_free" => free,
    // Many systems' compilers fortify C by default, and musl has none of these.
    "__memcpy_chk" => move_checked,
    "__memmove_chk" => move_checked,
    "__memset_chk" => set_checked,
}

unsafe extern "C" fn move_checked(
    to: *mut u8,
    from: *const u8,
    len: usize,
    room: usize,
) -> *mut u8 {
    assert!(len <= room);
    // SAFETY: the contract of `memmove`.
    unsafe { to.copy_from(from, len) };
    to
}

unsafe extern "C" fn set_checked(to: *mut u8, byte: c_int, len: usize, room: usize) -> *mut u8 {
    assert!(len <= room);
    // SAFETY: the contract of `memset`.
    unsafe { to.write_bytes(byte as u8, len) };
    to
}

unsafe extern "C" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: `alloc` asks only for a layout that is not empty.
    unsafe { allocate(size, Heap::alloc) }
}

unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: as in `malloc`.
    unsafe { allocate(count.saturating_mul(size), Heap::alloc_zeroed) }
}

unsafe extern "C" fn free(memory: *mut u8) {
    if !memory.is_null() {
        // SAFETY: it came from `allocate`, which put the block's size before it.
        unsafe {
            let block = memory.sub(HEADER);
            HEAP.dealloc(
                block,
                Layout::from_size_align_unchecked(block.cast::<usize>().read(), HEADER),
            );
        }
    }
}

/// Only work on the isolated stack allocates, so that is where a panic can come from: it ends the
/// work in hand, whose data then stays in the spool.
#[cfg(feature = "freestanding")]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    recorder::process::report_panic(info);
    // SAFETY: the tasks on the isolated stack share nothing but atomics and files with the rest.
    unsafe {
        sys::isolated::abandon();
        libc::abort()
    }
}

// The precompiled `alloc` names these, though with `panic = "abort"` nothing reaches them.
#[cfg(feature = "freestanding")]
provide! {
    "rust_eh_personality" => libc::abort,
    "_Unwind_Resume" => libc::abort,
}

#[cfg(feature = "freestanding")]
#[link(name = "c")]
unsafe extern "C" {}
