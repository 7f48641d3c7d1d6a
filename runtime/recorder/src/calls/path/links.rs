//! The links on a path that the job has used. An open descriptor is the best witness: `/proc` gives
//! its true name without a word to any server, and where that is the name asked for, no link was
//! passed.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Kind;
use segment::last_folder::split;
use segment::layout::{Node, SPECIAL, rule};
use segment::links::{Question, Reached, Standing, Trust, device_tag};
use segment::names::{Grow, Place};
use sys::attributes;

use super::Facts;
use crate::shard::Busy;

/// What a call on a path has come to.
#[derive(Clone, Copy)]
pub(in crate::calls) enum Seen {
    /// It failed, or has not been made.
    Nothing,
    /// It succeeded.
    Success,
    /// It gave this descriptor.
    Open(c_int),
}

impl Seen {
    #[inline(always)]
    pub(super) fn descriptor(self) -> Option<c_int> {
        if let Seen::Open(fd) = self { Some(fd) } else { None }
    }

    /// The least that must be known of a folder for the kernel to be left alone.
    fn least(self) -> Standing {
        match self {
            Seen::Nothing => Standing::Missing,
            Seen::Success => Standing::Presumed,
            Seen::Open(_) => Standing::Plain,
        }
    }
}

impl Busy {
    /// The place of a path that does not lie in the shard's last folder.
    #[inline(never)]
    pub(super) fn walk_anew(
        &self,
        from: c_int,
        (start, path): (Place, &[u8]),
        grow: Grow,
        seen: Seen,
    ) -> Place {
        let (names, (folders, name)) = (self.names(), split(path));
        let changes = (names.link_changes(), names.link_changes().load(Relaxed));
        let (so_far, rest) = (self.last_folder)
            .common_parent((start, folders), seen.descriptor().is_some())
            .unwrap_or((Reached::at(start), folders));
        let reached = (names.links().follow(so_far, rest, grow, seen.least()))
            .unwrap_or_else(|| self.find_folder(from, (start, folders), grow, seen));
        if name.is_empty() {
            return reached.place;
        }
        if names.links().is_lasting(reached.place) {
            self.last_folder.remember((start, folders), reached, changes);
        }
        self.process.name_index.step(names, reached.place, name, grow)
    }

    /// Where `folders` lead, one of which is not known well enough.
    #[cold]
    #[inline(never)]
    fn find_folder(
        &self,
        from: c_int,
        (start, path): (Place, &[u8]),
        grow: Grow,
        seen: Seen,
    ) -> Reached {
        let (names, links) = (self.names(), self.names().links());
        let mut trust = if let Seen::Nothing = seen { Trust::Untried } else { Trust::Walked };
        let true_name = seen.descriptor().and_then(|fd| self.true_name(fd));
        if let Some(true_name) = true_name {
            if let Some(reached) = links.follow(Reached::at(start), path, grow, Standing::Plain) {
                return reached;
            }
            if ![true_name, names.parent(true_name)].contains(&names.walk(start, path, Grow::Never))
            {
                trust = Trust::Linked;
            }
        }
        let reached =
            self.ask(&Question { from, start, has_moved: false, path, file: 0, grow, trust });
        // No later open can show more than this one.
        Reached { is_presumed: reached.is_presumed && seen.descriptor().is_none(), ..reached }
    }

    fn ask(&self, question: &Question<'_>) -> Reached {
        self.with_scratch(|buffer| self.names().links().ask(question, buffer))
    }

    fn true_name(&self, fd: c_int) -> Option<Place> {
        self.with_scratch(|buffer| self.place_of_absolute(attributes::name(fd, buffer)?))
    }

    /// Whether `node` is plainly that of a file with `facts`, so that [`Busy::behind`] would find
    /// nothing.
    #[inline(always)]
    pub(in crate::calls) fn is_plain_file(&self, node: &Node, facts: Facts) -> bool {
        let folder = self.arena().follow(&node.parent);
        facts.kind() == Kind::FILE.0
            && node.is_unremarkable()
            && folder.is_some_and(|folder| folder.device.get() == device_tag(facts.device))
    }

    /// Where a path leads that ends at `place`, and that a call has followed to a file with
    /// `facts`. The last name of the path may be a link too. The kernel is asked about it if it is
    /// a folder's, or if the file is on another file system than the last one in its folder.
    #[cold]
    #[inline(never)]
    pub(in crate::calls) fn behind(
        &self,
        (from, path): (c_int, &[u8]),
        place: Place,
        facts: Facts,
        seen: Seen,
    ) -> Option<Place> {
        let (names, links) = (self.names(), self.names().links());
        let (node, folder) = (names.node(place)?, names.node(names.parent(place))?);
        let is_folder = facts.kind() == Kind::DIRECTORY.0;
        let file = if is_folder { 0 } else { device_tag(facts.device) };
        let is_open = seen.descriptor().is_some();
        let is_wanted = match links.standing(node) {
            Standing::Link => return links.target(place),
            Standing::Plain | Standing::Foreign => false,
            _ if facts.kind() == SPECIAL || names.rules(place) & rule::EXCLUDED != 0 => {
                return None;
            }
            Standing::Presumed if !is_open => return None,
            _ if is_folder => is_open || node.was_link(),
            _ => file != 0 && file != folder.device.get(),
        };
        let mut found = place;
        if is_wanted {
            let true_name = seen.descriptor().and_then(|fd| self.true_name(fd));
            if true_name != Some(place) {
                let trust = if true_name.is_some() { Trust::Linked } else { Trust::Walked };
                let (start, grow) = (self.start_for(from, path)?, Grow::IfRoom);
                let question = Question { from, start, has_moved: false, path, file, grow, trust };
                found = self.ask(&question).place;
            }
        }
        if file != 0 && found == place && (is_open || links.standing(node) == Standing::Plain) {
            folder.device.set(file);
        }
        Some(found)
    }

    /// Whether [`Busy::behind`] has yet to find out if an examined name is a link.
    pub(in crate::calls) fn may_be_link(&self, node: &Node) -> bool {
        match self.names().links().standing(node) {
            Standing::Plain | Standing::Foreign => false,
            standing => standing == Standing::Presumed || node.kind.get() == Kind::DIRECTORY.0,
        }
    }

    /// Finds the links on the path to the new working folder, if a rule may have been given by
    /// one's name, or one has led into an excluded folder. From here on the job names its files
    /// without them.
    pub(super) fn notice_rules_on_the_way(&self, start: Place, path: &[u8]) -> Option<Reached> {
        let (names, grow) = (self.names(), Grow::IfRoom);
        let is_excluded = |place| names.rules(place) & rule::EXCLUDED != 0;
        let has_rules = self.arena().header().rules.iter().any(|count| count.get() != 0);
        if !has_rules && is_excluded(names.walk(start, path, Grow::Never)) {
            return None;
        }
        let true_name = self.working_folder().filter(|&place| has_rules || is_excluded(place))?;
        // Its place may be about to get a node.
        self.process.working_folder.forget();
        names.links().follow(Reached::at(start), path, grow, Standing::Plain).or_else(|| {
            let is_linked = names.walk(start, path, Grow::Never) != true_name;
            let (from, trust) =
                (libc::AT_FDCWD, if is_linked { Trust::Linked } else { Trust::Walked });
            Some(self.ask(&Question { from, start, has_moved: true, path, file: 0, grow, trust }))
        })
    }
}
