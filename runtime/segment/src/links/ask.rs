//! Asking the kernel which components of a path are links, where that reaches no server.
//!
//! A name in a local folder can always be asked about. In any other folder the kernel is told to
//! answer from its cache or not at all, unless the job's own call has just filled that cache.

use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use sys::attributes::{self, Storage};
use sys::kernel::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use sys::kernel::io::Errno;

use super::{Links, Reached, Standing, device_tag, graft};
use crate::layout::{Node, rule};
use crate::names::{Grow, Names, Place, name_of};

/// The most links that one path may pass, as in the kernel, and the most inside one another.
const MOST_LINKS: usize = 40;
const MOST_NESTED: usize = 8;

/// What the job's own call has shown of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// Nothing: it failed, or has not been made.
    Untried,
    /// It succeeded.
    Walked,
    /// It succeeded, and passed a link.
    Linked,
}

/// A path to ask about.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub from: c_int,
    /// The place that the path starts from.
    pub start: Place,
    /// Whether `from` is no longer `start`, so that the kernel is given absolute paths.
    pub has_moved: bool,
    /// The path. Every component is followed.
    pub path: &'a [u8],
    /// The [`device_tag`] of the file that it ends in, or zero for a folder. A link to a file is
    /// followed only to another file system.
    pub file: u8,
    /// What is done with names that have no node.
    pub grow: Grow,
    /// What the job's call has shown.
    pub trust: Trust,
}

/// A buffer with the path so far at its start, free of links, and the rest of the path at its end.
struct Text<'a> {
    bytes: &'a mut [u8],
    done: usize,
    rest: usize,
}

impl Text<'_> {
    /// Moves the next component to the path so far, and returns where it starts there.
    fn advance(&mut self) -> Option<usize> {
        let rest = &self.bytes[self.rest..];
        let len = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
        if self.done > 0 && self.bytes[self.done - 1] != b'/' {
            self.push(b"/")?;
        }
        let at = self.done;
        self.bytes.copy_within(self.rest..self.rest + len, at);
        (self.done, self.rest) = (at + len, self.rest + len);
        Some(at)
    }

    fn push(&mut self, bytes: &[u8]) -> Option<()> {
        self.bytes[self.done..self.rest].get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.done += bytes.len();
        Some(())
    }

    /// The path so far and `suffix`, which ends in a NUL; and the free bytes after them.
    fn ending_in(&mut self, suffix: &[u8]) -> Option<(&CStr, &mut [u8])> {
        let (path, free) =
            self.bytes[..self.rest].split_at_mut_checked(self.done + suffix.len())?;
        path[self.done..].copy_from_slice(suffix);
        Some((CStr::from_bytes_with_nul(path).ok()?, free))
    }

    /// Puts the target of the link that the path so far ends in before the rest.
    fn read_link(&mut self, from: c_int) -> Result<(), Errno> {
        let (path, free) = self.ending_in(b"\0").ok_or(Errno::NAMETOOLONG)?;
        let len = fs::readlinkat_raw(attributes::folder(from), path, &mut *free)?;
        if len == free.len() {
            return Err(Errno::NAMETOOLONG);
        }
        self.bytes.copy_within(self.done + 1..self.done + 1 + len, self.rest - len);
        self.rest -= len;
        Ok(())
    }

    /// Makes the path so far the absolute one of a node.
    fn restart_at(&mut self, names: Names<'_>, place: Place) -> Option<()> {
        let (mut at, mut first) = (place.node(), self.rest);
        while let Some(parent) = names.arena.get(at)?.parent.get() {
            let name = name_of(names.arena, at)?;
            first = first.checked_sub(name.len() + 1)?;
            self.bytes[first] = b'/';
            self.bytes[first + 1..][..name.len()].copy_from_slice(name);
            at = parent;
        }
        self.bytes.copy_within(first..self.rest, 0);
        self.done = self.rest - first;
        self.push(b"/")
    }
}

/// Why `path` cannot be opened as a folder, by the kernel's cache alone. No descriptor is made:
/// nobody may write a folder.
fn refusal(from: c_int, path: &CStr, how: ResolveFlags) -> Option<Errno> {
    /// Set on a kernel before 5.12.
    static IS_UNSUPPORTED: AtomicBool = AtomicBool::new(false);
    if IS_UNSUPPORTED.load(Relaxed) {
        return None;
    }
    let flags = OFlags::WRONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let how = how | ResolveFlags::CACHED;
    let error = fs::openat2(attributes::folder(from), path, flags, Mode::empty(), how).err()?;
    if matches!(error, Errno::NOSYS | Errno::PERM | Errno::INVAL) {
        IS_UNSUPPORTED.store(true, Relaxed);
    }
    Some(error)
}

