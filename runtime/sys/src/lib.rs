//! What code inside a job needs of the machine, without the parts of libc that a job may have replaced
//! or may be in the middle of: no `malloc`, no lock, and no function that the library hooks.

#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "models"))]
extern crate std;

pub mod arch;
pub mod atomic;
pub mod attributes;
pub mod clock;
pub mod deadline;
pub mod dir;
pub mod heap;
pub mod hint;
pub mod isolated;
pub mod kernel;
pub mod memory;
#[cfg(feature = "models")]
pub mod model;
pub mod registry;
pub mod seccomp;
mod sharing;
pub mod signal_stack;
pub mod slot_table;
pub mod sparse;
pub mod thread;
pub mod time;
mod words;

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use self::kernel::fd::{AsFd, AsRawFd, BorrowedFd};

/// The calling thread's `errno`.
#[inline]
pub fn errno() -> c_int {
    thread::current().errno().get()
}

/// Sets the calling thread's `errno`.
#[inline]
pub fn set_errno(value: c_int) {
    thread::current().errno().set(value);
}

/// Runs `work`, and puts `errno` back as it was: for what a hook asks beside the real call.
#[inline(always)]
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}

/// One of the job's descriptors, for a query that changes nothing.
pub fn borrow(fd: c_int) -> Option<BorrowedFd<'static>> {
    // SAFETY: should the job close it meanwhile, the query fails or is about another file.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

/// What stands for the process id once a filter forbids asking for it.
static LAST_PID: AtomicU32 = AtomicU32::new(0);

/// The same for the user id, unless it is -1.
static LAST_UID: AtomicU32 = AtomicU32::new(u32::MAX);

/// The process id, asked of the kernel.
pub fn pid() -> u32 {
    kernel::process::getpid().unwrap_or_else(|| LAST_PID.load(Relaxed))
}

/// Keeps the ids of this process and thread, for when they can no longer be asked for.
pub fn remember_ids() {
    LAST_PID.store(pid(), Relaxed);
    LAST_UID.store(uid(), Relaxed);
    thread::current().last_id.set(thread::id());
}

/// To be called in the child of a fork. If it cannot ask for its id, it takes one that no process has.
pub fn forget_ids() {
    const BEYOND_PIDS: u32 = 1 << 30;
    if seccomp::is_used() {
        LAST_PID.store((LAST_PID.load(Relaxed) + 1) | BEYOND_PIDS, Relaxed);
        thread::current().last_id.set(0);
    }
}

/// The effective user id, or the last that is known.
pub fn uid() -> u32 {
    // SAFETY: it only reads the auxiliary vector, which has this entry.
    let at_start = || unsafe { libc::getauxval(libc::AT_EUID) } as u32;
    let last = || Some(LAST_UID.load(Relaxed)).filter(|&uid| uid != u32::MAX);
    kernel::process::geteuid().or_else(last).unwrap_or_else(at_start)
}

/// The numbers that a folder of `/proc` lists, and the descriptor that it was read by.
fn numbers_in(path: &[u8]) -> Option<(Vec<u32>, c_int)> {
    let folder = dir::Dir::open(path).ok()?;
    let numbers = folder.list(|_| true).ok()?.iter().filter_map(|name| name.parse().ok()).collect();
    Some((numbers, folder.as_fd().as_raw_fd()))
}

/// The ids of this process's threads; none without `/proc`.
pub fn threads() -> Vec<u32> {
    numbers_in(b"/proc/self/task").unwrap_or_default().0
}

/// This process's descriptors. Without `/proc`, they are looked for among the first thousand numbers.
pub fn open_descriptors() -> Vec<c_int> {
    let is_open = |&fd: &c_int| borrow(fd).is_some_and(|fd| kernel::fs::fcntl_getfl(fd).is_ok());
    match numbers_in(b"/proc/self/fd") {
        Some((all, own)) => all.into_iter().map(|fd| fd as c_int).filter(|&fd| fd != own).collect(),
        None => (0..1024).filter(is_open).collect(),
    }
}

/// A random number that is not zero.
pub fn random() -> u64 {
    let mut bytes = [0u8; 8];
    // Kernels before 3.17 have no `getrandom`, and there the ids and the time have to do.
    let _ = kernel::process::getrandom(&mut bytes);
    let salt = [time::wall().0, thread::id().into()].map(u64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_64_with_seed(salt.as_flattened(), u64::from_le_bytes(bytes)) | 1
}

/// Sleeps for about `micros` microseconds.
pub fn sleep(micros: u64) {
    #[cfg(feature = "models")]
    if model::is_racing() {
        return loom::thread::yield_now();
    }
    let slept = kernel::process::nanosleep(micros / 1_000_000, micros % 1_000_000 * 1000);
    if slept == Err(kernel::io::Errno::NOSYS) {
        time::spin(micros * 1000);
    }
}

/// Waits until `done`, but no longer than about `millis` milliseconds.
pub fn wait_for(millis: u32, done: impl Fn() -> bool) {
    (0..millis * 4).take_while(|_| !done()).for_each(|_| sleep(200));
}

/// This node's name.
pub fn host() -> alloc::string::String {
    let name = match kernel::process::uname() {
        Ok(names) => names.nodename.iter().map(|&it| it as u8).take_while(|&it| it != 0).collect(),
        Err(_) => dir::read_system_file("/proc/sys/kernel/hostname", 64),
    };
    alloc::string::String::from_utf8_lossy(name.trim_ascii_end()).into()
}

unsafe extern "C" {
    /// The environment. Shells replace `getenv`, and so it is read directly.
    pub static mut environ: *mut *mut c_char;
}

/// The environment's entries, which are C strings.
///
/// # Safety
/// They may be used only until the job changes its environment.
pub unsafe fn entries() -> impl Iterator<Item = *mut c_char> {
    // SAFETY: `environ` is null or a null-terminated array.
    unsafe {
        let first = environ;
        (0..).map_while(move |nth| (!first.is_null()).then(|| *first.add(nth)))
    }
    .take_while(|entry| !entry.is_null())
}

/// A copy of the environment's entries, as `NAME=value`.
pub fn environment() -> Vec<Vec<u8>> {
    // SAFETY: each is copied at once.
    unsafe { entries().map(|entry| CStr::from_ptr(entry).to_bytes().to_vec()).collect() }
}

/// Sets a variable for the programs that this one starts. Unlike `setenv` it calls no `malloc`.
///
/// # Safety
/// No other thread may be changing the environment.
pub unsafe fn export(name: &str, value: &[u8]) {
    let entry = [name.as_bytes(), b"=", value, b"\0"].concat().leak();
    // SAFETY: the caller's promise. The new array and its string are never freed, and libc copies
    // an array that is not its own before it changes it.
    unsafe {
        let is_other =
            |old: &*mut c_char| !CStr::from_ptr(*old).to_bytes().starts_with(&entry[..=name.len()]);
        let mut kept: Vec<*mut c_char> = entries().filter(is_other).collect();
        kept.extend([entry.as_mut_ptr().cast(), core::ptr::null_mut()]);
        environ = kept.leak().as_mut_ptr();
    }
}
