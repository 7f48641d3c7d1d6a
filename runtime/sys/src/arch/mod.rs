//! All of the recorder's assembly, and what else differs between processors. Each has a file, and
//! both files define the same names.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("iolens supports Linux on x86-64 and aarch64");

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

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
