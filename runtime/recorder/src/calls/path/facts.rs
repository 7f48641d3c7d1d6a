//! A file's kind and block size, which are kept with its name.

use logfile::Kind;
use segment::layout::{EXAMINED, Node, SPECIAL};
use sys::attributes::{Attributes, Storage};
use sys::kernel::fs::FileType;

use crate::calls::lustre;

/// What a `stat` says of a file.
#[derive(Clone, Copy)]
pub struct Facts {
    kind: u8,
    /// As in [`Node::block`].
    block: u32,
    /// Its file system, or zero.
    pub(in crate::calls) device: u64,
    pub(in crate::calls) storage: Option<Storage>,
}

impl From<&Attributes> for Facts {
    #[inline(always)]
    fn from(&Attributes { mode, block, device, storage, .. }: &Attributes) -> Facts {
        Facts { storage, ..Facts::new(mode, block, device) }
    }
}

/// The kind of anything but a regular file.
#[inline]
fn kind_of(mode: u32) -> u8 {
    match FileType::from_raw_mode(mode) {
        FileType::Directory => Kind::DIRECTORY.0,
        FileType::BlockDevice => Kind::BLOCK_DEVICE.0,
        FileType::Symlink => Kind::UNEXAMINED.0,
        _ => SPECIAL,
    }
}

impl Facts {
    /// Those of a file with this type, block size and file system.
    #[inline(always)]
    pub fn new(mode: u32, block: u64, device: u64) -> Facts {
        let kind = if mode & libc::S_IFMT == libc::S_IFREG { Kind::FILE.0 } else { kind_of(mode) };
        Facts { kind, block: (block as u32).min(EXAMINED - 1) | EXAMINED, device, storage: None }
    }

    /// The kind of a file whose calls are counted, or `SPECIAL`.
    #[inline(always)]
    pub(in crate::calls) fn kind(self) -> u8 {
        self.kind
    }

    /// Whether they are kept with the name already.
    #[inline(always)]
    pub(in crate::calls) fn are_in(self, node: &Node) -> bool {
        (node.kind.get(), node.block.get()) == (self.kind(), self.block)
    }

    /// Keeps them with the name, so that opening it needs no further system call.
    #[inline(always)]
    pub(in crate::calls) fn note_in(self, node: &Node) {
        // Other threads read these at every open, so they are written only when they change.
        if self.kind() != Kind::UNEXAMINED.0 && !self.are_in(node) {
            node.kind.set(self.kind());
            node.block.set(self.block);
            if self.kind() == Kind::FILE.0 {
                lustre::note_file(node, self.device, self.storage);
            }
        }
    }
}
