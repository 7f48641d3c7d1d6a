//! A file's kind and block size, which are kept with its name.

use logfile::Kind;

use crate::attributes::{Attributes, Storage};
use crate::calls::lustre;
use crate::segment::layout::{EXAMINED, Node, SPECIAL};
use crate::sys::kernel::fs::FileType;

/// What a `stat` says of a file.
#[derive(Clone, Copy)]
pub struct Facts {
    mode: u32,
    block: u64,
    /// Its file system, or zero.
    pub(in crate::calls) device: u64,
    storage: Option<Storage>,
}

impl From<&Attributes> for Facts {
    fn from(&Attributes { mode, block, device, storage, .. }: &Attributes) -> Facts {
        Facts { mode, block, device, storage }
    }
}

impl Facts {
    /// Those of a file with this type, block size and file system.
    #[inline]
    pub fn new(mode: u32, block: u64, device: u64) -> Facts {
        Facts { mode, block, device, storage: None }
    }

    /// The kind of a file whose calls are counted, or `SPECIAL`.
    pub(in crate::calls) fn kind(self) -> u8 {
        match FileType::from_raw_mode(self.mode) {
            FileType::RegularFile => Kind::FILE.0,
            FileType::Directory => Kind::DIRECTORY.0,
            FileType::BlockDevice => Kind::BLOCK_DEVICE.0,
            FileType::Symlink => Kind::UNEXAMINED.0,
            _ => SPECIAL,
        }
    }

    fn block_field(self) -> u32 {
        (self.block as u32).min(EXAMINED - 1) | EXAMINED
    }

    /// Whether they are kept with the name already.
    #[inline(always)]
    pub(in crate::calls) fn are_in(self, node: &Node) -> bool {
        (node.kind.get(), node.block.get()) == (self.kind(), self.block_field())
    }

    /// Keeps them with the name, so that opening it needs no further system call.
    pub(in crate::calls) fn note_in(self, node: &Node) {
        // Other threads read these at every open, so they are written only when they change.
        if self.kind() != Kind::UNEXAMINED.0 && !self.are_in(node) {
            node.kind.set(self.kind());
            node.block.set(self.block_field());
            if self.kind() == Kind::FILE.0 {
                lustre::note_file(node, self.device, self.storage);
            }
        }
    }
}