/// Whether the kernel's cache says that `path` leads to something that is no folder.
pub fn is_cached_file(from: c_int, path: &CStr) -> bool {
    refusal(from, path, ResolveFlags::empty()) == Some(Errno::NOTDIR)
}

/// What the kernel's cache says of the path so far.
fn from_cache(from: c_int, text: &mut Text<'_>) -> Option<Standing> {
    match refusal(from, text.ending_in(b"/.\0")?.0, ResolveFlags::NO_SYMLINKS)? {
        Errno::ISDIR | Errno::NOTDIR => Some(Standing::Plain),
        Errno::LOOP => Some(Standing::Unread),
        Errno::NOENT => Some(Standing::Missing),
        _ => None,
    }
}

impl Question<'_> {
    /// Whether a name can be looked up in a folder on `storage`.
    fn may_look_in(&self, storage: Storage) -> bool {
        match self.trust {
            Trust::Untried => storage == Storage::Local,
            Trust::Walked => storage != Storage::Remote,
            Trust::Linked => true,
        }
    }

    /// What the path so far is, whose last name is `node` in a folder on `storage`.
    fn examine(
        &self,
        text: &mut Text<'_>,
        node: &Node,
        storage: Storage,
    ) -> Option<(Standing, Option<Storage>)> {
        if !self.may_look_in(storage) {
            return Some((from_cache(self.from, text)?, Some(Storage::Remote)));
        }
        let (path, _) = text.ending_in(b"\0")?;
        let error = match attributes::at(self.from, path) {
            Ok(found) if FileType::from_raw_mode(found.mode).is_symlink() => None,
            Ok(found) => {
                node.device.set(device_tag(found.device));
                return Some((Standing::Plain, found.storage));
            }
            Err(Errno::NOSYS | Errno::PERM) => {
                fs::readlinkat_raw(attributes::folder(self.from), path, &mut [0u8; 1]).err()
            }
            Err(error) => Some(error),
        };
        match error {
            None => Some((Standing::Unread, None)),
            Some(Errno::INVAL) => Some((Standing::Plain, Some(Storage::Remote))),
            Some(Errno::NOENT | Errno::NOTDIR) => Some((Standing::Missing, None)),
            Some(_) => None,
        }
    }

    /// Whether the link that the path so far ends in, from `at` on, is on the file's own file
    /// system.
    fn stays_on_device(&self, text: &mut Text<'_>, at: usize, folder: &Node) -> Option<bool> {
        if folder.device.get() == 0 {
            // The name is cut off for the length of the call.
            let first = core::mem::replace(&mut text.bytes[at], 0);
            let path = CStr::from_bytes_until_nul(text.bytes).ok()?;
            let found = attributes::at(self.from, path);
            text.bytes[at] = first;
            folder.device.set(device_tag(found.ok()?.device));
        }
        Some(folder.device.get() == self.file)
    }
}

