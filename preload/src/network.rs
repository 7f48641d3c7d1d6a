//! Hooks of the network layer. `read`, `write` and their kin find their way there by the
//! descriptor.

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr;

use interpose::{hook, real};
use libc::{
    addrinfo, cmsghdr, epoll_event, fd_set, hostent, mmsghdr, msghdr, nfds_t, pollfd, size_t,
    ssize_t,
};
use logfile::Direction::{Read, Write};
use recorder::calls::network::{self, Resolved, look_up, transfer};
use recorder::calls::open::{forget, share_all};

/// Exports names whose calls reach a function with their return address as its sixth argument:
/// `name => function`. That tells which library is calling.
macro_rules! with_caller {
    ($($($name:ident)|+ => $function:ident,)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(crate::arch::asm_with_caller!(), sym $function)
        }
    )+)*};
}

with_caller! {
    connect | __connect => connecting,
    accept => accepting,
    accept4 => accepting_with_flags,
    getaddrinfo => resolving,
}

real! {
    fn real_connect = connect(fd: c_int, address: usize, len: c_uint) -> c_int;
    fn real_accept = accept(fd: c_int, address: usize, len: usize) -> c_int;
    fn real_accept4 = accept4(fd: c_int, address: usize, len: usize, flags: c_int) -> c_int;
    fn real_getaddrinfo = getaddrinfo(name: *const c_char, service: usize, hints: *const addrinfo, list: *mut *mut addrinfo) -> c_int;
}

unsafe extern "C" fn connecting(
    fd: c_int,
    address: usize,
    len: c_uint,
    _: usize,
    _: usize,
    caller: usize,
) -> c_int {
    // SAFETY: the caller keeps the C function's contract.
    let real = || unsafe { real_connect(fd, address, len) };
    network::connect(fd, (address, len as usize), caller, real)
}

unsafe extern "C" fn accepting(
    fd: c_int,
    address: usize,
    len: usize,
    _: usize,
    _: usize,
    caller: usize,
) -> c_int {
    // SAFETY: as above.
    network::accept(unsafe { real_accept(fd, address, len) }, caller)
}

unsafe extern "C" fn accepting_with_flags(
    fd: c_int,
    address: usize,
    len: usize,
    flags: c_int,
    _: usize,
    caller: usize,
) -> c_int {
    // SAFETY: as above.
    network::accept(unsafe { real_accept4(fd, address, len, flags) }, caller)
}

unsafe extern "C" fn resolving(
    name: *const c_char,
    service: usize,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
    _: usize,
    caller: usize,
) -> c_int {
    // SAFETY: as above. libc reads the hints too, and on success it has stored the list.
    unsafe {
        let found = |result| Resolved::List(if result == 0 { *list } else { ptr::null() });
        let is_numeric = hints.as_ref().is_some_and(|it| it.ai_flags & libc::AI_NUMERICHOST != 0);
        look_up(
            (name, is_numeric),
            Some(caller),
            || real_getaddrinfo(name, service, hints, list),
            found,
        )
    }
}

/// The entry of a reentrant look-up that has returned `result`.
///
/// # Safety
/// `entry` must be where that was told to store it.
unsafe fn stored(result: c_int, entry: *mut *mut hostent) -> Resolved {
    // SAFETY: the caller's promise.
    Resolved::Entry(if result == 0 { unsafe { *entry } } else { ptr::null() })
}

/// The bytes of the first `count` messages.
///
/// # Safety
/// The kernel must have sent or received so many.
unsafe fn bytes_of(first: *const mmsghdr, count: isize) -> isize {
    // SAFETY: the caller's promise.
    (0..count).map(|nth| unsafe { first.offset(nth).read_unaligned() }.msg_len as isize).sum()
}

/// The descriptors in a message that the kernel has accepted.
///
/// musl's lengths have 32 bits, beside padding that the job need not clear, and the kernel accepts
/// no longer ones from glibc.
unsafe fn each_passed(message: *const msghdr, mut visit: impl FnMut(c_int)) {
    const HEADER: usize = size_of::<cmsghdr>();
    // SAFETY: the kernel has read or written the message and its control data, and nothing beyond
    // their lengths is read.
    unsafe {
        let msghdr { msg_control, msg_controllen, .. } = message.read_unaligned();
        let (mut at, end) =
            (0, if msg_control.is_null() { 0 } else { msg_controllen as u32 as usize });
        while at + HEADER <= end {
            let header = msg_control.byte_add(at).cast::<cmsghdr>();
            let cmsghdr { cmsg_len, cmsg_level, cmsg_type } = header.read_unaligned();
            let len = (cmsg_len as u32 as usize).min(end - at);
            let Some(data) = len.checked_sub(HEADER) else { return };
            if (cmsg_level, cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let first = header.add(1).cast::<c_int>();
                (0..data / size_of::<c_int>())
                    .for_each(|nth| visit(first.add(nth).read_unaligned()));
            }
            at += len.next_multiple_of(size_of::<usize>());
        }
    }
}

/// The same for the first `count` of several messages.
unsafe fn each_passed_in(first: *const mmsghdr, count: isize, visit: impl Fn(c_int)) {
    // SAFETY: the caller's promise. Each starts with its `msghdr`.
    (0..count).for_each(|nth| unsafe { each_passed(first.offset(nth).cast(), &visit) });
}

