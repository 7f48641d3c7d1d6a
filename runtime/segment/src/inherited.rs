//! The names of the files that a forked child inherits, which lie in its parent's segment.

use crate::arena::Arena;
use crate::layout::{Node, Ref, rule};
use crate::links;
use crate::names::{Grow, Names, Place, name_of};

impl Names<'_> {
    /// The place in this segment of `place` in `theirs`, the segment of a parent process.
    pub fn adopt(self, theirs: &Arena, place: Place) -> Option<Place> {
        if theirs.header().excluded.get()? == place.node() {
            return self.excluded();
        }
        let up = |&at: &Ref<Node>| theirs.get(at)?.parent.get();
        let ancestors = || core::iter::successors(Some(place.node()), up);
        let mut ours = self.root()?;
        let counts = !theirs.get(place.node())?.is_excluded();
        for height in (0..ancestors().count() - 1).rev() {
            let at = ancestors().nth(height)?;
            // A link that the parent has followed may have brought in a part of an excluded folder.
            let is_wanted = counts && self.rules(ours) & rule::EXCLUDED != 0;
            let grow = if is_wanted { Grow::Always } else { Grow::IfRoom };
            ours = self.step(ours, name_of(theirs, at)?, grow, height == 0 && place.below() == 0);
            if self.node(ours).is_some_and(Node::is_excluded) && !theirs.get(at)?.is_excluded() {
                links::lift(self, ours);
            }
        }
        ours = ours.down(place.below());
        if let Some(node) = self.node(ours).filter(|node| node.block.get() == 0) {
            let original = theirs.get(place.node())?;
            node.kind.set(node.kind.get().max(original.kind.get()));
            node.block.set(original.block.get());
            let lustre = original.flags.get() & (rule::LOOK_WANTED | rule::DEVICE);
            node.flags.set(node.flags.get() & !rule::DEVICE | lustre);
        }
        Some(ours)
    }
}
