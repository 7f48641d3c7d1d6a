//! POSIX AIO. Every call from which the job can learn that a request has ended collects it.

use core::ffi::{c_int, c_void};

use aio::posix::{Block, Hooked, Purpose, collect, collect_list, settle, submit, submit_list};
use interpose::{Intercepted, Loaded, Name, Table, typed_routes};
use logfile::Direction::{Read, Write};

type List = *const *const Block;

/// The routes of its functions, which are in librt before glibc 2.34. A tool that stands in for
/// some is seen where it calls the real ones.
pub static ROUTES: Table =
    FUNCTIONS.only_in(|object| object.defines_all(&[c"aio_cancel", c"aio_fsync"]));

/// Which of the library's own calls pass the hooks.
fn hooked(call: &Intercepted<'_>) -> Hooked {
    let learn = |Loaded { object, .. }| {
        let [reads, syncs] = [c"pread", c"fsync"].map(|name| object.imports(Name::new(name)));
        Some(Hooked { reads, syncs })
    };
    // SAFETY: this is all that the handlers ask for.
    unsafe { call.library(learn) }.copied().unwrap_or(Hooked { reads: false, syncs: false })
}

const FUNCTIONS: Table = typed_routes! {
    |call, real|

    fn aio_read | aio_read64 (block: *const Block) -> c_int {
        submit(block, Purpose::Transfer(Read), hooked(call), || real(block))
    }

    fn aio_write | aio_write64 (block: *const Block) -> c_int {
        submit(block, Purpose::Transfer(Write), hooked(call), || real(block))
    }

    fn aio_fsync | aio_fsync64 (how: c_int, block: *const Block) -> c_int {
        submit(block, Purpose::Sync(how), hooked(call), || real(how, block))
    }

    fn lio_listio | lio_listio64 (mode: c_int, list: List, count: c_int, event: *mut c_void) -> c_int {
        submit_list(mode, list, count, hooked(call), || real(mode, list, count, event))
    }

    fn aio_error | aio_error64 (block: *const Block) -> c_int {
        let error = real(block);
        if error != libc::EINPROGRESS {
            collect(block);
        }
        error
    }

    fn aio_return | aio_return64 (block: *const Block) -> isize {
        collect(block);
        real(block)
    }

    fn aio_suspend | aio_suspend64 (list: List, count: c_int, timeout: *const c_void) -> c_int {
        let result = real(list, count, timeout);
        if result == 0 {
            collect_list(list, count);
        }
        result
    }

    fn aio_cancel | aio_cancel64 (fd: c_int, block: *const Block) -> c_int {
        let result = real(fd, block);
        // A cancelled request's notification may already have freed its block.
        if result >= 0 {
            settle(|other| other == fd);
        }
        result
    }
};