impl Links<'_> {
    /// Follows a path, and asks the kernel about each name that is not known. A path that is too
    /// long for `buffer`, or has too many links, is taken as text.
    #[cold]
    #[inline(never)]
    pub fn ask(self, question: &Question<'_>, buffer: &mut [u8]) -> Reached {
        self.try_to_ask(question, buffer).unwrap_or_else(|| {
            let place = self.names.walk(question.start, question.path, question.grow);
            Reached { place, before: self.names.parent(place), is_presumed: false }
        })
    }

    fn try_to_ask(self, question: &Question<'_>, buffer: &mut [u8]) -> Option<Reached> {
        let (names, root, end) = (self.names, self.names.root()?, buffer.len());
        let mut text = Text { rest: end.checked_sub(question.path.len())?, bytes: buffer, done: 0 };
        text.bytes[text.rest..].copy_from_slice(question.path);
        if question.start == root || question.has_moved {
            text.restart_at(names, question.start)?;
        }
        let storage_of = |place: Place| match names.node(place) {
            _ if place == root => Storage::Local,
            node => node.and_then(Node::storage).unwrap_or(Storage::Remote),
        };
        if let Some(node) = names.node(question.start).filter(|_| text.done == 0)
            && node.storage().is_none()
            && self.standing(node) == Standing::Plain
            && let Ok(found) = attributes::at(question.from, c"")
        {
            node.device.set(device_tag(found.device));
            self.settle(node, Standing::Plain, found.storage);
        }

        let mut reached = Reached::at(question.start);
        // The links being followed, each with where its target ends in the buffer.
        let (mut open, mut depth, mut passed) = ([(root, 0); MOST_NESTED], 0, 0);
        // What the names from here on are, if one above them could not be found.
        let mut below = None;
        let mut is_opaque = false;
        loop {
            text.rest += text.bytes[text.rest..].iter().take_while(|&&byte| byte == b'/').count();
            while let Some(&(link, _)) = open[..depth].last().filter(|it| it.1 <= text.rest) {
                depth -= 1;
                // A system folder that is merely passed on the way to a link's target excludes
                // nothing.
                if depth == 0 || !graft::is_in_system_folder(names, link) {
                    reached.place = self.point(link, reached.place)?;
                }
            }
            if text.rest == end {
                return Some(reached);
            }
            let (folder, at) = (reached.place, text.advance()?);
            let name = &text.bytes[at..text.done];
            if depth == 0 {
                reached.before = folder;
            }
            // A link's target is kept, and so needs a node even if it does not exist yet.
            let grow = if depth > 0 && question.grow == Grow::Never {
                Grow::IfRoom
            } else {
                question.grow
            };
            reached.place = match name {
                b"." => continue,
                b".." => names.parent(folder),
                _ if is_opaque => names.step(folder, name, grow, false),
                _ if depth > 0 && names.rules(folder) & rule::EXCLUDED != 0 => {
                    names.step(folder, name, Grow::Always, false)
                }
                _ => self.step(folder, name, grow),
            };
            let node = names.node(reached.place).filter(|_| name != b".." && !is_opaque);
            let Some(node) = node else { continue };
            let (known, storage) = (self.standing(node), storage_of(folder));
            let (standing, its_storage) = match known {
                _ if node.is_opaque() => {
                    is_opaque = true;
                    continue;
                }
                Standing::Link if depth > 0 && graft::is_in_system_folder(names, reached.place) => {
                    (Standing::Unread, None)
                }
                Standing::Link => {
                    reached.place = self.target(reached.place)?;
                    text.restart_at(names, reached.place)?;
                    is_opaque = reached.place.below() > 0;
                    continue;
                }
                // What sort of file system it is on matters only for the names below it.
                Standing::Plain if node.storage().is_some() || storage == Storage::Remote => {
                    continue;
                }
                Standing::Foreign => (known, None),
                Standing::Missing | Standing::Presumed if question.trust == Trust::Untried => {
                    (known, None)
                }
                _ => match below {
                    Some(standing) if known != Standing::Plain => (standing, None),
                    _ => match question.examine(&mut text, node, storage) {
                        None if known == Standing::Plain => continue,
                        found => found.unwrap_or((Standing::Presumed, None)),
                    },
                },
            };
            let is_file = question.file != 0 && depth == 0 && text.rest == end;
            match standing {
                Standing::Unread => {
                    if is_file && question.stays_on_device(&mut text, at, names.node(folder)?)? {
                        self.settle(node, Standing::Plain, None);
                        continue;
                    }
                    *open.get_mut(depth).filter(|_| passed < MOST_LINKS)? =
                        (reached.place, text.rest);
                    (depth, passed) = (depth + 1, passed + 1);
                    names.following(name_of(names.arena, reached.place.node())?);
                    text.read_link(question.from).ok()?;
                    (reached.place, text.done) = (folder, at);
                    if text.bytes.get(text.rest) == Some(&b'/') {
                        reached.place = root;
                        text.restart_at(names, root)?;
                    }
                }
                Standing::Plain => self.settle(node, standing, its_storage),
                _ => {
                    let is_foreign =
                        standing == Standing::Missing && question.trust != Trust::Untried;
                    let standing = if is_foreign { Standing::Foreign } else { standing };
                    self.settle(node, standing, None);
                    reached.is_presumed |= standing != Standing::Foreign;
                    below = Some(standing);
                }
            }
        }
    }
}
