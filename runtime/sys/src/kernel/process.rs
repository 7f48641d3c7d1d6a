//! The process, its user and its machine. Each call that takes a pointer gets room for its struct.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::c_long;

pub use rustix::process::{Resource, Rlimit};

use super::call::{checked, filled};
use super::io::{Errno, Result};
use crate::gate;

/// The answer of a call that takes nothing and cannot fail, unless it is forbidden.
fn id(number: c_long) -> Option<u32> {
    // SAFETY: it takes no argument.
    checked(unsafe { gate::syscall(number, []) }).ok().map(|id| id as u32)
}

pub fn getpid() -> Option<u32> {
    id(libc::SYS_getpid)
}

pub fn gettid() -> Option<u32> {
    id(libc::SYS_gettid)
}

/// None also if the parent is in another namespace.
pub fn getppid() -> Option<u32> {
    id(libc::SYS_getppid).filter(|&parent| parent != 0)
}

pub fn geteuid() -> Option<u32> {
    id(libc::SYS_geteuid)
}

pub fn getegid() -> Option<u32> {
    id(libc::SYS_getegid)
}

pub fn getgroups() -> Result<Vec<u32>> {
    // SAFETY: the first call only counts, and the second is told the room.
    unsafe {
        let mut groups = alloc::vec![0; call!(SYS_getgroups, 0, 0)?];
        let count = call!(SYS_getgroups, groups.len(), groups.as_mut_ptr())?;
        groups.truncate(count);
        Ok(groups)
    }
}

pub fn getcwd(buffer: Vec<u8>) -> Result<CString> {
    super::fs::text(buffer, |room| {
        // SAFETY: it is told the room.
        match unsafe { call!(SYS_getcwd, room.as_mut_ptr(), room.len()) } {
            Err(Errno::RANGE) => Ok(room.len()),
            len => len.map(|len| len - 1),
        }
    })
}

/// A process's major faults, the bytes that it fetched from storage, and those that it dirtied.
pub type Usage = [u64; 3];

/// That of all this process's threads, and not of its children.
pub fn usage() -> Option<Usage> {
    // SAFETY: see the module.
    let usage: libc::rusage =
        unsafe { filled(|it| call!(SYS_getrusage, libc::RUSAGE_SELF, it)) }.ok()?;
    Some([usage.ru_majflt, usage.ru_inblock * 512, usage.ru_oublock * 512].map(|it| it as u64))
}

/// A limit that cannot be asked for is zero.
pub fn getrlimit(resource: Resource) -> Rlimit {
    // SAFETY: see the module.
    let limits = unsafe {
        filled(|limits: *mut [u64; 2]| {
            call!(SYS_prlimit64, 0, resource as u32, 0, limits)
                .or_else(|_| call!(SYS_getrlimit, resource as u32, limits))
        })
    };
    let [current, maximum] = limits.unwrap_or_default().map(|it| (it != u64::MAX).then_some(it));
    Rlimit { current, maximum }
}

pub fn setrlimit(resource: Resource, new: Rlimit) -> Result<()> {
    let limits = [new.current, new.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    // SAFETY: see the module.
    unsafe { call!(SYS_prlimit64, 0, resource as u32, limits.as_ptr(), 0) }.map(drop)
}

/// It does not wait for the kernel to have gathered randomness.
pub fn getrandom(bytes: &mut [u8]) -> Result<usize> {
    // SAFETY: it is told the room.
    unsafe { call!(SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), libc::GRND_NONBLOCK) }
}

pub fn nanosleep(seconds: u64, nanos: u64) -> Result<()> {
    let time = [seconds, nanos];
    // SAFETY: the pair is a `timespec`.
    unsafe {
        match call!(SYS_nanosleep, time.as_ptr()) {
            Err(Errno::NOSYS) => call!(SYS_clock_nanosleep, 0, 0, time.as_ptr()),
            other => other,
        }
    }
    .map(drop)
}

/// The nanoseconds for which this thread has run the program's code, and the kernel's.
pub fn thread_cpu_time() -> Option<[u64; 2]> {
    cpu_time(libc::RUSAGE_THREAD)
}

/// The same for the children that this process has waited for.
pub fn childrens_cpu_time() -> Option<[u64; 2]> {
    cpu_time(libc::RUSAGE_CHILDREN)
}

fn cpu_time(who: core::ffi::c_int) -> Option<[u64; 2]> {
    // SAFETY: see the module.
    let usage: libc::rusage = unsafe { filled(|it| call!(SYS_getrusage, who, it)) }.ok()?;
    Some(
        [usage.ru_utime, usage.ru_stime]
            .map(|it| (it.tv_sec * 1_000_000 + it.tv_usec) as u64 * 1000),
    )
}

/// Lets the process `pid` read this one under Yama, in place of any that was named before.
pub fn set_ptracer(pid: u32) -> Result<()> {
    // SAFETY: it takes no pointer.
    unsafe { call!(SYS_prctl, libc::PR_SET_PTRACER, pid, 0, 0, 0) }.map(drop)
}

pub fn uname() -> Result<libc::utsname> {
    // SAFETY: see the module.
    unsafe { filled(|names| call!(SYS_uname, names)) }
}

pub fn sysinfo() -> Result<libc::sysinfo> {
    // SAFETY: see the module.
    unsafe { filled(|info| call!(SYS_sysinfo, info)) }
}