hook! {
    fn gethostbyname(name: *const c_char) -> *mut hostent {
        look_up((name, false), None, || real(name), |entry| Resolved::Entry(entry))
    }

    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut hostent {
        look_up((name, false), None, || real(name, family), |entry| Resolved::Entry(entry))
    }

    fn gethostbyname_r(
        name: *const c_char, room: usize, buf: usize, len: size_t, entry: *mut *mut hostent, error: usize,
    ) -> c_int {
        look_up((name, false), None, || real(name, room, buf, len, entry, error), |result| stored(result, entry))
    }

    fn gethostbyname2_r(
        name: *const c_char, family: c_int, room: usize, buf: usize, len: size_t, entry: *mut *mut hostent, error: usize,
    ) -> c_int {
        look_up((name, false), None, || real(name, family, room, buf, len, entry, error), |result| stored(result, entry))
    }

    fn send | __send (fd: c_int, buf: *const c_void, len: size_t, flags: c_int) -> ssize_t {
        transfer(fd, Write, flags, || real(fd, buf, len, flags), |bytes| bytes)
    }

    fn sendto(fd: c_int, buf: *const c_void, len: size_t, flags: c_int, to: usize, to_len: c_uint) -> ssize_t {
        transfer(fd, Write, flags, || real(fd, buf, len, flags, to, to_len), |bytes| bytes)
    }

    fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> ssize_t {
        let result = transfer(fd, Write, flags, || real(fd, message, flags), |bytes| bytes);
        if result >= 0 {
            each_passed(message, |_| share_all());
        }
        result
    }

    fn sendmmsg(fd: c_int, first: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int {
        let real = || real(fd, first, count, flags) as isize;
        let sent = transfer(fd, Write, flags, real, |sent| bytes_of(first, sent));
        each_passed_in(first, sent, |_| share_all());
        sent as c_int
    }

    fn recv(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int) -> ssize_t {
        transfer(fd, Read, flags, || real(fd, buf, len, flags), |bytes| bytes)
    }

    fn __recv_chk(fd: c_int, buf: *mut c_void, len: size_t, room: size_t, flags: c_int) -> ssize_t {
        transfer(fd, Read, flags, || real(fd, buf, len, room, flags), |bytes| bytes)
    }

    fn recvfrom(fd: c_int, buf: *mut c_void, len: size_t, flags: c_int, from: usize, from_len: usize) -> ssize_t {
        transfer(fd, Read, flags, || real(fd, buf, len, flags, from, from_len), |bytes| bytes)
    }

    fn __recvfrom_chk(
        fd: c_int, buf: *mut c_void, len: size_t, room: size_t, flags: c_int, from: usize, from_len: usize,
    ) -> ssize_t {
        transfer(fd, Read, flags, || real(fd, buf, len, room, flags, from, from_len), |bytes| bytes)
    }

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> ssize_t {
        let result = transfer(fd, Read, flags, || real(fd, message, flags), |bytes| bytes);
        if result >= 0 {
            each_passed(message, forget);
        }
        result
    }

    fn recvmmsg(fd: c_int, first: *mut mmsghdr, count: c_uint, flags: c_int, timeout: usize) -> c_int {
        let real = || real(fd, first, count, flags, timeout) as isize;
        let received = transfer(fd, Read, flags, real, |received| bytes_of(first, received));
        each_passed_in(first, received, forget);
        received as c_int
    }

    fn poll | __poll (first: *mut pollfd, len: nfds_t, timeout: c_int) -> c_int {
        network::poll(first, len as usize, timeout != 0, || real(first, len, timeout))
    }

    fn __poll_chk(first: *mut pollfd, len: nfds_t, timeout: c_int, room: size_t) -> c_int {
        network::poll(first, len as usize, timeout != 0, || real(first, len, timeout, room))
    }

    fn ppoll(first: *mut pollfd, len: nfds_t, timeout: usize, mask: usize) -> c_int {
        network::poll(first, len as usize, true, || real(first, len, timeout, mask))
    }

    fn __ppoll_chk(first: *mut pollfd, len: nfds_t, timeout: usize, mask: usize, room: size_t) -> c_int {
        network::poll(first, len as usize, true, || real(first, len, timeout, mask, room))
    }

    fn select | __select (limit: c_int, read: *mut fd_set, write: *mut fd_set, other: usize, timeout: usize) -> c_int {
        network::select(limit, [read, write], || real(limit, read, write, other, timeout))
    }

    fn pselect(limit: c_int, read: *mut fd_set, write: *mut fd_set, other: usize, timeout: usize, mask: usize) -> c_int {
        network::select(limit, [read, write], || real(limit, read, write, other, timeout, mask))
    }

    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let result = real(epoll, operation, fd, event);
        if result == 0 && operation != libc::EPOLL_CTL_DEL {
            network::registered(epoll, fd, event.read_unaligned().u64);
        }
        result
    }

    fn epoll_wait(epoll: c_int, first: *mut epoll_event, room: c_int, timeout: c_int) -> c_int {
        network::epoll_wait(epoll, first, timeout != 0, || real(epoll, first, room, timeout))
    }

    fn epoll_pwait(epoll: c_int, first: *mut epoll_event, room: c_int, timeout: c_int, mask: usize) -> c_int {
        network::epoll_wait(epoll, first, timeout != 0, || real(epoll, first, room, timeout, mask))
    }

    fn epoll_pwait2(epoll: c_int, first: *mut epoll_event, room: c_int, timeout: usize, mask: usize) -> c_int {
        network::epoll_wait(epoll, first, true, || real(epoll, first, room, timeout, mask))
    }
}
