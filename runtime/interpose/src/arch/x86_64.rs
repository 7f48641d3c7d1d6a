//! x86-64. A stub's number travels in `r10`, since some linkers' PLTs tell the loader theirs in
//! `r11`.

use core::arch::asm;
use core::arch::x86_64::__cpuid;

/// The types of the relocations that fill in a symbol's address, or copy its variable.
pub mod relocation {
    pub const ABSOLUTE: u32 = 1;
    pub const COPY: u32 = 5;
    pub const GLOB_DAT: u32 = 6;
    pub const JUMP_SLOT: u32 = 7;
    pub const INDIRECT: u32 = 37;
}

/// What the resolver of an indirect function is told of the processor. Here it asks for itself.
pub fn capabilities() -> u64 {
    0
}

/// Jumps to `{}`.
#[macro_export]
macro_rules! asm_jump {
    () => {
        "jmp {}"
    };
}

/// Jumps to `{enter}`, with the number `iolens_stub`.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_stub {
    () => {
        "mov r10d, offset iolens_stub; jmp {enter}"
    };
}

/// Returns the address of a name that need not be defined.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_weak {
    ($name:expr) => {
        concat!(".weak ", $name, "; mov rax, [rip + ", $name, "@GOTPCREL]; ret")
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
            "push rdx; push rsi; push rdi\n",
            ".cfi_adjust_cfa_offset 24\n",
            "mov rdi, rsp; mov rsi, [rsp + 24]\n",
            "call {}\n",
            "pop rdi; pop rsi; pop rdx\n",
            ".cfi_adjust_cfa_offset -24\n",
            "jmp rax\n",
            ".cfi_endproc\n",
        )
    };
}

/// The number of arguments that travel in registers.
pub const IN_REGISTERS: usize = 6;

/// Calls `$dispatch` with the stub's number, 14 words that start with the arguments from the
/// registers, `$room` bytes of stack, and the address of the further arguments.
macro_rules! asm_enter {
    ($dispatch:path, $room:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 72",
            ".cfi_adjust_cfa_offset 72",
            ".irp word, r9, r8, rcx, rdx, rsi, rdi",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov rdi, r10; mov rsi, rsp; lea rcx, [rsp + 128]",
            "sub rsp, {room}",
            ".cfi_adjust_cfa_offset {room}",
            "mov rdx, rsp",
            "call {dispatch}",
            "add rsp, {room} + 120",
            ".cfi_def_cfa_offset 8",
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
            // `rax` tells a variadic function how many vector registers hold arguments.
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax; push r11",
            "sub rsp, 136",
            ".cfi_adjust_cfa_offset 200",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "mov rdi, r10",
            "call {choose}",
            "mov r10, rax",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "add rsp, 136",
            "pop r11; pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            ".cfi_adjust_cfa_offset -200",
            "jmp r10",
            ".cfi_endproc",
            choose = sym $choose,
        )
    };
}
pub(crate) use asm_bind;

/// Runs `work` and restores the upper parts of the vector registers. They may hold arguments, and
/// libc's string functions clear them.
pub fn keeping_vectors<T>(work: impl FnOnce() -> T) -> T {
    const OSXSAVE: u32 = 1 << 27;
    /// The upper halves of `ymm0` to `ymm15` and of `zmm0` to `zmm15`.
    const PARTS: u32 = 1 << 2 | 1 << 6;
    #[repr(align(64))]
    struct Area(core::mem::MaybeUninit<[u8; 2048]>);

    let mut area = Area(core::mem::MaybeUninit::uninit());
    let area = area.0.as_mut_ptr();
    // SAFETY: the system has `xsave`, and the area is aligned and holds those parts. Its header is
    // cleared here, since the compiler would call `memset`.
    unsafe {
        if __cpuid(1).ecx & OSXSAVE == 0 {
            return work();
        }
        asm!(
            ".irp at, 512, 520, 528, 536, 544, 552, 560, 568",
            "mov [rdi + \\at], rdx",
            ".endr",
            "xsave [rdi]",
            in("rdi") area, in("eax") PARTS, in("rdx") 0usize,
        );
        let result = work();
        asm!("xrstor [rdi]", in("rdi") area, in("eax") PARTS, in("edx") 0, clobber_abi("C"));
        result
    }
}

/// The first place in `code` that leads back from [`call_from`]: a `ret`. A shadow stack allows
/// none.
pub fn way_back(code: &[u8]) -> Option<&[u8]> {
    let mut shadow_stack = 0usize;
    // SAFETY: it does nothing where there is no such stack.
    unsafe { asm!("rdsspq {}", inout(reg) shadow_stack, options(nomem, nostack)) };
    code.chunks(1).find(|it| it[0] == 0xc3).filter(|_| shadow_stack == 0)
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
    core::arch::naked_asm!("lea rax, [rip + 2f]; push rax; push rcx; jmp rdx", "2: ret")
}
