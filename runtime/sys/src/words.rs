//! Errors and users' text, as they stand in the library's messages.

use alloc::format;
use alloc::string::String;
use core::fmt;

use crate::kernel::io::Errno;

/// An error number in words. `strerror` may allocate, so the likely ones stand here.
pub struct Reason(pub Errno);

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Errno::ACCESS => "Permission denied",
            Errno::BADMSG => "It is damaged beyond use, or was lost to a kill",
            Errno::CANCELED => "The writer ran out of memory, or was killed",
            Errno::DQUOT => "Disk quota exceeded",
            Errno::FBIG => "File too large for the limit of `ulimit -f`",
            Errno::IO => "Input/output error",
            Errno::ISDIR => "Is a directory",
            Errno::LOOP => "Is a symbolic link",
            Errno::MFILE | Errno::NFILE => "Too many open files",
            Errno::NAMETOOLONG => "File name too long",
            Errno::NOENT => "No such file or directory",
            Errno::NOMEM => "Cannot allocate memory",
            Errno::NOSPC => "No space left on device",
            Errno::NOTDIR => "Not a directory",
            Errno::PERM => "Operation not permitted, or it belongs to another user",
            Errno::PROTO => {
                "It was written by another release of iolens, and is left for that to recover"
            }
            Errno::ROFS => "Read-only file system",
            Errno::TIMEDOUT => "Its file system does not answer",
            other => return write!(f, "error {}", other.raw_os_error()),
        })
    }
}

/// A user's text for a message: what could act on a terminal is escaped.
pub fn shown(text: &[u8]) -> String {
    let escape =
        |c: char| if c.is_control() { format!("{}", c.escape_default()) } else { c.into() };
    String::from_utf8_lossy(text).chars().map(escape).collect()
}
