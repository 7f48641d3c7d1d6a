//! A file's kind and block size, which are kept with its name.

use core::ffi::c_int;

use logfile::Kind;

use crate::calls::lustre;
use crate::segment::layout::{EXAMINED, Node, SPECIAL};
use crate::sys;
use crate::sys::kernel::fs::{self, FileType};

/// What a `stat` says of a file.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Its type and permissions.
    pub mode: u32,
    /// Its block size.
    pub block: u64,
    /// Its file system.
    pub device: u64,
}

impl From<&fs::Stat> for Facts {
    fn from(stat: &fs::Stat) -> Facts {
        Facts { mode: stat.st_mode, block: stat.st_blksize as u64, device: stat.st_dev }
    }
}

impl Facts {
    /// What the kernel says of a descriptor.
    pub(in crate::calls) fn of(fd: c_int) -> Option<Facts> {
        fs::fstat(sys::borrow(fd)?).ok().as_ref().map(Facts::from)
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

    /// Keeps them with the name, so that opening it needs no further system call.
    pub(in crate::calls) fn note_in(self, node: &Node) {
        let block = (self.block as u32).min(EXAMINED - 1) | EXAMINED;
        // Other threads read these at every open, so they are written only when they change.
        if self.kind() != Kind::UNEXAMINED.0
            && (node.kind.get(), node.block.get()) != (self.kind(), block)
        {
            node.kind.set(self.kind());
            node.block.set(block);
            if self.kind() == Kind::FILE.0 {
                lustre::note_file(node, self.device);
            }
        }
    }
}
