//! Go's `runtime.exit` on x86-64.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{ALL_SIGNALS, IS_EXITING, STACK_TOP, leave};

/// `mov edi, [rsp + 8]; mov eax, SYS_exit_group; syscall; ret`.
pub const EXIT: [u8; 12] = [0x8b, 0x7c, 0x24, 0x08, 0xb8, 0xe7, 0, 0, 0, 0x0f, 0x05, 0xc3];
const ARCH_SET_FS: u32 = 0x1002;

/// The first thread's pointer, as libc set it.
static THREAD_POINTER: AtomicUsize = AtomicUsize::new(0);

/// `mov rax, target; jmp rax`.
pub fn jump_to(target: usize) -> [u8; EXIT.len()] {
    let [a, b, c, d, e, f, g, h] = target.to_le_bytes();
    [0x48, 0xb8, a, b, c, d, e, f, g, h, 0xff, 0xe0]
}

/// To be called on the first thread, before the runtime starts.
pub fn prepare() {
    let pointer;
    // SAFETY: by the ABI, a thread's block starts with its own address.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    THREAD_POINTER.store(pointer, Relaxed);
}

/// Stands in for `runtime.exit`. Without cgo, Go gives each thread a pointer of its own making, at
/// which there is a zero. No thread is then using libc's, and this one takes it.
///
/// # Safety
/// Only the jump that [`jump_to`] gives may lead here.
#[unsafe(naked)]
pub unsafe extern "C" fn exit() -> ! {
    naked_asm!(
        "mov ebx, [rsp + 8]",
        "mov eax, {mask}; mov edi, {block}; lea rsi, [rip + {signals}]; xor edx, edx; mov r10d, 8",
        "syscall",
        "2: pause",
        "lock bts dword ptr [rip + {is_exiting}], 0",
        "jc 2b",
        "cmp qword ptr fs:[0], 0",
        "jne 3f",
        "mov eax, {control}; mov edi, {set_fs}; mov rsi, [rip + {pointer}]",
        "syscall",
        "3: mov rsp, [rip + {top}]",
        "xor ebp, ebp; mov edi, ebx",
        "call {leave}",
        mask = const libc::SYS_rt_sigprocmask,
        block = const libc::SIG_BLOCK,
        control = const libc::SYS_arch_prctl,
        set_fs = const ARCH_SET_FS,
        signals = sym ALL_SIGNALS,
        is_exiting = sym IS_EXITING,
        pointer = sym THREAD_POINTER,
        top = sym STACK_TOP,
        leave = sym leave,
    )
}
