//! Paths, as a tree of components. Walking a path resolves `.`, `..` and `//` as text, finds out
//! whether it is excluded, and stores a folder's name once for all its files. The module `links`
//! follows symbolic links in it.

use core::num::NonZeroU64;

use super::arena::{Arena, Slab};
use super::built_in;
use super::layout::{Node, Origin, Ref, U8, rule};

/// A file or folder: a node, or something that many levels below it that has no node, because it is
/// excluded or because the budget is spent.
#[derive(Clone, Copy, PartialEq)]
pub struct Place(NonZeroU64);

impl Place {
    /// The node itself.
    #[inline(always)]
    pub fn at(node: Ref<Node>) -> Place {
        Place(node.0.into())
    }

    /// The place that [`Place::bits`] gave. The top two bytes are the caller's own.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Place> {
        Some(Place::at(Ref::new(bits as u32)?).down((bits >> 32) as u16))
    }

    /// The place in the low six bytes of a word.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    /// Its node, or the nearest above it.
    #[inline(always)]
    pub fn node(self) -> Ref<Node> {
        // SAFETY: every place is made from a `Ref`, which is not zero.
        unsafe { Ref::new(self.0.get() as u32).unwrap_unchecked() }
    }

    /// How far below its node it lies.
    #[inline(always)]
    pub fn below(self) -> u16 {
        (self.0.get() >> 32) as u16
    }

    /// Something nameless that many levels further down.
    #[inline(always)]
    pub fn down(self, levels: u16) -> Place {
        Place(Place::at(self.node()).0 | u64::from(self.below().saturating_add(levels)) << 32)
    }
}

/// What a walk does at a component that has no node.
#[derive(Clone, Copy, PartialEq)]
pub enum Grow {
    /// Leaves it nameless.
    Never,
    /// Adds it, unless it is excluded or the budget is spent.
    IfRoom,
    /// Adds it.
    Always,
}

/// A shard's way to the tree.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    /// The segment.
    pub arena: &'a Arena,
    /// Where new nodes go.
    pub slab: &'a Slab,
}

impl<'a> Names<'a> {
    /// The place `/`.
    #[inline]
    pub fn root(self) -> Option<Place> {
        self.arena.header().root.get().map(Place::at)
    }

    /// A place that stands for any excluded file.
    pub fn excluded(self) -> Option<Place> {
        Some(Place::at(self.arena.header().excluded.get()?).down(1))
    }

    /// The place whose children are the peers on the network. It is made if need be.
    pub fn peers(self) -> Option<Place> {
        let link = &self.arena.header().peers;
        if link.get().is_none() {
            link.claim(self.slab.take(self.arena, 0)?.0);
        }
        link.get().map(Place::at)
    }

