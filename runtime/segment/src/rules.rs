//! Which folders count. Each rule is a node in the tree of names, and holds for all below it.

use alloc::vec::Vec;

use crate::built_in::{ALIASES, DATA_FOLDERS, MIXED_FOLDERS, SYSTEM_FOLDERS, paths};
use crate::layout::{Node, Origin, rule};
use crate::links::{Question, Trust};
use crate::names::{Grow, Names, Place, components};

/// The folders that count, and those that do not, besides the built-in ones.
pub struct Rules<'a> {
    /// Those that the user includes.
    pub include: &'a [Vec<u8>],
    /// Those that the user excludes.
    pub exclude: &'a [Vec<u8>],
    /// Those in which MPI keeps its own files, which it names as they are given here.
    pub runtime: &'a [Vec<u8>],
}

impl Names<'_> {
    /// Makes the root, and a node for each rule. The user's come last, and so win a tie.
    pub fn plant(self, rules: &Rules<'_>) -> Option<()> {
        let Rules { include, exclude, runtime } = *rules;
        let header = self.arena.header();
        header.root.set(self.slab.take(self.arena, 0)?.0);
        let (at, excluded) = self.slab.take::<Node>(self.arena, 0)?;
        excluded.flags.set(rule::EXCLUDED);
        header.excluded.set(at);

        let mut rules = Vec::new();
        rules.extend(paths(SYSTEM_FOLDERS).map(|path| (path, rule::EXCLUDED, Origin::BuiltIn)));
        let counted = paths(MIXED_FOLDERS).chain(paths(DATA_FOLDERS));
        rules.extend(counted.map(|path| (path, 0, Origin::BuiltIn)));
        rules.extend(
            exclude.iter().chain(runtime).map(|path| (&path[..], rule::EXCLUDED, Origin::User)),
        );
        rules.extend(include.iter().map(|path| (&path[..], 0, Origin::User)));
        let alias = rule::EXCLUDED | rule::ALIAS;
        rules.extend(paths(ALIASES).map(|path| (path, alias, Origin::Kernel)));
        let plant = |path: &[u8]| self.node(self.walk(self.root()?, path, Grow::Always));
        // Outer rules first, since a node takes its parent's flags when it is made.
        let depths: Vec<_> = rules.iter().map(|it| components(it.0).count()).collect();
        for depth in 0..=*depths.iter().max()? {
            for (&(path, flags, origin), _) in rules.iter().zip(&depths).filter(|it| *it.1 == depth)
            {
                let place = self.walk(self.root()?, path, Grow::Always);
                if origin != Origin::BuiltIn || !self.is_ruled_by_user(place, flags) {
                    let node = self.node(place)?;
                    node.flags.set(flags);
                    node.set_origin(origin);
                }
            }
        }
        let shm = plant(b"/dev/shm")?;
        shm.flags.set(shm.flags.get() | rule::SHARED_MEMORY);
        [plant(b"/dev")?, shm].iter().for_each(|node| node.set_fixed());
        [plant(b"/proc")?, plant(b"/sys")?].iter().for_each(|node| node.set_origin(Origin::Kernel));

        // A rule that is given by a link's name holds for the true name too.
        for (count, rules) in header.rules.iter().zip([include, exclude]) {
            count.set(rules.len().min(u16::MAX.into()) as u16);
        }
        let mut buffer = Vec::new();
        for path in exclude.iter().chain(include) {
            buffer.resize(2 * libc::PATH_MAX as usize, 0);
            let (start, grow, trust) = (self.root()?, Grow::Always, Trust::Untried);
            let from = libc::AT_FDCWD;
            let question = Question { from, start, has_moved: false, path, file: 0, grow, trust };
            self.links().ask(&question, &mut buffer);
        }
        Some(())
    }

    /// Whether a rule of the user's replaces a built-in one with `flags` at `place`. A rule on `/`
    /// brings in no system folder.
    fn is_ruled_by_user(self, place: Place, flags: u8) -> bool {
        let rule = self.lineage(place).find(|node| node.origin() == Origin::User);
        rule.is_some_and(|node| node.parent.get().is_some() || node.is_excluded() && flags == 0)
    }
}
