//! Symbolic links in the tree of names. Each folder's node keeps what is known of it: that it is no
//! link, or where it leads. So the kernel is asked once per folder, and a file has one node however
//! it is named.
//!
//! That knowledge lapses when a process of the job on this node changes a link. What others change
//! goes unnoticed.

mod ask;
mod changes;
mod graft;

use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sys::attributes::Storage;
use sys::isolated;

use super::layout::{EXAMINED, Node, ORIGIN, Origin, Ref, rule};
use super::names::{Grow, Names, Place, components};
pub use ask::{Question, Trust, is_cached_file};
pub(super) use graft::{children, hand_over, lift};

/// The name of the child in which a link keeps its target. No file can have it.
const TARGET: &[u8] = b"/";

/// The fields of [`Node::way`], besides [`ORIGIN`].
const STANDING: u16 = 0b111;
const STORAGE: u16 = 0b11 << 3;
/// The low bits of the epoch in which the standing was found.
const STAMP: u16 = !0 << 7;

/// After this many epochs all stamps are outdated anew, well before their bits come round again.
const SWEEP_EVERY: u32 = (STAMP >> STAMP.trailing_zeros()) as u32 / 2 + 1;

/// Whether a name is a link.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The kernel has not been asked.
    Unknown,
    /// It was not there when a call failed.
    Missing,
    /// Only a server could say. It is taken for no link until an open shows otherwise.
    Presumed,
    /// It is no link, or is a link to a file on the same file system, which keeps its own name.
    Plain,
    /// A call succeeded on it although the kernel lacks it: it is of a file system in a preload.
    Foreign,
    /// It is a link that has not been followed.
    Unread,
    /// It is a link whose target is known.
    Link,
}

impl Node {
    fn field(&self, mask: u16) -> u16 {
        (self.way.get() & mask) >> mask.trailing_zeros()
    }

    fn set_field(&self, mask: u16, value: u16) {
        self.way.set(self.way.get() & !mask | value << mask.trailing_zeros() & mask);
    }

    /// What it was last found to be, however long ago.
    fn last_standing(&self) -> Standing {
        use Standing::*;
        [Unknown, Missing, Presumed, Plain, Foreign, Unread, Link, Unknown]
            [self.field(STANDING) as usize]
    }

    fn storage(&self) -> Option<Storage> {
        [None, Some(Storage::Local), Some(Storage::Locking), Some(Storage::Remote)]
            [self.field(STORAGE) as usize]
    }

    /// Makes it a folder of the kernel's own that is known to be no link.
    pub fn set_fixed(&self) {
        self.set_field(STANDING, Standing::Plain as u16);
        self.set_field(STORAGE, Storage::Local as u16);
        self.set_origin(Origin::Kernel);
    }

    /// Whether it was a link when it was last looked at.
    #[inline(always)]
    pub fn was_link(&self) -> bool {
        self.way.get() & STANDING >= Standing::Unread as u16
    }

    /// Whether nothing has hinted that it is a link, as is so for most files.
    #[inline(always)]
    pub fn is_unremarkable(&self) -> bool {
        let standing = self.way.get() & STANDING;
        standing == Standing::Unknown as u16 || standing == Standing::Plain as u16
    }

    /// Notes that the name has been given to something else, or removed.
    #[inline(always)]
    pub fn forget_standing(&self) {
        if self.field(ORIGIN) != Origin::Kernel as u16 {
            self.way.set(self.way.get() & ORIGIN);
        }
    }

    fn is_opaque(&self) -> bool {
        self.origin() == Origin::Kernel && self.last_standing() != Standing::Plain
    }

    /// Whether calls on it go to the one total of excluded files.
    #[inline(always)]
    pub fn is_excluded(&self) -> bool {
        self.flags.get() & rule::EXCLUDED != 0
    }
}

/// A file system's number as a [`Node::device`]. Zero stands for one that is not known.
#[inline]
pub fn device_tag(device: u64) -> u8 {
    // Devices with neighbouring numbers always differ.
    if device == 0 { 0 } else { (device as u32 % 251) as u8 + 1 }
}

