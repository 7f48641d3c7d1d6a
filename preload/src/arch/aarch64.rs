//! aarch64.

/// The system calls that the libc crate does not name for every processor.
#[allow(non_upper_case_globals)]
pub mod numbers {
    use core::ffi::c_long;

    use crate::arch::NO_SUCH_CALL;

    pub const SYS_renameat: c_long = 38;
    pub const SYS_sync_file_range: c_long = 84;
    pub const SYS_io_pgetevents: c_long = 292;

    pub const SYS_access: c_long = NO_SUCH_CALL;
    pub const SYS_creat: c_long = NO_SUCH_CALL + 1;
    pub const SYS_dup2: c_long = NO_SUCH_CALL + 2;
    pub const SYS_fork: c_long = NO_SUCH_CALL + 3;
    pub const SYS_getdents: c_long = NO_SUCH_CALL + 4;
    pub const SYS_lstat: c_long = NO_SUCH_CALL + 5;
    pub const SYS_mkdir: c_long = NO_SUCH_CALL + 6;
    pub const SYS_open: c_long = NO_SUCH_CALL + 7;
    pub const SYS_pipe: c_long = NO_SUCH_CALL + 8;
    pub const SYS_rename: c_long = NO_SUCH_CALL + 9;
    pub const SYS_rmdir: c_long = NO_SUCH_CALL + 10;
    pub const SYS_stat: c_long = NO_SUCH_CALL + 11;
    pub const SYS_unlink: c_long = NO_SUCH_CALL + 12;
    pub const SYS_vfork: c_long = NO_SUCH_CALL + 13;
}

/// Sends a call of `syscall` on by its number's entry in `{routes}`: to `{counted}`, to the
/// function at `{next}`, or to the one that `{prepare}` returns.
macro_rules! asm_syscall {
    () => {
        concat!(
            "cmp w0, {numbers}\n",
            "b.hs 2f\n",
            "adrp x9, {routes}; add x9, x9, :lo12:{routes}\n",
            "ldrb w9, [x9, w0, uxtw]\n",
            "cmp w9, {count}\n",
            "b.hi 3f\n",
            "b.lo 2f\n",
            "b {counted}\n",
            "2: adrp x16, {next}; ldr x16, [x16, :lo12:{next}]\n",
            "cbz x16, 3f\n",
            "br x16\n",
            "3: stp x29, x30, [sp, -80]!; mov x29, sp\n",
            "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]\n",
            "bl {prepare}\n",
            "mov x16, x0\n",
            "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]\n",
            "ldp x29, x30, [sp], 80\n",
            "br x16\n",
        )
    };
}

/// Jumps to `{}`, with the return address as its sixth argument.
macro_rules! asm_with_caller {
    () => {
        "mov x5, x30; b {}"
    };
}

pub(crate) use {asm_syscall, asm_with_caller};
