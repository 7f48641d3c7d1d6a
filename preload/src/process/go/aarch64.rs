//! Go's `runtime.exit` on aarch64.

use core::arch::naked_asm;

use super::{ALL_SIGNALS, IS_EXITING, STACK_TOP, leave};

/// `ldrsw x0, [sp, 8]; mov x8, SYS_exit_group; svc 0; ret`.
pub const EXIT: [u8; 16] = 0xd65f03c0_d4000001_d2800bc8_b9800be0_u128.to_le_bytes();

/// `ldr x16, 1f; br x16; 1: .quad target`.
pub fn jump_to(target: usize) -> [u8; EXIT.len()] {
    ((target as u128) << 64 | 0xd61f0200_58000050).to_le_bytes()
}

/// Go leaves the thread pointer as libc set it.
pub fn prepare() {}

/// Stands in for `runtime.exit`.
///
/// # Safety
/// Only the jump that [`jump_to`] gives may lead here.
#[unsafe(naked)]
pub unsafe extern "C" fn exit() -> ! {
    naked_asm!(
        "hint 34",
        "ldr w19, [sp, 8]",
        "mov x8, {mask}; mov x0, {block}; mov x2, 0; mov x3, 8",
        "adrp x1, {signals}; add x1, x1, :lo12:{signals}",
        "svc 0",
        "adrp x1, {is_exiting}; add x1, x1, :lo12:{is_exiting}",
        "mov w2, 1",
        "2: ldaxr w3, [x1]",
        "cbnz w3, 2b",
        "stxr w3, w2, [x1]",
        "cbnz w3, 2b",
        "adrp x1, {top}; ldr x1, [x1, :lo12:{top}]",
        "mov sp, x1",
        "mov x29, 0; mov w0, w19",
        "bl {leave}",
        mask = const libc::SYS_rt_sigprocmask,
        block = const libc::SIG_BLOCK,
        signals = sym ALL_SIGNALS,
        is_exiting = sym IS_EXITING,
        top = sym STACK_TOP,
        leave = sym leave,
    )
}
