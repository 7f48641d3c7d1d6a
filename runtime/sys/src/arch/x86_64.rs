//! x86-64.

use core::arch::{asm, naked_asm};

/// The kernel's name for the counter that [`cycles`] reads.
pub const CYCLE_COUNTER: &[u8] = b"tsc";

/// The most nanoseconds that one of its ticks takes on any machine.
pub const LONGEST_TICK: u64 = 50;

/// The least that a signal handler's frame lies below the frame that it interrupted.
pub const SIGNAL_FRAME: usize = 1024;

/// The largest page that a kernel may use.
pub const LARGEST_PAGE: usize = 4 << 10;

/// The processor, as seccomp names it.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// `renameat`.
pub const SYS_RENAMEAT: core::ffi::c_long = libc::SYS_renameat;

/// The call by which rustix opens a file.
pub const SYS_OPEN: core::ffi::c_long = libc::SYS_open;

/// Reads the cycle counter.
#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// A thread's floating-point traps, flags and rounding: the x87's, then SSE's.
#[repr(C)]
pub struct FloatState([u32; 7], u32);

impl FloatState {
    /// Takes this thread's, and leaves it with no traps and with rounding to nearest.
    pub fn set_aside() -> FloatState {
        static DEFAULT: u32 = 0x1f80;
        let mut state = FloatState([0; 7], 0);
        // SAFETY: both stores fit `state`. `fnstenv` also masks the x87's exceptions, and what is
        // loaded is the state that compiled code assumes.
        unsafe {
            asm!(
                "fnstenv [{0}]; stmxcsr [{0} + 28]; ldmxcsr [{1}]",
                in(reg) &raw mut state,
                in(reg) &raw const DEFAULT,
                options(nostack),
            );
        }
        state
    }
}

impl Drop for FloatState {
    fn drop(&mut self) {
        // SAFETY: it is the state that the thread had. `fnclex` keeps `fldenv` from raising what
        // was pending in it.
        unsafe {
            asm!("fnclex; fldenv [{0}]; ldmxcsr [{0} + 28]", in(reg) self, options(nostack));
        }
    }
}

/// The stack pointer.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let address;
    // SAFETY: it only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

/// This thread's own block of memory, which starts as zeros.
#[inline(always)]
pub fn thread_block() -> *mut u8 {
    let address;
    // SAFETY: the ABI's initial-exec sequence, which reads only the thread pointer and the GOT.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + iolens_thread@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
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
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// A descriptor's position, or the negated error number. It does not clear the registers of further
/// arguments, as a filter would need, and so its caller need not save any.
#[inline(always)]
pub(crate) fn position(fd: core::ffi::c_int) -> isize {
    let result;
    // SAFETY: the kernel's calling convention. The call takes no pointer, and changes nothing.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_lseek as isize => result,
            in("edi") fd, in("rsi") 0usize, in("edx") libc::SEEK_CUR,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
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
        "mov r9, rcx; mov r10, rdx; mov eax, {clone}",
        "syscall",
        "test rax, rax; jz 2f",
        "ret",
        "2: xor ebp, ebp; mov rdi, r8",
        "call r9",
        "ud2",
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
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rcx], rsp",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rdi, rbx",
        "jmp {escape}",
        escape = sym escape,
    )
}

/// Returns from the [`call_on_stack`] that stored `exit`, and abandons the frames in between.
///
/// # Safety
/// That call must still be running on this thread.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(exit: usize) -> ! {
    naked_asm!("mov rsp, rdi", "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp", "ret")
}
