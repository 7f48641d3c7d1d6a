//! `syscall`, by which programs make the calls that their libc has no function for. Each counts as
//! its libc spelling does. libc's own functions do not come this way.

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use aio::{linux, uring};
use interpose::{find_next, hook, is_relayed, real};
use job::program::Program;
use libc::*;
use logfile::Counter::{
    Accesses, Advice, Fdatasyncs, Fsyncs, Listings, Mkdirs, Stats, Truncates, Unlinks,
};
use logfile::Direction::{Read, Write};
use logfile::Layer;
use recorder::calls::exec::Strings;
use recorder::calls::meta::{self, on_descriptor, on_path};
use recorder::calls::open::{Request, duplicate, share_all};
use recorder::calls::path::change_folder;
use recorder::calls::transfer::Position::{At, Current};
use recorder::calls::transfer::{copy, is_aligned, transfer};
use recorder::calls::{confine, is_in_call};
use recorder::process::{confined, vforking};

use crate::arch::numbers::{
    SYS_access, SYS_creat, SYS_dup2, SYS_fork, SYS_getdents, SYS_io_pgetevents, SYS_lstat,
    SYS_mkdir, SYS_open, SYS_pipe, SYS_rename, SYS_renameat, SYS_rmdir, SYS_stat,
    SYS_sync_file_range, SYS_unlink, SYS_vfork,
};
use crate::posix::descriptor::{closing, closing_range, controlling, fresh, fresh_pair};
use crate::posix::mapping::{advising, inner_mapping, unmapping};
use crate::posix::open::{described, opening};
use crate::posix::stat::{stating, stating_extended};
use crate::posix::transfer::{all_aligned, began, position};
use crate::process::{before_fork, exit_now, replacing};

/// What is done with a call, by its number. Zero sends it straight on.
static ROUTES: [u8; NUMBERS] = routes();
const NUMBERS: usize = 512;
const COUNT: u8 = 1;
const PREPARE: u8 = 2;

/// The real function, once `prepare` has found it.
static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

real! {
    fn forward = syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long;
}

const fn routes() -> [u8; NUMBERS] {
    const fn mark(routes: &mut [u8; NUMBERS], mut numbers: &[c_long], route: u8) {
        while let [number, rest @ ..] = numbers {
            if *number < crate::arch::NO_SUCH_CALL {
                routes[*number as usize] = route;
            }
            numbers = rest;
        }
    }
    let mut routes = [0; NUMBERS];
    mark(&mut routes, COUNTED, COUNT);
    mark(&mut routes, &[SYS_fork, SYS_vfork, SYS_clone, SYS_clone3, SYS_exit], PREPARE);
    routes
}

/// Calls that are not counted reach the real function by a jump, with their arguments and stack
/// untouched: `futex` is hot, and `clone`, `vfork` and `rt_sigreturn` cannot be made from a frame.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall() {
    core::arch::naked_asm!(
        crate::arch::asm_syscall!(),
        numbers = const NUMBERS,
        count = const COUNT,
        routes = sym ROUTES,
        next = sym NEXT,
        counted = sym counted,
        prepare = sym prepare,
    )
}

