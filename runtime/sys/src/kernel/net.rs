//! Questions about sockets, which change nothing.

use core::ffi::c_int;

use super::call::filled;
use super::fd::{AsFd, raw};
use super::io::Result;

/// The socket's protocol within its family.
pub fn protocol(fd: impl AsFd) -> Result<c_int> {
    let mut len = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: it is told the room, and this option is an `int`.
    unsafe {
        filled(|value: *mut c_int| {
            call!(
                SYS_getsockopt,
                raw(&fd),
                libc::SOL_SOCKET,
                libc::SO_PROTOCOL,
                value,
                &raw mut len
            )
        })
    }
}

/// It fails with `ENOTCONN` if the socket has no peer. Unlike `SO_ERROR`, this clears no error.
pub fn is_connected(fd: impl AsFd) -> Result<()> {
    let (mut address, mut len) = (0u16, size_of::<u16>() as libc::socklen_t);
    // SAFETY: it is told the room.
    unsafe { call!(SYS_getpeername, raw(&fd), &raw mut address, &raw mut len) }.map(drop)
}

/// How many bytes have come and are not read yet.
pub fn queued_bytes(fd: impl AsFd) -> Result<u64> {
    // SAFETY: this request stores an `int`.
    let bytes =
        unsafe { filled(|bytes: *mut c_int| call!(SYS_ioctl, raw(&fd), libc::FIONREAD, bytes)) };
    bytes.map(|bytes| bytes.max(0) as u64)
}
