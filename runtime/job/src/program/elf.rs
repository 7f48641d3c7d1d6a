//! Whether an ELF file is run by a loader that can take the library.

use sys::kernel::fd::BorrowedFd;
use sys::kernel::io;

const MACHINE: u16 = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 0x0800_0000;

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    field(bytes, at).map(u64::from_le_bytes)
}

/// Whether `file`, which starts with `head`, is a static program or one of 32 bits; none if that
/// does not show. For the isolated stack.
pub fn runs_without_library(file: BorrowedFd<'_>, head: &[u8]) -> Option<bool> {
    let half = |at| field(head, at).map(u16::from_le_bytes);
    let (class, kind) = (*head.strip_prefix(b"\x7fELF")?.first()?, half(16)?);
    if ![libc::ET_EXEC, libc::ET_DYN].contains(&kind) {
        return None;
    }
    if class != libc::ELFCLASS64 || half(18)? != MACHINE {
        return (class == libc::ELFCLASS32).then_some(true);
    }
    let (table, mut dynamic) = (head.get(word(head, 32)? as usize..)?, None);
    for at in (0..usize::from(half(56)?)).map(|index| index * size_of::<libc::Elf64_Phdr>()) {
        match u32::from_le_bytes(field(table, at)?) {
            libc::PT_INTERP => return Some(false),
            libc::PT_DYNAMIC => dynamic = Some(word(table, at + 8)?),
            _ => {}
        }
    }
    // The loader names no loader either, but it is a shared object.
    match dynamic.filter(|_| kind == libc::ET_DYN) {
        Some(offset) => is_marked_as_program(file, offset),
        None => Some(true),
    }
}

/// Whether the dynamic section at `offset` is that of a position-independent program.
fn is_marked_as_program(file: BorrowedFd<'_>, offset: u64) -> Option<bool> {
    let mut section = [0; 1024];
    let len = io::pread(file, &mut section, offset).ok()?;
    let entries = section[..len].chunks(16).map_while(|it| word(it, 0).zip(word(it, 8)));
    let flags = entries.take_while(|&(tag, _)| tag != 0).find(|&(tag, _)| tag == DT_FLAGS_1);
    Some(flags.is_some_and(|(_, flags)| flags & DF_1_PIE != 0))
}
