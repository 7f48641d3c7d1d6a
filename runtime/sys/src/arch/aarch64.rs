//! aarch64.

use core::arch::{asm, naked_asm};

/// The kernel's name for the counter that [`cycles`] reads.
pub const CYCLE_COUNTER: &[u8] = b"arch_sys_counter";

/// The most nanoseconds that one of its ticks takes on any machine.
pub const LONGEST_TICK: u64 = 1000;

/// The least that a signal handler's frame lies below the frame that it interrupted.
pub const SIGNAL_FRAME: usize = 4096;

/// The largest page that a kernel may use.
pub const LARGEST_PAGE: usize = 64 << 10;

/// The processor, as seccomp names it.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;

/// `renameat`, which the libc crate does not name here.
pub const SYS_RENAMEAT: core::ffi::c_long = 38;

/// The call by which rustix opens a file.
pub const SYS_OPEN: core::ffi::c_long = libc::SYS_openat;

/// Reads the generic timer's virtual count.
#[inline(always)]
pub fn cycles() -> u64 {
    let count;
    // SAFETY: Linux lets programs read the register, or else answers the trap with its value.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count
}

/// A thread's floating-point traps and rounding, and its flags.
pub struct FloatState(u64, u64);

impl FloatState {
    /// Takes this thread's, and leaves it with no traps and with rounding to nearest.
    pub fn set_aside() -> FloatState {
        let (control, status);
        // SAFETY: zero is the state that compiled code assumes.
        unsafe {
            asm!(
                "mrs {}, fpcr; mrs {}, fpsr; msr fpcr, xzr",
                out(reg) control,
                out(reg) status,
                options(nostack),
            );
        }
        FloatState(control, status)
    }
}

impl Drop for FloatState {
    fn drop(&mut self) {
        // SAFETY: it is the state that the thread had.
        unsafe {
            asm!("msr fpcr, {}; msr fpsr, {}", in(reg) self.0, in(reg) self.1, options(nostack));
        }
    }
}

/// The stack pointer.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let address;
    // SAFETY: it only copies a register.
    unsafe { asm!("mov {}, sp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

/// This thread's own block of memory, which starts as zeros.
#[inline(always)]
pub fn thread_block() -> *mut u8 {
    let address;
    // SAFETY: the ABI's initial-exec sequence, which reads only the thread pointer and the GOT.
    unsafe {
        asm!(
            "adrp {1}, :gottprel:iolens_thread",
            "ldr {1}, [{1}, :gottprel_lo12:iolens_thread]",
            "mrs {0}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
}

/// Makes a system call, and returns its result or the negated error number.
///
/// # Safety
/// The arguments must be what the call expects.
#[inline(always)]
pub(crate) unsafe fn enter_kernel<const N: usize>(
    number: core::ffi::c_long,
    given: [usize; N],
) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            in("x4") arguments[4], in("x5") arguments[5],
            options(nostack),
        );
    }
    result
}

/// A descriptor's position, or the negated error number.
#[inline(always)]
pub(crate) fn position(fd: core::ffi::c_int) -> isize {
    // SAFETY: the call takes no pointer, and changes nothing.
    unsafe { enter_kernel(libc::SYS_lseek, [fd as usize, 0, libc::SEEK_CUR as usize]) }
}

/// Starts a process that calls `work(argument)` on the stack that ends at `top`, and returns its id
/// or the negated error number. The kernel clears `*flag` when it ends.
///
/// # Safety
/// `top` must be the 16-byte aligned end of a stack that nothing else uses, and `flags` must be fit
/// for what `work` does.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn clone(
    flags: usize,
    top: *mut u8,
    flag: *mut u32,
    work: extern "C" fn(*mut u8) -> !,
    argument: *mut u8,
) -> isize {
    naked_asm!(
        "mov x5, x3; mov x6, x4; mov x4, x2; mov x8, {clone}",
        "svc 0",
        "cbz x0, 2f",
        "ret",
        "2: mov x29, xzr; mov x0, x6",
        "blr x5",
        "brk 0",
        clone = const libc::SYS_clone,
    )
}

/// Calls `work(argument)` on the stack that ends at `top`. It first stores in `*exit` what
/// [`escape`] needs to return from here early.
///
/// # Safety
/// `top` must be the 16-byte aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut u8,
    work: extern "C" fn(*mut u8),
    top: *mut u8,
    exit: *mut usize,
) {
    naked_asm!(
        "stp x29, x30, [sp, -160]!",
        "stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]",
        "stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]",
        "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]",
        "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]",
        "mov x29, sp",
        "str x29, [x3]",
        "mov sp, x2",
        "blr x1",
        "mov x0, x29",
        "b {escape}",
        escape = sym escape,
    )
}

/// Returns from the [`call_on_stack`] that stored `exit`, and abandons the frames in between.
///
/// # Safety
/// That call must still be running on this thread.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(exit: usize) -> ! {
    naked_asm!(
        "mov sp, x0",
        "ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]",
        "ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]",
        "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]",
        "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]",
        "ldp x29, x30, [sp], 160",
        "ret",
    )
}
