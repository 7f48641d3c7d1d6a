//! The reduction's messages, over a communicator of the library's own, and the few that come first.
//!
//! A rank that has nothing to do sleeps rather than spins: the others may need its core, and the
//! last may be minutes away.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::ffi::c_int;
use core::sync::atomic::AtomicU8;

use delivery::membership::{Line, Word};
use delivery::reduce::Transport;

use crate::abi::{Handle, Library, Mpi, SUCCESS, Status};

/// A message goes as its length and then pieces of this size, so that a rank which has no memory
/// for it can still take it off the wire.
const PIECE: usize = 256 << 10;
const SPINS: u64 = 64;
const LONGEST_NAP_MICROS: u64 = 1000;

/// Where the pieces of such a message go, and words that come too late. It takes no memory until
/// then.
static SINK: [AtomicU8; PIECE] = [const { AtomicU8::new(0) }; PIECE];

/// A message on the job's communicator is the library's if it has this length, and a tag this far
/// below the highest. Jobs count their tags up from zero, and some use the very highest.
const WORD_TAG_BELOW_HIGHEST: c_int = 356;
const WORD_LEN: usize = 23;
/// Each of them, at the place of its number. A send may outlast its caller.
static WORDS: [[u8; WORD_LEN]; 3] = [[0; WORD_LEN], [1; WORD_LEN], [2; WORD_LEN]];

/// An MPI call failed.
pub struct Failed;

/// A communicator over all ranks.
#[derive(Clone, Copy)]
pub struct Messages {
    library: &'static Library,
    comm: Handle,
    /// The length of the last message, if there was no memory for it.
    lost: usize,
}

fn check(result: c_int) -> Result<(), Failed> {
    if result == SUCCESS { Ok(()) } else { Err(Failed) }
}

/// Waits for the request that `start` makes.
fn complete(mpi: &Mpi, start: impl FnOnce(*mut Handle) -> c_int) -> Result<(), Failed> {
    let (mut request, mut done) = (0, 0);
    check(start(&mut request))?;
    for round in 0u64.. {
        // SAFETY: the request is live until it is done.
        check(unsafe { mpi.PMPI_Test(&mut request, &mut done, &mut Status::default()) })?;
        if done != 0 {
            break;
        }
        if round > SPINS {
            sys::sleep((round - SPINS).min(LONGEST_NAP_MICROS));
        }
    }
    Ok(())
}

/// `MPI_COMM_WORLD`, before `MPI_Init` has returned to the job.
pub struct World {
    library: &'static Library,
    tag: c_int,
    discards: RefCell<Vec<Handle>>,
}

impl World {
    /// That of an MPI that has started.
    pub fn new(library: &'static Library) -> World {
        let (Library { abi, mpi }, mut highest, mut found) = (library, core::ptr::null(), 0);
        // SAFETY: MPI is running, and hands out the address of a number that it keeps.
        let highest = unsafe {
            mpi.PMPI_Comm_get_attr(abi.world, abi.highest_tag, &mut highest, &mut found);
            // No MPI has fewer.
            if found == 0 { i16::MAX.into() } else { *highest }
        };
        World { library, tag: highest - WORD_TAG_BELOW_HIGHEST, discards: RefCell::default() }
    }

    /// The receives that wait for late words. They are older than any of the job's, and so are
    /// matched first.
    pub fn into_discards(self) -> Vec<Handle> {
        self.discards.into_inner()
    }
}

/// Takes back the receives of [`World::into_discards`], as `MPI_Finalize` demands.
///
/// # Safety
/// It must be done only once.
pub unsafe fn cancel(Library { mpi, .. }: &Library, discards: &[Handle]) {
    for mut request in discards.iter().copied() {
        // SAFETY: the request is live until it is freed, and its buffer is static.
        unsafe {
            mpi.PMPI_Cancel(&mut request);
            forget(mpi, request);
        }
    }
}

/// Lets a request end by itself.
///
/// # Safety
/// It must be live, and its buffer static.
unsafe fn forget(mpi: &Mpi, mut request: Handle) {
    let mut done = 0;
    // SAFETY: the caller's promise.
    unsafe {
        if mpi.PMPI_Test(&mut request, &mut done, &mut Status::default()) == SUCCESS && done == 0 {
            mpi.PMPI_Request_free(&mut request);
        }
    }
}

impl Line for World {
    fn tell(&self, to: u32, word: Word) {
        let (Library { abi, mpi }, mut request) = (self.library, 0);
        let (buf, len, to) = (WORDS[word as usize].as_ptr(), WORD_LEN as c_int, to as c_int);
        // SAFETY: the bytes are static.
        unsafe {
            if mpi.PMPI_Isend(buf, len, abi.byte, to, self.tag, abi.world, &mut request) == SUCCESS
            {
                forget(mpi, request);
            }
        }
    }

