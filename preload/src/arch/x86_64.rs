//! x86-64.

/// The system calls that the libc crate does not name for every processor.
#[allow(non_upper_case_globals)]
pub mod numbers {
    use core::ffi::c_long;

    pub use libc::{
        SYS_access, SYS_creat, SYS_dup2, SYS_fork, SYS_getdents, SYS_lstat, SYS_mkdir, SYS_open,
        SYS_pipe, SYS_rename, SYS_renameat, SYS_rmdir, SYS_stat, SYS_sync_file_range, SYS_unlink,
        SYS_vfork,
    };

    pub const SYS_io_pgetevents: c_long = 333;
}

/// Sends a call of `syscall` on by its number's entry in `{routes}`: to `{counted}`, to the
/// function at `{next}`, or to the one that `{prepare}` returns.
macro_rules! asm_syscall {
    () => {
        concat!(
            "mov r11d, edi\n",
            "cmp r11d, {numbers}\n",
            "jae 2f\n",
            "lea r10, [rip + {routes}]\n",
            "cmp byte ptr [r10 + r11], {count}\n",
            "je {counted}\n",
            "ja 3f\n",
            "2: mov r11, [rip + {next}]\n",
            "test r11, r11\n",
            "jz 3f\n",
            "jmp r11\n",
            "3: push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9\n",
            "call {prepare}\n",
            "mov r11, rax\n",
            "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax\n",
            "jmp r11\n",
        )
    };
}

/// Jumps to `{}`, with the return address as its sixth argument.
macro_rules! asm_with_caller {
    () => {
        "mov r9, [rsp]; jmp {}"
    };
}

pub(crate) use {asm_syscall, asm_with_caller};
