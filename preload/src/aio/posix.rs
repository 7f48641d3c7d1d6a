//! POSIX AIO. Every call from which the job can learn that a request has ended collects it.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{hook, next_imports};
use logfile::Direction::{Read, Write};
use recorder::calls::request::posix::{
    Block, Hooked, Purpose, collect, collect_list, settle, submit, submit_list,
};

type List = *const *const Block;

fn hooked() -> Hooked {
    const READS: u8 = 1;
    const SYNCS: u8 = 2;
    const KNOWN: u8 = 4;
    static FACTS: AtomicU8 = AtomicU8::new(0);
    // Relaxed: threads that race here store the same value.
    if FACTS.load(Relaxed) == 0 {
        let fact = |bit, name| if next_imports(c"aio_read", name) { bit } else { 0 };
        FACTS.store(KNOWN | fact(READS, c"pread") | fact(SYNCS, c"fsync"), Relaxed);
    }
    let facts = FACTS.load(Relaxed);
    Hooked { reads: facts & READS != 0, syncs: facts & SYNCS != 0 }
}

hook! {
    fn aio_read | aio_read64 (block: *const Block) -> c_int {
        submit(block, Purpose::Transfer(Read), hooked(), || real(block))
    }

    fn aio_write | aio_write64 (block: *const Block) -> c_int {
        submit(block, Purpose::Transfer(Write), hooked(), || real(block))
    }

    fn aio_fsync | aio_fsync64 (how: c_int, block: *const Block) -> c_int {
        submit(block, Purpose::Sync(how), hooked(), || real(how, block))
    }

    fn lio_listio | lio_listio64 (mode: c_int, list: List, count: c_int, event: *mut c_void) -> c_int {
        submit_list(mode, list, count, hooked(), || real(mode, list, count, event))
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
}
