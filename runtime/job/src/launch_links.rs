//! The links by which a job's nodes agree on what no launcher tells them: which launch they are of,
//! which dated folder has its log, and which of them are profiled.
//!
//! They lie in `.launches-UID`, above any dated folder. Each is found by its name, and only one
//! node can make it. A cached "no such file" does no harm, since the making then fails at the
//! server. All of this may hang, and so is for [`deadline::run`](sys::deadline::run).

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sys::dir::{Dir, Errno, File, Result};
use sys::kernel::fs::{self, AtFlags, Mode, OFlags};

use super::Destination;

/// The open folder of links.
pub struct LaunchLinks {
    parent: Dir,
    links: File,
}

fn name() -> String {
    format!(".launches-{}", sys::uid())
}

fn enter(parent: &Dir) -> Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name(), flags, Mode::empty())
}

/// Whether no other user can write in the folder.
fn is_private(parent: &Dir, folder: &File) -> Result<bool> {
    let stat = fs::fstat(folder)?;
    let open = stat.st_mode & 0o022;
    if stat.st_uid == sys::uid() && open == 0 {
        return Ok(true);
    }
    parent.private_rights().map(|(owner, mode)| stat.st_uid == owner && open & !mode == 0)
}

impl LaunchLinks {
    /// That of a job, made if need be.
    pub fn open(destination: &Destination) -> Result<LaunchLinks> {
        let inside = |path| {
            let parent = Dir::make_for(path, &destination.terms.sharing)?;
            let links = match enter(&parent) {
                Err(Errno::NOENT) => match parent.make_private(&name()) {
                    Ok(_) | Err(Errno::PERM) => enter(&parent),
                    Err(error) => Err(error),
                },
                other => other,
            }?;
            is_private(&parent, &links)?.then_some(LaunchLinks { parent, links }).ok_or(Errno::PERM)
        };
        let (undated, dated) = destination.split();
        match inside(undated) {
            // A site may let its users write only in the dated folders.
            Err(Errno::ACCESS | Errno::PERM) if !dated.is_empty() => inside(&destination.folder),
            other => other,
        }
    }

    /// Makes NFS forget the names that it did not find, which it does when their folder is opened.
    pub fn refresh(&self) {
        let _ = enter(&self.parent);
    }

    /// The type of its file system.
    pub fn file_system(&self) -> Result<u32> {
        Ok(fs::fstatfs(&self.links)?.f_type as u32)
    }

    /// What the link holds, if it is there.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match fs::readlinkat(&self.links, name, Vec::new()) {
            Err(Errno::NOENT) => Ok(None),
            other => Ok(Some(other?.into_bytes())),
        }
    }

    /// The same for one that holds `N` numbers.
    pub fn numbers<const N: usize>(&self, name: &str) -> Result<Option<[u64; N]>> {
        Ok(self.read(name)?.map(|text| {
            let text = String::from_utf8_lossy(&text);
            let mut words = text.split(' ');
            core::array::from_fn(|_| words.next().and_then(|word| word.parse().ok()).unwrap_or(0))
        }))
    }

    /// Makes the link, unless it is there.
    pub fn offer(&self, name: &str, text: &[u8]) -> Result<()> {
        match fs::symlinkat(text, &self.links, name) {
            Err(Errno::EXIST) => {
                self.refresh();
                Ok(())
            }
            other => other,
        }
    }

    /// Removes the link, if it is there.
    pub fn remove(&self, name: &str) {
        let _ = fs::unlinkat(&self.links, name, AtFlags::empty());
    }
}

impl Destination {
    /// The folder's path before its first dated component, and from there on.
    fn split(&self) -> (&[u8], &[u8]) {
        let path = &self.folder[..];
        let mut starts = (1..path.len()).filter(|&at| path[at - 1] == b'/' && path[at] != b'/');
        let first_dated = self.terms.sharing.components.start as usize;
        // Terms that say nothing are those of a folder without a date.
        let at = starts.nth(first_dated).filter(|_| first_dated > 0);
        path.split_at(at.unwrap_or(path.len()))
    }

    /// Whether the folder's path has a date.
    pub(super) fn is_dated(&self) -> bool {
        !self.split().1.is_empty()
    }

    /// With the folder that all processes of the job with `key` use, whatever day they started on:
    /// that of the first one to ask.
    pub fn settled(&self, key: u64) -> Destination {
        let agreed = || {
            let (launch_links, name) = (LaunchLinks::open(self).ok()?, format!("{key:016x}.day"));
            let (undated, own) = self.split();
            let day = launch_links.read(&name).ok()?.or_else(|| {
                launch_links.offer(&name, own).ok()?;
                launch_links.read(&name).ok()?
            });
            Some([undated, &day?].concat())
        };
        let folder = self.provisional.then(agreed).flatten().unwrap_or_else(|| self.folder.clone());
        Destination { folder, provisional: false, ..self.clone() }
    }
}
