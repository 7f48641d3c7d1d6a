//! The file: a header, then tagged zstd sections, each under a checksum.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd_safe::{CCtx, DCtx};

use crate::{Error, wire};

/// The first bytes of every log.
pub const MAGIC: [u8; 8] = *b"\x89IOLENS\n";
/// The highest format version that this release writes and reads.
pub const VERSION: u32 = 2;

const HEADER_SIZE: usize = 24;
const SECTION_HEADER_SIZE: usize = 16;
/// No section unpacks to more, so a forged size cannot claim the machine's memory.
const SECTION_LIMIT: u32 = 64 << 20;
/// What a file may unpack to in all: this, and [`EXPANSION`] times its own size.
const ALLOWANCE: u64 = 256 << 20;
const EXPANSION: u64 = 1024;
const ZSTD_LEVEL: i32 = 1;
/// `ZSTD_error_memory_allocation`, as a call returns it.
const ZSTD_NO_MEMORY: usize = 64usize.wrapping_neg();

/// Up to this many bytes are stored as they are. Setting zstd up would take a short process longer
/// than all else that it does for its log, and would save it a few dozen bytes.
const PLAIN_LIMIT: usize = 1 << 10;
/// How a zstd frame starts that has no checksum and a window of [`PLAIN_LIMIT`] bytes (RFC 8878).
const PLAIN_FRAME: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0];

/// What a section holds.
pub type Tag = [u8; 4];

/// A section's contents, compressed. Clones share them, so a copy of a profile costs no memory.
#[derive(Clone, Debug)]
pub struct Block {
    packed: Arc<[u8]>,
    size: u32,
}

/// Makes blocks. It keeps zstd's memory from one to the next, since fresh pages cost more than the
/// compression does.
#[derive(Default)]
pub(crate) struct Packer {
    zstd: Option<CCtx<'static>>,
    packed: Vec<u8>,
}

impl Packer {
    pub fn pack(&mut self, bytes: &[u8]) -> Block {
        if bytes.len() <= PLAIN_LIMIT {
            let frame = [&PLAIN_FRAME[..], &raw_block_header(bytes.len()), bytes].concat();
            return Block { packed: frame.into(), size: bytes.len() as u32 };
        }
        let bound = zstd_safe::compress_bound(bytes.len());
        if self.packed.len() < bound {
            // The next block may be a row longer.
            self.packed = alloc::vec![0; bound + bound / 8];
        }
        let zstd = self.zstd.get_or_insert_with(CCtx::create);
        let len = zstd.compress(&mut self.packed[..], bytes, ZSTD_LEVEL);
        let packed = self.packed[..len.expect("no memory to compress in")].into();
        Block { packed, size: bytes.len() as u32 }
    }
}

impl Block {
    pub(crate) fn size(&self) -> u64 {
        self.size.into()
    }

    pub(crate) fn packed_size(&self) -> u64 {
        self.packed.len() as u64
    }

    /// Puts its contents in the place of `bytes`. A caller that has more blocks keeps `zstd`.
    pub(crate) fn unpack(
        &self,
        bytes: &mut Vec<u8>,
        zstd: &mut Option<DCtx<'static>>,
    ) -> Result<(), Error> {
        let size = self.size as usize;
        if let Some(block) = self.packed.strip_prefix(&PLAIN_FRAME)
            && let Some(plain) = block.strip_prefix(&raw_block_header(size))
            && plain.len() == size
        {
            bytes.clear();
            bytes.extend_from_slice(plain);
            return Ok(());
        }
        if bytes.capacity() < size {
            // Fresh zeros cost nothing until they are written, should the size be a false claim.
            *bytes = alloc::vec![0; size + size.min(1 << 20) / 8];
        }
        bytes.resize(size, 0);
        match zstd.get_or_insert_with(DCtx::create).decompress(&mut bytes[..], &self.packed) {
            Ok(len) if len == size => Ok(()),
            // A caller may discard what is damaged, so a want of memory must not pass for that.
            Err(ZSTD_NO_MEMORY) => panic!("no memory to decompress in"),
            _ => {
                bytes.clear();
                Err(Error::Damaged("a section does not decompress"))
            }
        }
    }

    fn unpacked(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.unpack(&mut bytes, &mut None).map(|()| bytes)
    }

    /// A section that holds one value.
    pub fn of(value: &impl Serialize) -> Block {
        let mut bytes = Vec::new();
        wire::put_value(&mut bytes, value);
        Packer::default().pack(&bytes)
    }

    /// The value at the section's start. A later release may have put more after it.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T, Error> {
        wire::take_value(&mut &self.unpacked()?[..])
    }
}

/// The header of a zstd frame's last block, if that holds `size` bytes as they are.
fn raw_block_header(size: usize) -> [u8; 3] {
    let [low, middle, high, ..] = (size << 3 | 1).to_le_bytes();
    [low, middle, high]
}

/// Hands the bytes of a file with these sections to `sink`, piece by piece.
pub fn write<E>(
    sections: &[(Tag, &Block)],
    sink: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    write_as(VERSION, sections, sink)
}