    fn discard(&self, from: u32) {
        let (Library { abi, mpi }, mut discards, mut request) =
            (self.library, self.discards.borrow_mut(), 0);
        let (buf, len) =
            (SINK[discards.len() * WORD_LEN..].as_ptr().cast_mut().cast(), WORD_LEN as c_int);
        // SAFETY: the sink consists of cells, which nothing reads.
        let result = unsafe {
            mpi.PMPI_Irecv(buf, len, abi.byte, from as c_int, self.tag, abi.world, &mut request)
        };
        discards.extend(check(result).ok().map(|()| request));
    }

    fn hear(&self, from: u32) -> Option<Word> {
        let (Library { abi, mpi }, from) = (self.library, from as c_int);
        let (mut found, mut status, mut len, mut bytes) = (0, Status::default(), 0, [0; WORD_LEN]);
        // A rank without the library may be sending by now, so nothing is received unseen.
        // SAFETY: MPI is running, and fills in these locals.
        unsafe {
            mpi.PMPI_Iprobe(from, self.tag, abi.world, &mut found, &mut status);
            (found != 0).then(|| mpi.PMPI_Get_elements_x(&status, abi.byte, &mut len))?;
        }
        let (buf, len) = (bytes.as_mut_ptr(), (len == WORD_LEN as i64).then_some(len as c_int)?);
        // SAFETY: the bytes outlive the request.
        let receive = |request| unsafe {
            mpi.PMPI_Irecv(buf, len, abi.byte, from, self.tag, abi.world, request)
        };
        complete(mpi, receive).ok()?;
        [Word::Offer, Word::Yes, Word::No].into_iter().find(|&word| bytes == WORDS[word as usize])
    }
}

impl Messages {
    /// Makes the communicator. On the job's own, a rank that is still at work could take a message
    /// by a wildcard.
    pub fn open(library: &'static Library) -> Result<Messages, Failed> {
        let (Library { abi, mpi }, mut comm) = (library, 0);
        // SAFETY: MPI is running, and `comm` outlives the request.
        complete(mpi, |request| unsafe { mpi.PMPI_Comm_idup(abi.world, &raw mut comm, request) })?;
        // SAFETY: the communicator is new. A fault in it must not abort the job.
        unsafe { mpi.PMPI_Comm_set_errhandler(comm, abi.errors_return) };
        Ok(Messages { library, comm, lost: 0 })
    }

    /// Frees the communicator.
    pub fn close(mut self) -> Result<(), Failed> {
        // SAFETY: it is this one's own, and has no request left.
        check(unsafe { self.library.mpi.PMPI_Comm_free(&mut self.comm) })
    }

    fn put(&self, to: u32, bytes: &[u8]) -> Result<(), Failed> {
        let (buf, len) = (bytes.as_ptr(), bytes.len() as c_int);
        // An MPI may buffer any number of plain sends at a receiver that has not asked for them.
        let send = if bytes.len() == PIECE { Mpi::PMPI_Issend } else { Mpi::PMPI_Isend };
        let Library { abi, mpi } = self.library;
        // SAFETY: the bytes outlive the request.
        complete(mpi, |request| unsafe {
            send(mpi, buf, len, abi.byte, to as c_int, 0, self.comm, request)
        })
    }

    fn take(&self, from: u32, bytes: &mut [u8]) -> Result<(), Failed> {
        // SAFETY: the bytes are the caller's own.
        unsafe { self.take_into(from, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// # Safety
    /// `len` bytes at `buf` must be free to be written.
    unsafe fn take_into(&self, from: u32, buf: *mut u8, len: usize) -> Result<(), Failed> {
        let Library { abi, mpi } = self.library;
        // SAFETY: the caller's promise, and the request ends before this returns.
        complete(mpi, |request| unsafe {
            mpi.PMPI_Irecv(buf, len as c_int, abi.byte, from as c_int, 0, self.comm, request)
        })
    }
}

impl Transport for Messages {
    type Error = Failed;

    fn send(&mut self, to: u32, message: &[u8]) -> Result<(), Failed> {
        self.put(to, &(message.len() as u64).to_le_bytes())?;
        message.chunks(PIECE).try_for_each(|piece| self.put(to, piece))
    }

    fn receive(&mut self, from: u32) -> Result<Vec<u8>, Failed> {
        let mut len = [0; 8];
        self.take(from, &mut len)?;
        let len = u64::from_le_bytes(len) as usize;
        let mut message = Vec::new();
        self.lost = if message.try_reserve_exact(len).is_ok() { 0 } else { len };
        message.resize(len - self.lost, 0);
        message.chunks_mut(PIECE).try_for_each(|piece| self.take(from, piece))?;
        for _ in 0..self.lost.div_ceil(PIECE) {
            // SAFETY: the sink consists of cells, which nothing reads.
            unsafe { self.take_into(from, SINK.as_ptr().cast_mut().cast(), PIECE) }?;
        }
        Ok(message)
    }

    fn receive_into(&mut self, from: u32, room: &mut [u8]) -> Result<(), Failed> {
        self.take(from, &mut [0; 8])?;
        room.chunks_mut(PIECE).try_for_each(|piece| self.take(from, piece))
    }

    fn lost(&self) -> usize {
        self.lost
    }
}