    /// The node of a place that has one of its own.
    #[inline]
    pub fn node(self, place: Place) -> Option<&'a Node> {
        if place.below() == 0 { self.arena.get(place.node()) } else { None }
    }

    /// The bits of [`rule`] that hold at a place.
    #[inline]
    pub fn rules(self, place: Place) -> u8 {
        self.arena.get(place.node()).map_or(0, |node| node.flags.get())
    }

    /// The folder of a place.
    pub fn parent(self, place: Place) -> Place {
        match place.below().checked_sub(1) {
            Some(below) => Place::at(place.node()).down(below),
            None => self.node(place).and_then(|node| node.parent.get()).map_or(place, Place::at),
        }
    }

    /// Follows the components of `path` from `place`, as text.
    pub fn walk(self, mut place: Place, path: &[u8], grow: Grow) -> Place {
        let mut components = components(path).peekable();
        while let Some(component) = components.next() {
            place = match component {
                b".." => self.parent(place),
                _ => self.step(place, component, grow, components.peek().is_none()),
            };
        }
        place
    }

    /// The place called `name` beside one that has a node. It is excluded if that one is.
    pub fn sibling(self, place: Place, name: &[u8]) -> Place {
        if self.rules(place) & rule::EXCLUDED != 0 {
            return place;
        }
        // The folder is excluded if the file alone was included.
        let grow = if self.arena.room().folders { Grow::Always } else { Grow::Never };
        let sibling = self.step(self.parent(place), name, grow, false);
        self.node(sibling).inspect(|node| node.flags.set(0));
        sibling
    }

    /// Follows one component, whatever it is.
    #[inline]
    pub fn step(self, place: Place, name: &[u8], grow: Grow, is_last: bool) -> Place {
        let child = self.node(place).and_then(|folder| {
            let hash = xxhash_rust::xxh3::xxh3_64(name) as u32;
            let mut fresh = None;
            let (mut link, mut route) = (&folder.children, hash);
            loop {
                let Some(at) = link.get() else {
                    if folder.flags.get() & rule::SHARED_MEMORY != 0
                        && built_in::is_runtime_memory(name)
                    {
                        return self.excluded();
                    }
                    let is_software =
                        built_in::is_software(name) && self.holds_software(place, name);
                    let make = || self.make(place.node(), (name, hash), grow, is_last, is_software);
                    let Some(new) = fresh.or_else(make) else {
                        return self.excluded().filter(|_| is_software);
                    };
                    fresh = Some(new);
                    if link.claim(new) {
                        return Some(Place::at(new));
                    }
                    continue;
                };
                let node = self.arena.get(at)?;
                if node.hash.get() == (hash >> 24) as u8 && name_of(self.arena, at)? == name {
                    return Some(Place::at(at));
                }
                (link, route) = (&node.branches[route as usize & 3], route.rotate_right(2));
            }
        });
        child.unwrap_or(place.down(1))
    }

    /// The node of `place`, or the nearest above it, and then its folders.
    pub fn lineage(self, place: Place) -> impl Iterator<Item = &'a Node> {
        let up = move |node: &&'a Node| self.arena.follow(&node.parent);
        core::iter::successors(self.arena.get(place.node()), up)
    }

    /// The node whose rule decides about `place`, after how many nodes up that is.
    pub(crate) fn ruler(self, place: Place) -> Option<(usize, &'a Node)> {
        self.lineage(place).enumerate().find(|(_, node)| node.origin() != Origin::Inherited)
    }

    /// Whether a software's `name` means that in `folder`. It does in the mixed folders, which are
    /// those at the top that a built-in rule includes. `/var/lib` holds no libraries.
    #[cold]
    fn holds_software(self, folder: Place, name: &[u8]) -> bool {
        self.ruler(folder).is_some_and(|(height, top)| {
            let is_var = height == 0 && name_of(self.arena, folder.node()) == Some(b"var");
            top.origin() == Origin::BuiltIn
                && top.flags.get() & rule::EXCLUDED == 0
                && top.parent.get().map(Place::at) == self.root()
                && !(is_var && name == b"lib")
        })
    }

    #[cold]
    fn make(
        self,
        folder: Ref<Node>,
        (name, hash): (&[u8], u32),
        grow: Grow,
        is_last: bool,
        is_software: bool,
    ) -> Option<Ref<Node>> {
        let flags = self.arena.get(folder)?.flags.get() & rule::INHERITED;
        let room = self.arena.room();
        let fits = flags & rule::EXCLUDED == 0 && if is_last { room.files } else { room.folders };
        if grow == Grow::Never || (grow == Grow::IfRoom && !fits) {
            return None;
        }
        let len = u16::try_from(name.len()).ok()?;
        let (at, node) = self.slab.take::<Node>(self.arena, name.len())?;
        let cells = self.arena.slice(at.cast::<U8>(), size_of::<Node>() + name.len())?;
        cells[size_of::<Node>()..].iter().zip(name).for_each(|(cell, &byte)| cell.set(byte));
        node.len.set(len);
        node.hash.set((hash >> 24) as u8);
        node.flags.set(if is_software { flags | rule::EXCLUDED } else { flags });
        if is_software {
            node.set_origin(Origin::BuiltIn);
        }
        node.parent.set(folder);
        Some(at)
    }
}

/// The names in a path, without `.`.
pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|component| !matches!(component, [] | [b'.']))
}

/// A node's own component.
#[inline]
pub fn name_of(arena: &Arena, at: Ref<Node>) -> Option<&[u8]> {
    Some(arena.with_bytes(at, |node| node.len.get().into())?.1)
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use alloc::vec::Vec;

    use super::*;
    use crate::fixture::Fixture;

    #[test]
    fn every_spelling_of_a_path_leads_to_one_place() {
        let segment = Fixture::new();
        let place = segment.place("/data/a/b");
        for path in
            ["//data/./a//b/", "/data/c/../a/b", "/../data/a/b", "/usr/x/y/../../../data/a/b"]
        {
            assert!(segment.place(path) == place, "{path}");
        }
        assert!(segment.names.parent(place) == segment.place("/data/a"));
    }

    #[test]
    fn each_of_many_names_in_a_folder_keeps_its_own_node() {
        let segment = Fixture::new();
        let places: Vec<_> = (0..5000).map(|n| segment.place(&format!("/data/{n}"))).collect();
        for (n, place) in places.into_iter().enumerate() {
            assert!(segment.place(&format!("/data/{n}")) == place);
            assert_eq!(
                name_of(segment.names.arena, place.node()).unwrap(),
                format!("{n}").as_bytes()
            );
        }
    }

    #[test]
    fn the_rule_that_is_nearest_to_a_file_decides() {
        let segment = Fixture::with_rules(&["/none/cache/keep"], &["/none/cache"]);
        for (path, is_excluded) in [
            ("/none/a", false),
            ("/none/cache/a", true),
            ("/none/cache2/a", false),
            ("/none/cache/keep/a", false),
            ("/usr/lib/a", true),
            ("/dev/shm/torch_12_3", true),
            ("/dev/shm/torch_cache", false),
        ] {
            let rules = segment.names.rules(segment.place(path));
            assert_eq!(rules & rule::EXCLUDED != 0, is_excluded, "{path}");
        }
    }

    #[test]
    fn past_the_budget_a_new_name_lies_below_its_nearest_known_folder() {
        let segment = Fixture::new();
        let known = segment.place("/data/a");
        segment.spend_budget();
        assert!(segment.place("/data/a") == known);
        assert!(segment.place("/data/new/b") == segment.place("/data").down(2));
    }

    #[test]
    fn a_child_finds_its_parents_file_under_the_same_name() {
        let (parent, child) = (Fixture::new(), Fixture::new());
        child.place("/elsewhere");
        let adopted = child.names.adopt(parent.names.arena, parent.place("/data/a/b"));
        assert!(adopted == Some(child.place("/data/a/b")));
    }
}
