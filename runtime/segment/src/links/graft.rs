//! When a name turns out to be a link, the rules given by that name go to its target, and so do the
//! counts that were kept under it while it was taken for a folder. A link whose own name counts
//! also lifts the built-in exclusion from its target, since a site may keep data anywhere.

use alloc::vec::Vec;
use core::panic::AssertUnwindSafe;

use sys::isolated;

use super::{Standing, TARGET};
use crate::layout::{Node, Origin, Ref, rule};
use crate::names::{Grow, Names, Place, name_of};

/// The system's libraries and programs, which stay excluded whatever links lead to them.
const SOFTWARE: [&str; 17] = [
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/sbin",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/libx32",
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/sbin",
];

/// Returns where paths through `link` go on: at `target`, unless they alone are excluded.
pub(super) fn graft(names: Names<'_>, link: Place, target: Place) -> Option<Place> {
    let node = names.node(link)?;
    let is_holder = |at| {
        name_of(names.arena, at) == Some(TARGET)
            && names.arena.get(at).is_some_and(|it| it.branches.iter().all(|b| b.get().is_none()))
    };
    let has_children = node.children.get().is_some_and(|first| !is_holder(first));
    let differs = node.is_excluded() != (names.rules(target) & rule::EXCLUDED != 0);
    // The rule that is nearer to the file wins, and at a tie, the one that includes.
    let wins = differs
        && distance_to_rule(names, link).is_some_and(|ours| {
            let theirs = distance_to_rule(names, target).unwrap_or(usize::MAX);
            ours < theirs || ours == theirs && !node.is_excluded()
        });
    if wins && node.is_excluded() && node.origin() != Origin::User && !has_children {
        return names.excluded();
    }
    if !wins && is_in_system_folder(names, target) {
        if !node.is_excluded() {
            lift(names, target);
        } else if node.origin() == Origin::User {
            // No other link may lift what the user has excluded.
            names.node(target).inspect(|target| target.set_origin(Origin::User));
        }
    }
    if wins || has_children {
        // Each step leaves the tree whole, as it must for a kill.
        isolated::run(AssertUnwindSafe(|| {
            if wins {
                impose(names, target, node.is_excluded(), Origin::User);
            }
            carry(names, link, target, node.last_standing() == Standing::Presumed);
        }));
    }
    Some(target)
}

/// Makes `place` an exception to the built-in exclusions, but for any of the system's software.
#[cold]
pub(crate) fn lift(names: Names<'_>, place: Place) -> Option<()> {
    let (root, top) = (names.root()?, names.node(place)?);
    let lies_in = |place, top| names.lineage(place).any(|node| core::ptr::eq(node, top));
    for path in SOFTWARE.map(str::as_bytes) {
        let folder = names.walk(root, path, Grow::Never);
        if names.node(folder).is_some_and(|folder| lies_in(place, folder)) {
            return None;
        }
        if lies_in(folder, top) {
            let folder = names.node(names.walk(root, path, Grow::Always))?;
            if folder.origin() == Origin::Inherited && folder.is_excluded() {
                folder.set_origin(Origin::BuiltIn);
            }
        }
    }
    isolated::run(AssertUnwindSafe(|| impose(names, place, false, Origin::BuiltIn)))?
}

/// Whether it is a built-in rule that excludes `place`.
pub(super) fn is_in_system_folder(names: Names<'_>, place: Place) -> bool {
    names.rules(place) & rule::EXCLUDED != 0
        && names.ruler(place).is_some_and(|(_, node)| node.origin() == Origin::BuiltIn)
}

/// How many levels up the rule is that decides about `place`. The built-in exceptions to the
/// exclusions are no rule.
fn distance_to_rule(names: Names<'_>, place: Place) -> Option<usize> {
    let (height, node) = names.ruler(place)?;
    (node.is_excluded() || node.origin() == Origin::User)
        .then_some(height + usize::from(place.below()))
}

/// The nodes of the names in a folder.
pub(crate) fn children(names: Names<'_>, folder: &Node) -> Vec<Ref<Node>> {
    let mut found: Vec<_> = folder.children.get().into_iter().collect();
    let mut next = 0;
    while let Some(node) = found.get(next).and_then(|&at| names.arena.get(at)) {
        found.extend(node.branches.iter().filter_map(|branch| branch.get()));
        next += 1;
    }
    found.retain(|&at| name_of(names.arena, at) != Some(TARGET));
    found
}

/// Gives `place` a rule, which holds for all below it that have none of their own.
fn impose(names: Names<'_>, place: Place, excludes: bool, origin: Origin) -> Option<()> {
    let top = names.node(place).filter(|node| node.origin() != Origin::Kernel)?;
    top.set_origin(origin);
    let mut nodes = alloc::vec![top];
    while let Some(node) = nodes.pop() {
        node.flags
            .set(node.flags.get() & !rule::EXCLUDED | if excludes { rule::EXCLUDED } else { 0 });
        if excludes {
            move_records(names, node, place);
        }
        let below = children(names, node).into_iter().filter_map(|at| names.arena.get(at));
        nodes.extend(below.filter(|child| child.origin() == Origin::Inherited));
    }
    Some(())
}

/// Copies the rules below `link` to the same names below `target`, and moves the records if asked.
/// They stay if the link has taken the place of a folder.
fn carry(names: Names<'_>, link: Place, target: Place, with_records: bool) -> Option<()> {
    // Each node after its folder, with that folder's index.
    let mut nodes = alloc::vec![(link.node(), 0)];
    let mut next = 0;
    while let Some(&(at, _)) = nodes.get(next) {
        nodes.extend(children(names, names.arena.get(at)?).into_iter().map(|child| (child, next)));
        next += 1;
    }
    for (index, &(at, _)) in nodes.iter().enumerate().skip(1) {
        let node = names.arena.get(at)?;
        let has_rule = matches!(node.origin(), Origin::User | Origin::BuiltIn);
        if !(has_rule || with_records && node.tallies.get().is_some()) {
            continue;
        }
        let way: Vec<_> = core::iter::successors(Some(index), |&index| Some(nodes[index].1))
            .take_while(|&index| index != 0)
            .filter_map(|index| name_of(names.arena, nodes[index].0))
            .collect();
        let grow = if has_rule { Grow::Always } else { Grow::IfRoom };
        let twin =
            way.iter().rev().fold(target, |place, name| names.step(place, name, grow, false));
        // A built-in rule gives way to one that the true name has of its own.
        let gives_way = node.origin() == Origin::BuiltIn
            && names.node(twin).is_some_and(|twin| twin.origin() != Origin::Inherited);
        if has_rule && !gives_way {
            impose(names, twin, node.is_excluded(), Origin::User);
        }
        if with_records {
            move_records(names, node, twin);
        }
    }
    Some(())
}

/// Appends a node's records to those of `place`. Their shards go on writing to them there.
fn move_records(names: Names<'_>, node: &Node, place: Place) -> Option<()> {
    let heir = match names.rules(place) & rule::EXCLUDED {
        0 => names.node(place).inspect(|heir| heir.kind.set(heir.kind.get().max(node.kind.get()))),
        _ => names.arena.get(names.excluded()?.node()),
    }?;
    hand_over(names, node, heir)
}

/// The same for two nodes. The records are taken before their new place is looked for, so two threads
/// that hand records to each other cannot make a circle of them.
pub(crate) fn hand_over(names: Names<'_>, node: &Node, heir: &Node) -> Option<()> {
    let first = node.tallies.take()?;
    let mut link = &heir.tallies;
    while !link.claim(first) {
        link = names.arena.follow(link).map_or(link, |tally| &tally.next);
    }
    Some(())
}