pub(crate) fn write_as<E>(
    version: u32,
    sections: &[(Tag, &Block)],
    mut sink: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let length: usize = sections.iter().map(|(_, b)| SECTION_HEADER_SIZE + b.packed.len()).sum();
    // A file system likes large pieces, but for a small log their fresh pages would cost more.
    let piece = (length / 16).clamp(32 << 10, 1 << 20);
    let mut out = Vec::with_capacity(piece.min(HEADER_SIZE + length));
    out.extend(header_as(version, (HEADER_SIZE + length) as u64));
    for (tag, block) in sections {
        if out.len() + SECTION_HEADER_SIZE + block.packed.len() > piece {
            sink(&out)?;
            out.clear();
        }
        put_section(&mut out, *tag, block);
    }
    sink(&out)
}

/// The header of a file of `length` bytes. One that has had sections appended needs a new one.
pub fn header(length: u64) -> Vec<u8> {
    header_as(VERSION, length)
}

/// The same for a file that needs only an earlier `version`.
pub fn header_as(version: u32, length: u64) -> Vec<u8> {
    let mut out = [&MAGIC[..], &version.to_le_bytes(), &length.to_le_bytes()].concat();
    out.extend(checksum(&out, &[]).to_le_bytes());
    out
}

pub(crate) fn put_section(out: &mut Vec<u8>, tag: Tag, block: &Block) {
    let packed_size = block.packed.len() as u32;
    let head = [tag, packed_size.to_le_bytes(), block.size.to_le_bytes()];
    out.extend(head.as_flattened());
    out.extend(checksum(head.as_flattened(), &block.packed).to_le_bytes());
    out.extend_from_slice(&block.packed);
}

/// Checks the header, and then yields each section whose checksum holds.
pub fn read(file: &[u8]) -> Result<impl Iterator<Item = Result<(Tag, Block), Error>>, Error> {
    let mut rest = check_header(file)?;
    let mut room = ALLOWANCE + EXPANSION * file.len() as u64;
    Ok(core::iter::from_fn(move || {
        let section = (!rest.is_empty()).then(|| take_section(&mut rest))?;
        let section = section.and_then(|(tag, block)| {
            room = room.checked_sub(block.size.into()).ok_or(Error::Excessive)?;
            Ok((tag, block))
        });
        if section.is_err() {
            rest = &[];
        }
        Some(section)
    }))
}

/// The first section, given the first bytes of a file as far as that section's end.
pub(crate) fn first_section(start: &[u8]) -> Result<(Tag, Block), Error> {
    declared_length(start)?;
    take_section(&mut &start[HEADER_SIZE..])
}

/// The first section with one of `tags`, given the first bytes of a file as far as its end.
pub(crate) fn early_section(start: &[u8], tags: &[Tag]) -> Result<(Tag, Block), Error> {
    declared_length(start)?;
    let mut rest = &start[HEADER_SIZE..];
    loop {
        match take_section(&mut rest)? {
            (tag, block) if tags.contains(&tag) => return Ok((tag, block)),
            _ => {}
        }
    }
}

/// Checks the header, given a file or its first bytes, and returns the length that it declares.
pub fn declared_length(file: &[u8]) -> Result<u64, Error> {
    if file.is_empty() {
        return Err(Error::Empty);
    }
    if file.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
        return Err(Error::Foreign);
    }
    let header = file.get(..HEADER_SIZE).ok_or(Error::CutInHeader(file.len() as u64))?;
    if checksum(&header[..20], &[]) != word(header, 20) {
        return Err(Error::Damaged("the header's checksum is wrong"));
    }
    if word(header, 8) > VERSION {
        return Err(Error::Newer(word(header, 8)));
    }
    Ok(u64::from(word(header, 12)) | u64::from(word(header, 16)) << 32)
}

fn check_header(file: &[u8]) -> Result<&[u8], Error> {
    let (have, want) = (file.len() as u64, declared_length(file)?);
    match have.cmp(&want) {
        core::cmp::Ordering::Less => Err(Error::Cut { have, want }),
        core::cmp::Ordering::Greater => Err(Error::Damaged("more bytes follow its end")),
        core::cmp::Ordering::Equal => Ok(&file[HEADER_SIZE..]),
    }
}

pub(crate) fn take_section(rest: &mut &[u8]) -> Result<(Tag, Block), Error> {
    const OVERRUN: Error = Error::Damaged("a section runs past the end");
    let head = rest.split_off(..SECTION_HEADER_SIZE).ok_or(OVERRUN)?;
    let packed = rest.split_off(..word(head, 4) as usize).ok_or(OVERRUN)?;
    if checksum(&head[..12], packed) != word(head, 12) {
        return Err(Error::Damaged("a section's checksum is wrong"));
    }
    let size = word(head, 8);
    if size > SECTION_LIMIT {
        return Err(Error::Damaged("a section claims more than 64 MiB"));
    }
    Ok((word(head, 0).to_le_bytes(), Block { packed: packed.into(), size }))
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn checksum(head: &[u8], body: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(head);
    crc.update(body);
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_sections_are_frames_that_zstd_itself_reads() {
        for size in [0, 1, 255, 256, PLAIN_LIMIT, PLAIN_LIMIT + 1] {
            let bytes: Vec<u8> = (0..size).map(|at| at as u8).collect();
            let (block, mut read) = (Packer::default().pack(&bytes), alloc::vec![0; size]);
            assert_eq!(zstd_safe::decompress(&mut read[..], &block.packed), Ok(size));
            assert_eq!((&read, &block.unpacked().unwrap()), (&bytes, &bytes));
        }
    }
}
