//! All of the recorder's assembly, and what else differs between processors. Each has a file, and
//! both files define the same names.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("iolens supports Linux on x86-64 and aarch64");

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

/// Makes a system call, and returns its result or the negated error number. Under a seccomp filter
/// every call of the library's comes through here, and one that the filter forbids gives `ENOSYS`.
///
/// # Safety
/// The arguments must be what the call expects.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: core::ffi::c_long, arguments: [usize; N]) -> isize {
    if !super::seccomp::allows(number, arguments) {
        return -(libc::ENOSYS as isize);
    }
    // SAFETY: the caller's promise. A worker's state lasts as long as the worker.
    unsafe {
        match super::thread::current().worker.get().as_ref() {
            None => enter_kernel(number, arguments),
            Some(worker) => worker.call(number, &{ arguments }),
        }
    }
}

/// The size of each thread's block of [`thread_block`].
pub const THREAD_BLOCK: usize = 416;

// Initial-exec storage: `thread_local!` in a shared library goes through `__tls_get_addr`, which
// is slower and may call `malloc`.
core::arch::global_asm!(
    ".pushsection .tbss.iolens_thread,\"awT\",@nobits",
    ".balign 16",
    ".globl iolens_thread",
    ".hidden iolens_thread",
    ".type iolens_thread,@tls_object",
    "iolens_thread: .zero {size}",
    ".size iolens_thread,{size}",
    ".popsection",
    size = const THREAD_BLOCK,
);