/// Where the folders of a path have led.
#[derive(Clone, Copy)]
pub struct Reached {
    /// The last folder.
    pub place: Place,
    /// Where the path was before its last component.
    pub before: Place,
    /// Whether an open may yet show that one of them is a link.
    pub is_presumed: bool,
}

impl Reached {
    /// The start of a path.
    pub fn at(place: Place) -> Reached {
        Reached { place, before: place, is_presumed: false }
    }
}

/// The tree, with what holds of its links at one moment.
#[derive(Clone, Copy)]
pub struct Links<'a> {
    names: Names<'a>,
    stamp: u16,
}

impl<'a> Names<'a> {
    /// What holds of the links now.
    #[inline(always)]
    pub fn links(self) -> Links<'a> {
        let header = self.arena.header();
        let changes =
            self.link_changes().load(Relaxed).wrapping_sub(header.harmless_link_changes.get());
        // Pairs with the store in `begin_epoch`.
        if header.seen_link_changes.0.load(Acquire) != changes {
            self.begin_epoch(changes);
        }
        let epoch = header.link_epoch.0.load(Acquire);
        Links { names: self, stamp: epoch as u16 & STAMP >> STAMP.trailing_zeros() }
    }

    /// Outdates what is known of links, however many `changes` there have been.
    #[cold]
    #[inline(never)]
    fn begin_epoch(self, changes: u32) {
        let header = self.arena.header();
        let epoch = header.link_epoch.get();
        let next = epoch.wrapping_add(1);
        if next.is_multiple_of(SWEEP_EVERY) {
            isolated::run(AssertUnwindSafe(|| self.stamp_all(epoch.wrapping_sub(1) as u16)));
        }
        // If this fails, another thread has just done the same.
        let _ = header.link_epoch.0.compare_exchange(epoch, next, Release, Relaxed);
        header.seen_link_changes.0.store(changes, Release);
    }

    /// Gives `stamp` to every node that has a standing.
    fn stamp_all(self, stamp: u16) {
        let mut nodes = alloc::vec::Vec::from_iter(self.arena.follow(&self.arena.header().root));
        while let Some(node) = nodes.pop() {
            if node.last_standing() != Standing::Unknown {
                node.set_field(STAMP, stamp);
            }
            let links = node.branches.iter().chain([&node.children]);
            nodes.extend(links.filter_map(|link| self.arena.follow(link)));
        }
    }
}

impl<'a> Links<'a> {
    /// What a node is now known to be.
    #[inline]
    pub fn standing(self, node: &Node) -> Standing {
        let holds = node.field(STAMP) == self.stamp || node.origin() == Origin::Kernel;
        if holds { node.last_standing() } else { Standing::Unknown }
    }

    /// Says what a node is, and on what sort of file system.
    pub fn settle(self, node: &Node, standing: Standing, storage: Option<Storage>) {
        let way = node.way.get() & ORIGIN
            | standing as u16
            | storage.map_or(0, |storage| storage as u16) << STORAGE.trailing_zeros()
            | self.stamp << STAMP.trailing_zeros();
        if node.origin() != Origin::Kernel {
            node.way.set(way);
        }
    }

    /// Notes that the kernel gave the name of `place`, which therefore has no link in it.
    pub fn vouch_for(self, place: Place) {
        let up = |node: &&'a Node| self.names.arena.follow(&node.parent);
        core::iter::successors(self.names.arena.get(place.node()), up)
            .filter(|node| self.standing(node) != Standing::Plain)
            .for_each(|node| self.settle(node, Standing::Plain, None));
    }

    /// Notes that a folder was made at `node`.
    pub fn made_folder(self, node: &Node) {
        let parent = self.names.arena.follow(&node.parent);
        match parent.filter(|parent| self.standing(parent) == Standing::Plain) {
            Some(parent) => {
                node.device.set(parent.device.get());
                self.settle(node, Standing::Plain, parent.storage());
            }
            None => node.forget_standing(),
        }
    }

    /// Where the link at `place` leads, if that is known.
    pub fn target(self, place: Place) -> Option<Place> {
        self.names.node(place).filter(|node| self.standing(node) == Standing::Link)?;
        let holder = self.names.node(self.names.step(place, TARGET, Grow::Never, false))?;
        Some(Place::at(Ref::new(holder.block.get())?).down(holder.kind.get().into()))
    }

