//! Calls by which a thread puts itself under seccomp, or says who may read its process.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::c_long;

use logfile::Layer;
use sys::peek::{self, Reader};
use sys::seccomp::{self, Filter, Instruction, Outlook};
use sys::{dir, ids, isolated, seccomp_env};

use super::{Call, path};
use crate::process::{self, confined};
use crate::shard::Shard;

/// Follows `real`, a `prctl` with these arguments.
#[inline]
pub fn prctl(option: i32, mode: usize, program: usize, real: impl FnOnce() -> c_long) -> c_long {
    match (option, u32::try_from(mode)) {
        (libc::PR_SET_SECCOMP, Ok(libc::SECCOMP_MODE_STRICT)) => confine(None, 0, real),
        (libc::PR_SET_SECCOMP, Ok(libc::SECCOMP_MODE_FILTER)) => confine(Some(program), 0, real),
        (libc::PR_SET_PTRACER, _) => {
            sys::keeping_errno(|| process::current().inspect(|it| it.leave_ptracer_to_job()));
            real()
        }
        _ => real(),
    }
}

/// Follows `real`, a `seccomp` with these arguments.
pub fn seccomp(
    operation: u32,
    flags: u32,
    program: usize,
    real: impl FnOnce() -> c_long,
) -> c_long {
    match (operation, flags, program) {
        (libc::SECCOMP_SET_MODE_STRICT, 0, 0) => confine(None, 0, real),
        (libc::SECCOMP_SET_MODE_FILTER, ..) => confine(Some(program), flags.into(), real),
        _ => real(),
    }
}

/// `program` is the address of a `struct sock_fprog`, or none for strict mode.
fn confine(program: Option<usize>, flags: u64, real: impl FnOnce() -> c_long) -> c_long {
    let is_for_all = flags & libc::SECCOMP_FILTER_FLAG_TSYNC != 0;
    let Some(filter) = sys::keeping_errno(|| announce(program, is_for_all)) else { return real() };
    let result = real();
    // A positive result is a descriptor if one was asked for, and else a thread that is in the way.
    if result < 0 || result > 0 && flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 {
        filter.lift();
        isolated::run(seccomp_env::hand_down);
    }
    result
}

/// Gets ready for a filter, and heeds it from now on. There is none if the kernel could not read it.
#[cold]
fn announce(program: Option<usize>, is_for_all: bool) -> Option<&'static Filter> {
    // With it come the filters of earlier images.
    process::context();
    let is_guests = process::vfork_parent().is_some();
    let copy = || Some(Filter::new(program.map_or(Some(Vec::new()), read)?, is_guests));
    let filter = isolated::run(copy)??;
    if confined::prepare(filter) {
        learn_names(filter);
    }
    filter.impose(is_for_all, || {
        isolated::run(|| {
            if is_for_all {
                await_other_threads();
            }
            seccomp_env::hand_down();
        });
    });
    Some(filter)
}

fn read(program: usize) -> Option<Vec<Instruction>> {
    let [len, start] = peek::read::<[u64; 2]>(program)?;
    let len = Some(usize::from(len as u16)).filter(|&len| len <= libc::BPF_MAXINSNS as usize)?;
    let steps: Vec<_> = Reader::default().array(start as usize).take(len).collect();
    (len > 0 && steps.len() == len).then_some(steps)
}

/// Asks what can no longer be asked under `filter`: the working folder, and what each descriptor is.
fn learn_names(filter: &'static Filter) {
    // SAFETY: no call is made, and the path is a C string.
    unsafe { path::change_folder(c".".as_ptr().into(), || 0) };
    let may = |number| Outlook(Some(filter)).allows(number, &[seccomp::SOME_FD]);
    if ![libc::SYS_readlinkat, libc::SYS_fstat, libc::SYS_fcntl].into_iter().all(may) {
        for fd in isolated::run(sys::open_descriptors).unwrap_or_default() {
            Call::on(fd, Layer::POSIX);
        }
    }
    // The routine path reads the cycle counter without asking.
    if filter.is_strict() {
        Shard::update().inspect(|shard| shard.bindings.forget_routines());
    }
}

/// Waits until no other thread can be between the check of a system call and the call itself: each
/// is asleep, or has run for far longer than that takes.
fn await_other_threads() {
    const NANOS: u64 = 200_000;
    let read = |tid, name| {
        let text = dir::read_system_file(&format!("/proc/self/task/{tid}/{name}"), 512);
        String::from_utf8_lossy(&text).into_owned()
    };
    let is_busy = |tid| {
        let stat = read(tid, "stat");
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
    };
    let ran = |tid| read(tid, "schedstat").split(' ').next()?.parse::<u64>().ok();
    let others = sys::threads().into_iter().filter(|&tid| tid != ids::tid() && is_busy(tid));
    let busy: Vec<_> = others.map(|tid| (tid, ran(tid))).collect();
    let has_passed = |&(tid, then): &(u32, Option<u64>)| {
        !is_busy(tid) || then.zip(ran(tid)).is_some_and(|(then, now)| now > then + NANOS)
    };
    let left = core::cell::RefCell::new(busy);
    sys::wait_for(200, || {
        left.borrow_mut().retain(|thread| !has_passed(thread));
        left.borrow().is_empty()
    });
}