/// Does what must come before a call that makes a process or ends a thread, and returns the real function.
extern "C" fn prepare(number: c_int, flags: c_int) -> *mut c_void {
    const BORROWS_MEMORY: c_int = CLONE_VM | CLONE_VFORK;
    let number = c_long::from(number);
    if number == SYS_exit {
        confined::is_only_thread().then(exit_now);
    } else if number == SYS_vfork || number == SYS_clone && flags & BORROWS_MEMORY == BORROWS_MEMORY
    {
        vforking();
        share_all();
    } else if number == SYS_clone && flags & CLONE_VM != 0 {
        sys::reclaimer::note_clone(flags);
        share_all();
    } else if ROUTES.get(number as usize) == Some(&PREPARE) {
        before_fork();
    }
    // Relaxed: the address is all that is published, and every lookup gives the same one.
    if NEXT.load(Relaxed).is_null() {
        NEXT.store(find_next(c"syscall").map_or(forward as _, ptr::NonNull::as_ptr), Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Whether this is another preload carrying out a call that a hook is already counting.
fn is_relay(number: c_long) -> bool {
    let stands_in = || {
        is_relayed(
            &[
                c"read",
                c"write",
                c"pread",
                c"pread64",
                c"pwrite",
                c"pwrite64",
                c"open",
                c"open64",
                c"close",
                c"fsync",
            ],
            c"syscall",
        )
    };
    ![SYS_exit_group, SYS_execve, SYS_prctl, SYS_seccomp].contains(&number)
        && is_in_call(Layer::POSIX)
        && stands_in()
}

unsafe extern "C" fn counted(
    number: c_int,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let number = c_long::from(number);
    // SAFETY: the caller keeps the system call's contract.
    unsafe {
        let real = || forward(number, a, b, c, d, e, f);
        if is_relay(number) { real() } else { meaning(number, [a, b, c, d, e, f], real) }
    }
}

/// Declares what each number means, and from that the list of numbers.
macro_rules! meanings {
    (|$real:ident| $($($number:ident)|+ ($($argument:ident: $type:ty),*) => $meaning:expr,)*) => {
        const COUNTED: &[c_long] = &[$($($number,)+)*];

        /// Counts `real`, which does what the system call with this number and these arguments does.
        ///
        /// # Safety
        /// The arguments must keep the system call's contract.
        #[allow(non_upper_case_globals, clippy::macro_metavars_in_unsafe)]
        pub unsafe fn meaning(number: c_long, words: [usize; 6], $real: impl Fn() -> c_long + Copy) -> c_long {
            // SAFETY: the caller's promise. A pointer is read only once the kernel has accepted it.
            unsafe {
                match number {
                    $($($number)|+ => {
                        let [$($argument,)* ..] = words;
                        $(let $argument = $argument as $type;)*
                        ($meaning) as c_long
                    })*
                    _ => $real(),
                }
            }
        }
    };
}

type Text = *const c_char;
type Buffer = *const u8;
type Vector = *const iovec;
type Offset = *const off_t;

meanings! { |real|
    SYS_read(fd: c_int, buf: Buffer) => transfer(fd, Read, Current, || is_aligned(buf), || real() as _),
    SYS_write(fd: c_int, buf: Buffer) => transfer(fd, Write, Current, || is_aligned(buf), || real() as _),
    SYS_pread64(fd: c_int, buf: Buffer, _len: usize, at: off_t) =>
        transfer(fd, Read, At(at), || is_aligned(buf), || real() as _),
    SYS_pwrite64(fd: c_int, buf: Buffer, _len: usize, at: off_t) =>
        transfer(fd, Write, At(at), || is_aligned(buf), || real() as _),
    SYS_readv(fd: c_int, vector: Vector, count: c_int) =>
        transfer(fd, Read, Current, || all_aligned(vector, count), || real() as _),
    SYS_writev(fd: c_int, vector: Vector, count: c_int) =>
        transfer(fd, Write, Current, || all_aligned(vector, count), || real() as _),
    SYS_preadv(fd: c_int, vector: Vector, count: c_int, at: off_t) =>
        transfer(fd, Read, At(at), || all_aligned(vector, count), || real() as _),
    SYS_pwritev(fd: c_int, vector: Vector, count: c_int, at: off_t) =>
        transfer(fd, Write, At(at), || all_aligned(vector, count), || real() as _),
    SYS_preadv2(fd: c_int, vector: Vector, count: c_int, at: off_t) =>
        transfer(fd, Read, position(at, 0), || all_aligned(vector, count), || real() as _),
    // The kernel takes the offset in two words, of which a 64-bit one ignores the second.
    SYS_pwritev2(fd: c_int, vector: Vector, count: c_int, at: off_t, _high: usize, flags: c_int) =>
        transfer(fd, Write, position(at, flags), || all_aligned(vector, count), || real() as _),
    SYS_copy_file_range | SYS_splice(from: c_int, from_at: Offset, to: c_int, to_at: Offset) =>
        copy([from, to], |bytes| [began(from_at, bytes), began(to_at, bytes)], || real() as _),
    SYS_sendfile(to: c_int, from: c_int, at: Offset) =>
        copy([from, to], |bytes| [began(at, bytes), Current], || real() as _),

    SYS_open(path: Text, flags: c_int, mode: u32) => opening(Request::new(path, flags, mode), || real() as _),
    SYS_creat(path: Text, mode: u32) =>
        opening(Request::new(path, O_CREAT | O_WRONLY | O_TRUNC, mode), || real() as _),
    SYS_openat(folder: c_int, path: Text, flags: c_int, mode: u32) =>
        opening(Request::new((folder, path), flags, mode), || real() as _),
    SYS_openat2(folder: c_int, path: Text, how: usize) => opening(described(folder, path, how), || real() as _),
    SYS_close(fd: c_int) => closing(fd, real),
    SYS_close_range(first: c_uint, last: c_uint, flags: c_uint) => closing_range(first, last, flags, real),
    SYS_dup | SYS_dup2 | SYS_dup3(old: c_int) => duplicate(old, || real() as _),
    SYS_fcntl(fd: c_int, command: c_int, argument: usize) => controlling(fd, command, argument, || real() as _),
    SYS_lseek(fd: c_int) => meta::seek(fd, real),
    SYS_pipe | SYS_pipe2(pair: *mut c_int) => fresh_pair(real() as _, pair),
    SYS_memfd_create | SYS_socket | SYS_accept | SYS_accept4 | SYS_eventfd2 | SYS_epoll_create1
        | SYS_pidfd_open | SYS_pidfd_getfd | SYS_open_by_handle_at() => fresh(real() as _),

    SYS_stat | SYS_lstat(path: Text, buffer: *mut stat) => stating(path, buffer, real),
    SYS_newfstatat(folder: c_int, path: Text, buffer: *mut stat) => stating((folder, path), buffer, real),
    SYS_statx(folder: c_int, path: Text, _flags: c_int, _mask: c_uint, buffer: *mut statx) =>
        stating_extended((folder, path), buffer, real),
    SYS_fstat(fd: c_int) => on_descriptor(fd, &[(Stats, 1)], real),
    SYS_fsync | SYS_syncfs(fd: c_int) => meta::sync(fd, Fsyncs, real),
    SYS_fdatasync | SYS_sync_file_range(fd: c_int) => meta::sync(fd, Fdatasyncs, real),
    SYS_rename(old: Text, new: Text) => meta::rename(old, new, 0, real),
    SYS_renameat(old_folder: c_int, old: Text, new_folder: c_int, new: Text) =>
        meta::rename((old_folder, old), (new_folder, new), 0, real),
    SYS_renameat2(old_folder: c_int, old: Text, new_folder: c_int, new: Text, flags: c_uint) =>
        meta::rename((old_folder, old), (new_folder, new), flags, real),
    SYS_linkat(old_folder: c_int, old: Text, new_folder: c_int, new: Text) =>
        meta::link((old_folder, old).into(), (new_folder, new).into(), real),
    SYS_unlink | SYS_rmdir(path: Text) => on_path(path, Unlinks, real),
    SYS_unlinkat(folder: c_int, path: Text) => on_path((folder, path), Unlinks, real),
    SYS_mkdir(path: Text) => on_path(path, Mkdirs, real),
    SYS_mkdirat(folder: c_int, path: Text) => on_path((folder, path), Mkdirs, real),
    SYS_access(path: Text) => on_path(path, Accesses, real),
    SYS_faccessat | SYS_faccessat2(folder: c_int, path: Text) => on_path((folder, path), Accesses, real),
    SYS_truncate(path: Text) => on_path(path, Truncates, real),
    SYS_ftruncate | SYS_fallocate(fd: c_int) => on_descriptor(fd, &[(Truncates, 1)], real),
    SYS_fadvise64 | SYS_readahead(fd: c_int) => on_descriptor(fd, &[(Advice, 1)], real),
    SYS_getdents | SYS_getdents64(fd: c_int) => on_descriptor(fd, &[(Listings, 1)], real),
    SYS_chdir(path: Text) => change_folder(path.into(), || real() as _),
    SYS_fchdir(fd: c_int) => change_folder((fd, c".".as_ptr()).into(), || real() as _),
    SYS_mmap(_address: usize, len: usize, access: c_int, flags: c_int, fd: c_int, at: off_t) =>
        inner_mapping(len, (access, flags), fd, at, || real() as _),
    SYS_munmap(address: usize, len: usize) => unmapping(address, len, real),
    SYS_madvise(address: usize, _len: usize, advice: c_int) => advising(address, advice, real),
    SYS_msync(address: usize) => recorder::calls::mapped::sync(address, real),

    SYS_execve(path: Text, arguments: usize, environment: Strings) =>
        replacing(Program::path(path), environment, |passed| {
            forward(SYS_execve, path as _, arguments, passed as _, 0, 0, 0)
        }),
    SYS_execveat(folder: c_int, path: Text, arguments: usize, environment: Strings, flags: c_int) =>
        replacing(Program::relative(folder, path, flags), environment, |passed| {
            forward(SYS_execveat, folder as _, path as _, arguments, passed as _, flags as _, 0)
        }),
    SYS_exit_group() => {
        exit_now();
        real()
    },
    SYS_wait4(which: pid_t, _status: usize, options: c_int) => {
        confined::awaiting_children(which == -1, options);
        real()
    },
    SYS_waitid(kind: idtype_t, _which: id_t, _info: usize, options: c_int) => {
        confined::awaiting_children(kind == P_ALL, options);
        real()
    },
    SYS_prctl(option: c_int, mode: usize, program: usize) => confine::prctl(option, mode, program, real),
    SYS_seccomp(operation: u32, flags: u32, program: usize) => confine::seccomp(operation, flags, program, real),

    SYS_io_setup(_events: usize, place: usize) => on_success(real(), |_| linux::created(place)),
    SYS_io_destroy(context: usize) => forward(SYS_io_destroy, linux::destroying(context), 0, 0, 0, 0, 0),
    SYS_io_submit(context: usize, count: i64, list: usize) => linux::submit(context, count, list, real),
    SYS_io_getevents | SYS_io_pgetevents(context: usize, _least: i64, _most: i64, events: usize) =>
        linux::reap(context, events, real),
    SYS_io_uring_setup(_entries: u32, params: usize) => on_success(real(), |ring| uring::created(ring, params)),
    SYS_io_uring_enter(ring: c_int, count: u32, _least: u32, flags: u32) => uring::enter(ring, count, flags, real),
    SYS_io_uring_register(ring: c_int, opcode: u32, argument: usize, count: u32) =>
        uring::register(ring, opcode, argument, count, real),
}

hook! {
    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
        confine::prctl(option, a, b, || real(option, a, b, c, d).into()) as c_int
    }
}

fn on_success(result: c_long, follow: impl FnOnce(c_int)) -> c_long {
    if result >= 0 {
        follow(result as c_int);
    }
    result
}
