//! Go programs. Go's runtime makes its system calls itself, leaves without any exit handler, and
//! gives its children the environment that it found on the stack. So the constructor diverts the
//! runtime's `exit`, and puts the job's variable on the stack. Go's own I/O is declared unseen.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;
mod stack;

use core::ffi::c_int;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32};

use libc::Elf64_Phdr;
use recorder::process::unseen;
use sys::kernel::fs::{self, Mode, OFlags};
use sys::kernel::io;
use sys::{gate, memory};

use super::{Strings, exit_now};

/// How the data of a program starts that Go's own linker made.
const BUILD_INFO: &[u8; 14] = b"\xff Go buildinf:";
/// Go starts each function at a multiple of this.
const ALIGNMENT: usize = 16;
/// A goroutine's stack may have a few hundred bytes left, so the exit gets one of its own.
const STACK: usize = 256 << 10;

/// The end of that stack.
static STACK_TOP: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
/// Set by the first thread that exits. Any other waits for the end, so that the first status
/// stands.
static IS_EXITING: AtomicU32 = AtomicU32::new(0);
/// Go's handlers must not run once the thread has left Go's stack.
static ALL_SIGNALS: u64 = !0;

interpose::weak! {
    /// Every program that uses cgo exports it.
    fn cgo_function = _cgo_topofstack: NonNull<u8>;
}

/// Does all that if this is a Go program. `arguments` is its `argv`, if libc has told it.
///
/// # Safety
/// For the library's constructor, before the program's entry point has run.
pub unsafe fn adapt(arguments: Option<Strings>) {
    let segments = loaded_segments();
    let is_go = |(flags, range): (u32, Range<usize>)| {
        let start = ptr::with_exposed_provenance::<[u8; 14]>(range.start);
        let is_data = flags == libc::PF_R | libc::PF_W && range.len() >= BUILD_INFO.len();
        // SAFETY: the segment is mapped, readable and long enough.
        (is_data && unsafe { start.read() } == *BUILD_INFO)
            || cgo_function().is_some_and(|function| range.contains(&function.addr().get()))
    };
    if segments.clone().any(is_go) {
        // SAFETY: the caller's promise.
        unsafe { adapt_runtime(segments, arguments) };
    }
}

#[cold]
unsafe fn adapt_runtime(
    segments: impl Iterator<Item = (u32, Range<usize>)>,
    arguments: Option<Strings>,
) {
    unseen::makes_direct_calls();
    let mut code = segments.filter(|(flags, _)| *flags == libc::PF_R | libc::PF_X);
    if let Some(exit) = code.find_map(|(_, range)| find_exit(range))
        && let Some(stack) = memory::map(STACK)
    {
        STACK_TOP.store(stack.as_ptr().wrapping_add(STACK), Relaxed);
        native::prepare();
        overwrite(exit, &native::jump_to(native::exit as *const () as usize));
    }
    // SAFETY: the caller's promise.
    arguments.and_then(|arguments| unsafe { stack::export_job(arguments) });
}

/// The flags of each of the program's own segments, and the part of it that came from the file.
fn loaded_segments() -> impl Iterator<Item = (u32, Range<usize>)> + Clone {
    // SAFETY: the kernel names the program's headers there, and they stay mapped.
    let headers: &[Elf64_Phdr] = unsafe {
        let table = ptr::with_exposed_provenance_mut(libc::getauxval(libc::AT_PHDR) as usize);
        let count = libc::getauxval(libc::AT_PHNUM) as usize;
        NonNull::new(table).map_or(&[], |table| core::slice::from_raw_parts(table.as_ptr(), count))
    };
    let own = headers.iter().find(|header| header.p_type == libc::PT_PHDR);
    let bias = own.map(|own| headers.as_ptr().addr().wrapping_sub(own.p_vaddr as usize));
    headers.iter().filter(|header| header.p_type == libc::PT_LOAD).filter_map(move |header| {
        let start = bias?.wrapping_add(header.p_vaddr as usize);
        Some((header.p_flags, start..start + header.p_filesz as usize))
    })
}

/// The address of `runtime.exit` in `code`. A stripped program has no name for it, but its few
/// instructions are the same from one release to the next. It lies a little after the entry point,
/// so the search starts there and reads few pages.
fn find_exit(code: Range<usize>) -> Option<usize> {
    // SAFETY: it only reads the kernel's list.
    let entry = (unsafe { libc::getauxval(libc::AT_ENTRY) } as usize).clamp(code.start, code.end);
    let starts = |from: usize, to| (from.next_multiple_of(ALIGNMENT)..to).step_by(ALIGNMENT);
    let places = starts(entry, code.end).chain(starts(code.start, entry));
    places.filter(|at| at + native::EXIT.len() <= code.end).find(|&at| {
        // SAFETY: the bytes lie in a readable segment.
        native::EXIT == unsafe { ptr::with_exposed_provenance::<[u8; _]>(at).read() }
    })
}

/// Changes the program's code as a debugger does, so that no page is ever both writable and
/// executable, and the kernel sees to the instruction cache. Where that is forbidden, nothing
/// changes.
fn overwrite(address: usize, bytes: &[u8]) {
    let memory = fs::open(c"/proc/self/mem", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    let _ = memory.and_then(|memory| io::pwrite(memory, bytes, address as u64));
}

/// The end of [`native::exit`], on a stack of its own and with libc's thread pointer.
extern "C" fn leave(status: c_int) -> ! {
    exit_now();
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { gate::syscall(libc::SYS_exit_group, [status as usize]) };
    }
}
