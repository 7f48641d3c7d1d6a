//! Reading another process's segment from its file, which may be cut or damaged.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use secrets::Secrets;
use segment::arena::{self, Arena};
use segment::decode::{Reader, decode};
use segment::layout::{Header, MAGIC, flag, state};
use sys::dir::{self, Dir, Errno, File, Locked, Result};
use sys::kernel::fd::AsFd;
use sys::kernel::fs::OFlags;
use sys::kernel::io;
use xxhash_rust::xxh3::xxh3_64;

use super::Partial;

/// How the name of a segment ends.
pub const SEGMENT: &str = ".segment";

/// What a segment's header says.
pub(super) struct Peek {
    pub magic: u64,
    pub state: u32,
    flags: u32,
    pub pid: u32,
    pub chunks: usize,
}

pub(super) fn peek(file: &File) -> Result<Peek> {
    let mut bytes = [0; size_of::<Header>()];
    io::pread(file, &mut bytes, 0)?;
    let header: Header = zerocopy::transmute!(bytes);
    Ok(Peek {
        magic: header.magic.load(Relaxed),
        state: header.state.get(),
        flags: header.flags.load(Relaxed),
        pid: header.pid.get(),
        chunks: header.shared_chunks.load(Relaxed) as usize,
    })
}

/// Ends the segment in a rank's `folder` of the process `pid`, which is known to have exited
/// without doing so. It would otherwise pass for killed. One that `is_owed` gives its job a log in
/// any case.
pub fn mark_exited(folder: &Dir, pid: u32, is_owed: bool) {
    for name in folder.list(|name| name.ends_with(SEGMENT)).unwrap_or_default() {
        let is_it = |file: &File| {
            peek(file).is_ok_and(|of| (of.magic, of.state, of.pid) == (MAGIC, state::RUNNING, pid))
        };
        let Some(file) = folder.file(&name, OFlags::RDWR).ok().filter(is_it) else { continue };
        // A compaction may be trying its lock. One that stays locked is a namesake's, in another
        // namespace.
        let is_free_after = |micros| {
            sys::sleep(micros);
            Locked::alone(&file).is_some()
        };
        if core::iter::once(0).chain([200; 20]).any(is_free_after) {
            let write = |word: u32, at| _ = dir::write_at(&file, &word.to_ne_bytes(), at as u64);
            if let Some(header) = peek(&file).ok().filter(|_| is_owed) {
                write(header.flags | flag::OWED, offset_of!(Header, flags));
            }
            write(state::ENDED, offset_of!(Header, state));
        }
    }
}

/// A segment's origin as it is stored. It names the folder that the log goes to, so damage to it
/// must not pass unnoticed.
pub fn with_checksum(mut origin: Vec<u8>) -> Vec<u8> {
    origin.extend(xxh3_64(&origin).to_le_bytes());
    origin
}

fn has_sound_origin(view: &Arena) -> bool {
    let header = view.header();
    let len = header.origin_len.get() as usize;
    let stored = header.origin.get().and_then(|at| view.bytes_after(at.cast::<()>(), len));
    let parts = stored.and_then(<[u8]>::split_last_chunk);
    parts.is_some_and(|(origin, sum)| xxh3_64(origin) == u64::from_le_bytes(*sum))
}

/// A view of a segment whose origin is sound.
pub(super) fn sound_view(file: &File, chunks: usize) -> Option<Arena> {
    Arena::view(file.as_fd(), chunks).filter(has_sound_origin)
}

/// The same, of a file that is open for writing, for an onlooker that adds to it.
pub(super) fn writable_view(file: &File, chunks: usize) -> Option<Arena> {
    Arena::writable_view(file.as_fd(), chunks).filter(has_sound_origin)
}

/// A segment's data; none if it is damaged.
pub(super) fn read(folder: &Dir, name: &str, secrets: &Secrets) -> Result<Option<Partial>> {
    let file = folder.file(name, OFlags::RDONLY)?;
    let header = peek(&file)?;
    if header.magic != MAGIC {
        // Another release's layout is that release's to read.
        let is_segment = header.magic << 16 == MAGIC << 16;
        return if is_segment { Err(Errno::PROTO) } else { Ok(None) };
    }
    if header.chunks == 0 || arena::extent(header.chunks) > folder.size(name)? {
        return Ok(None);
    }
    let view = Arena::view(file.as_fd(), header.chunks).ok_or(Errno::NOMEM)?;
    Ok(has_sound_origin(&view).then(|| decode(&view, Reader::Survivor, secrets)).flatten())
}