    /// Notes that `link` leads to `target`, and returns where paths through it go on.
    fn point(self, link: Place, target: Place) -> Option<Place> {
        let target = graft::graft(self.names, link, target)?;
        let node = self.names.node(link)?;
        let holder = self.names.node(self.names.step(link, TARGET, Grow::Always, false))?;
        holder.block.set(target.node().0.get());
        holder.kind.set(target.below().min(u8::MAX.into()) as u8);
        node.block.set(node.block.get() & !EXAMINED);
        self.settle(node, Standing::Link, None);
        Some(target)
    }

    /// Whether a link in an excluded folder may lead to an included one.
    fn looks_into_excluded(self) -> bool {
        self.names.arena.header().rules[0].get() != 0
    }

    /// Follows one folder's name, without regard to links.
    fn step(self, place: Place, name: &[u8], grow: Grow) -> Place {
        let is_wanted =
            grow == Grow::IfRoom && self.looks_into_excluded() && self.names.arena.room().folders;
        self.names.step(place, name, if is_wanted { Grow::Always } else { grow }, false)
    }

    /// Follows `folders` further by what is known; none if the kernel has to be asked, which is
    /// also so for a name whose standing is below `least`.
    #[inline(always)]
    pub fn follow(
        self,
        mut reached: Reached,
        mut folders: &[u8],
        grow: Grow,
        least: Standing,
    ) -> Option<Reached> {
        let plain = self.stamp << STAMP.trailing_zeros() | Standing::Plain as u16;
        while !folders.is_empty() {
            let len = folders.iter().position(|&byte| byte == b'/').unwrap_or(folders.len());
            let (name, rest) = (&folders[..len], folders.get(len + 1..).unwrap_or_default());
            let place = match name {
                b"" | b"." => None,
                b".." => Some(self.names.parent(reached.place)),
                _ => {
                    let place = self.names.step(reached.place, name, grow, false);
                    match self.names.node(place) {
                        Some(node) if node.way.get() & (STAMP | STANDING) == plain => Some(place),
                        _ => return self.follow_with_care(reached, folders, grow, least),
                    }
                }
            };
            if let Some(place) = place {
                (reached.before, reached.place) = (reached.place, place);
            }
            folders = rest;
        }
        Some(reached)
    }

    /// The same, from a name on that is not plainly a folder.
    #[inline(never)]
    fn follow_with_care(
        self,
        mut reached: Reached,
        folders: &[u8],
        grow: Grow,
        least: Standing,
    ) -> Option<Reached> {
        let mut is_opaque = self.names.node(reached.place).is_some_and(Node::is_opaque);
        let mut is_blind = false;
        for name in components(folders) {
            reached.before = reached.place;
            reached.place = match name {
                b".." => self.names.parent(reached.place),
                _ if is_opaque => self.names.step(reached.place, name, grow, false),
                _ => self.step(reached.place, name, grow),
            };
            if name == b".." || is_opaque {
                continue;
            }
            let Some(mut node) = self.names.node(reached.place) else { continue };
            let mut standing = self.standing(node);
            if standing == Standing::Link {
                reached.place = self.target(reached.place)?;
                let Some(target) = self.names.node(reached.place) else { continue };
                (node, standing) = (target, self.standing(target));
            }
            match standing {
                Standing::Plain | Standing::Foreign => {}
                _ if node.is_opaque() => is_opaque = true,
                Standing::Missing | Standing::Presumed if standing as u8 >= least as u8 => {
                    reached.is_presumed = true
                }
                _ if node.is_excluded() && !self.looks_into_excluded() => is_blind = true,
                _ => return None,
            }
        }
        (!is_blind || self.names.rules(reached.place) & rule::EXCLUDED != 0).then_some(reached)
    }

    /// Whether a path's text will lead to `place` for as long as no link changes. A place that has
    /// no node may be given one, unless it is excluded.
    #[inline]
    pub fn is_lasting(self, place: Place) -> bool {
        place.below() == 0
            || self.names.rules(place) & rule::EXCLUDED != 0 && !self.looks_into_excluded()
    }
}
