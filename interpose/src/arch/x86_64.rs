//! x86-64. A gate travels in `r11`.

use core::arch::asm;
use core::arch::x86_64::__cpuid;

/// `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`, which both fill in a function's address.
pub const IMPORTS: [u32; 2] = [6, 7];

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

/// Jumps to the second `{}`, with the address of the first as the gate.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_gate {
    () => {
        "lea r11, [rip + {}]; jmp {}"
    };
}

/// Jumps to `{enter}`, with the number `iolens_stub` as the gate.
#[doc(hidden)]
#[macro_export]
macro_rules! asm_stub {
    () => {
        "mov r11d, offset iolens_stub; jmp {enter}"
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

/// Calls `{}` with the first two arguments and the return address, and then jumps with those three
/// to the function that it has chosen. That one sees the true caller, and no frame of ours.
#[macro_export]
macro_rules! asm_detour {
    () => {
        concat!(
            ".cfi_startproc\n",
            "push rdi; push rsi; push rax\n",
            ".cfi_adjust_cfa_offset 24\n",
            "mov rdx, [rsp + 24]\n",
            "call {}\n",
            "pop rcx; pop rsi; pop rdi\n",
            ".cfi_adjust_cfa_offset -24\n",
            "mov rdx, [rsp]\n",
            "jmp rax\n",
            ".cfi_endproc\n",
        )
    };
}

/// Calls `$dispatch` with the gate, the arguments, the return address and `$room` bytes of stack.
macro_rules! asm_enter {
    ($dispatch:path, $room:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // The registers go right below the arguments on the stack, over the return address.
            "pop r10",
            ".cfi_adjust_cfa_offset -8",
            ".cfi_register rip, r10",
            ".irp word, r9, r8, rcx, rdx, rsi, rdi, r10, r10",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            ".cfi_offset rip, -64",
            "mov rdi, r11; lea rsi, [rsp + 16]; mov rdx, r10",
            "sub rsp, {room}; mov rcx, rsp",
            ".cfi_adjust_cfa_offset {room}",
            "call {dispatch}",
            "mov r10, [rsp + {room}]; mov [rsp + {room} + 56], r10",
            ".cfi_offset rip, -8",
            "add rsp, {room} + 56",
            ".cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
            room = const $room,
        )
    };
}
pub(crate) use asm_enter;

/// Calls `$choose` with the gate and the return address, and jumps to its choice with every argument
/// untouched.
macro_rules! asm_sort_out {
    ($choose:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // `rax` tells a variadic function how many vector registers hold arguments.
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax; push r10",
            "sub rsp, 136",
            ".cfi_adjust_cfa_offset 200",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "mov rdi, r11; mov rsi, [rsp + 200]",
            "call {choose}",
            "mov r11, rax",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "add rsp, 136",
            "pop r10; pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            ".cfi_adjust_cfa_offset -200",
            "jmp r11",
            ".cfi_endproc",
            choose = sym $choose,
        )
    };
}
pub(crate) use asm_sort_out;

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
