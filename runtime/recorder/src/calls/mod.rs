//! What calls mean. A hook names the meaning and hands over the real call as a closure.
//!
//! The rules of everything here: the real call is made exactly once, and its result and `errno`
//! come back untouched. Nothing that must be undone is held across it, since the thread may be
//! cancelled in it, or a signal handler may jump out of it or fork in it. There is no lock, no
//! allocator, and no large buffer on the stack.

pub mod ahead;
mod array;
mod call;
mod close;
pub mod confine;
pub mod device;
mod ending;
pub mod exec;
mod fileless;
mod foreign;
pub mod handle;
mod lustre;
pub mod mapped;
pub mod meta;
pub mod network;
pub mod open;
pub mod path;
mod peers;
pub mod phase;
pub mod request;
mod reuse;
pub mod stream;
pub mod transfer;

use core::ffi::c_int;

use call::Routine;
pub use call::{Call, is_in_call};
pub use ending::{exiting, jumping, leaving};
use fileless::note_piping;
pub use fileless::{count, count_other};
pub use peers::wait_for_peers;

/// What a libc function returns.
pub trait Outcome: Copy {
    /// Whether it says that the call failed.
    fn failed(self) -> bool;

    /// The error, if it says that the call failed.
    #[inline(always)]
    fn error(self) -> Option<c_int> {
        self.failed().then(sys::errno)
    }
}

macro_rules! negative_is_failure {
    ($($int:ty),*) => {$(
        impl Outcome for $int {
            #[inline(always)]
            fn failed(self) -> bool {
                self < 0
            }
        }
    )*};
}

negative_is_failure!(i32, i64, isize);

/// Null, or the -1 of `mmap`.
impl<T> Outcome for *mut T {
    #[inline(always)]
    fn failed(self) -> bool {
        self.is_null() || self.addr() == usize::MAX
    }
}

/// The result of a function that returns its error number, as `posix_fallocate` does.
#[derive(Clone, Copy)]
pub struct ErrorNumber(pub c_int);

impl Outcome for ErrorNumber {
    fn failed(self) -> bool {
        self.0 != 0
    }

    fn error(self) -> Option<c_int> {
        self.failed().then_some(self.0)
    }
}
