//! aarch64. A stub's number travels in `x9`. Jumps go through `x16` or `x17`, the only kinds that a
//! function with branch protection accepts.

/// The types of the relocations that fill in a symbol's address, or copy its variable.
pub mod relocation {
    pub const ABSOLUTE: u32 = 257;
    pub const COPY: u32 = 1024;
    pub const GLOB_DAT: u32 = 1025;
    pub const JUMP_SLOT: u32 = 1026;
    pub const INDIRECT: u32 = 1032;
}

/// What the resolver of an indirect function is told of the processor.
pub fn capabilities() -> u64 {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_HWCAP) }
}

/// Jumps to `{}`.
#[macro_export]
macro_rules! asm_jump {
    () => {
        "b {}"
    };
}

/// Jumps to `{enter}`, with the number `iolens_stub`.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_stub {
    () => {
        "mov x9, iolens_stub; b {enter}"
    };
}

/// Returns the address of a name that need not be defined.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_weak {
    ($name:expr) => {
        concat!(
            ".weak ",
            $name,
            "; adrp x0, :got:",
            $name,
            "; ldr x0, [x0, :got_lo12:",
            $name,
            "]; ret"
        )
    };
}

/// Calls `{}` with the address of the first three arguments and the return address, and then jumps
/// with those arguments to the function that it has chosen. That one sees the true caller, and no
/// frame of ours.
#[macro_export]
macro_rules! asm_detour {
    () => {
        concat!(
            ".cfi_startproc\n",
            "stp x29, x30, [sp, -48]!\n",
            ".cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40\n",
            "mov x29, sp; stp x0, x1, [sp, 16]; str x2, [sp, 32]\n",
            "add x0, sp, 16; mov x1, x30\n",
            "bl {}\n",
            "mov x16, x0; ldp x0, x1, [sp, 16]; ldr x2, [sp, 32]\n",
            "ldp x29, x30, [sp], 48\n",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30\n",
            "br x16\n",
            ".cfi_endproc\n",
        )
    };
}

/// The number of arguments that travel in registers.
pub const IN_REGISTERS: usize = 8;

/// Calls `$dispatch` with the stub's number, 14 words that start with the arguments from the
/// registers, `$room` bytes of stack, and the address of the further arguments.
macro_rules! asm_enter {
    ($dispatch:path, $room:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub sp, sp, {room} + 128",
            ".cfi_def_cfa_offset {room} + 128",
            "stp x29, x30, [sp, {room}]",
            ".cfi_offset x29, -128; .cfi_offset x30, -120",
            "add x29, sp, {room}",
            "stp x0, x1, [x29, 16]; stp x2, x3, [x29, 32]; stp x4, x5, [x29, 48]; stp x6, x7, [x29, 64]",
            "mov x0, x9; add x1, x29, 16; mov x2, sp; add x3, x29, 128",
            "bl {dispatch}",
            "ldp x29, x30, [sp, {room}]",
            "add sp, sp, {room} + 128",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
            room = const $room,
        )
    };
}
pub(crate) use asm_enter;

/// Calls `$choose` with the stub's number, and jumps to its choice with every argument
/// untouched.
macro_rules! asm_bind {
    ($choose:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, -224]!",
            ".cfi_def_cfa_offset 224; .cfi_offset x29, -224; .cfi_offset x30, -216",
            "mov x29, sp",
            "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
            // `x8` points at the room for a large result, and `x16` tells the loader the slot.
            "stp x8, x16, [sp, 80]",
            "stp q0, q1, [sp, 96]; stp q2, q3, [sp, 128]; stp q4, q5, [sp, 160]; stp q6, q7, [sp, 192]",
            "mov x0, x9",
            "bl {choose}",
            "mov x17, x0",
            "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
            "ldp x8, x16, [sp, 80]",
            "ldp q0, q1, [sp, 96]; ldp q2, q3, [sp, 128]; ldp q4, q5, [sp, 160]; ldp q6, q7, [sp, 192]",
            "ldp x29, x30, [sp], 224",
            ".cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
            "br x17",
            ".cfi_endproc",
            choose = sym $choose,
        )
    };
}
pub(crate) use asm_bind;

/// Runs `work`. `asm_bind!` has saved all vector arguments of the base calling convention whole.
pub fn keeping_vectors<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// The first place in `code` that leads back from [`call_from`]: the end of a function with the
/// smallest frame, as `_init` is. A guarded control stack allows none.
pub fn way_back(code: &[u8]) -> Option<&[u8]> {
    /// `ldp x29, x30, [sp], 16`, `autiasp` and `ret`.
    const POP: [u8; 4] = 0xa8c1_7bfd_u32.to_le_bytes();
    const CHECK: [u8; 4] = 0xd503_23bf_u32.to_le_bytes();
    const RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();
    let mut is_unguarded = 1usize;
    // SAFETY: it is `chkfeat`, which does nothing where there is no such stack.
    unsafe { core::arch::asm!("hint 40", inout("x16") is_unguarded, options(nomem, nostack)) };
    let (words, _) = code.get(code.as_ptr().addr().wrapping_neg() % 4..)?.as_chunks::<4>();
    let found = words.windows(3).find_map(|words| match *words {
        [POP, RETURN, _] => Some(&words[..2]),
        [POP, CHECK, RETURN] => Some(words),
        _ => None,
    });
    found.filter(|_| is_unguarded != 0).map(<[_]>::as_flattened)
}

/// Calls `function` with two arguments, and with a [`way_back`] as its return address.
///
/// # Safety
/// The arguments must be valid for it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_from(
    first: usize,
    second: usize,
    function: usize,
    way_back: *const u8,
    len: usize,
) -> usize {
    core::arch::naked_asm!(
        // The longer way checks the return address, so `paciasp` signs it.
        "cmp x4, 8; b.eq 2f; hint 25",
        "2: stp x29, x30, [sp, -16]!",
        "mov x29, sp; mov x30, x3; mov x16, x2; br x16",
    )
}
