//! What `/proc` says of this process and its node.

use alloc::vec::Vec;
use core::ffi::c_int;

use crate::kernel::fd::{AsFd, AsRawFd, borrow};
use crate::{dir, kernel};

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

/// This process's descriptors. Without `/proc`, they are looked for among the first thousand
/// numbers.
pub fn open_descriptors() -> Vec<c_int> {
    let is_open = |&fd: &c_int| borrow(fd).is_some_and(|fd| kernel::fs::fcntl_getfl(fd).is_ok());
    match numbers_in(b"/proc/self/fd") {
        Some((all, own)) => all.into_iter().map(|fd| fd as c_int).filter(|&fd| fd != own).collect(),
        None => (0..1024).filter(is_open).collect(),
    }
}

/// This node's name.
pub fn host() -> alloc::string::String {
    let name = match kernel::process::uname() {
        Ok(names) => names.nodename.iter().map(|&it| it as u8).take_while(|&it| it != 0).collect(),
        Err(_) => dir::read_system_file("/proc/sys/kernel/hostname", 64),
    };
    alloc::string::String::from_utf8_lossy(name.trim_ascii_end()).into()
}
