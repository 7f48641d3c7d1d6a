//! How a job's processes on one node tell each other that a link has changed.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use job::LinkNews;

use crate::names::{Names, Place, name_of};

/// The bits that stand for a name in its filter.
#[inline(never)]
fn bits_of(name: &[u8]) -> u64 {
    let hash = xxhash_rust::xxh3::xxh3_64(name);
    1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63)
}

impl Names<'_> {
    #[inline(always)]
    fn link_news(self) -> &'static LinkNews {
        static OWN: LinkNews =
            LinkNews { changes: AtomicU32::new(0), followed: [const { AtomicU64::new(0) }; _] };
        self.arena.job().map_or(&OWN, |job| &job.links)
    }

    #[inline(always)]
    fn filter_for(self, len: usize) -> &'static AtomicU64 {
        let filters = &self.link_news().followed;
        &filters[len % filters.len()]
    }

    /// How often the job's processes on this node have changed a link.
    #[inline(always)]
    pub fn link_changes(self) -> &'static AtomicU32 {
        &self.link_news().changes
    }

    /// Tells the job's processes that the name at `place` may have become a link, or ceased to be
    /// one. This process forgets the other names only if it has been through that one.
    pub fn link_changed(self, place: Option<Place>) {
        if place.and_then(|place| self.node(place)?.children.get()).is_none() {
            self.arena.header().harmless_link_changes.0.fetch_add(1, Relaxed);
        }
        self.link_changes().fetch_add(1, Relaxed);
    }

    /// Tells them that a link called `name` is about to be read. So one that removes it either
    /// finds the name here afterwards, or has made the reading fail.
    pub(super) fn following(self, name: &[u8]) {
        let (filter, bits) = (self.filter_for(name.len()), bits_of(name));
        if filter.load(SeqCst) & bits != bits {
            filter.fetch_or(bits, SeqCst);
        }
    }

    /// Whether any of them may have followed a link called `name`.
    #[inline(never)]
    pub fn may_have_followed(self, name: &[u8]) -> bool {
        let filter = self.filter_for(name.len()).load(SeqCst);
        filter != 0 && bits_of(name) & !filter == 0
    }

    /// The same, for the name of a place that has a node, which is `len` bytes long.
    #[inline(always)]
    pub fn may_have_followed_node(self, place: Place, len: u16) -> bool {
        self.filter_for(len.into()).load(SeqCst) != 0
            && name_of(self.arena, place.node()).is_some_and(|name| self.may_have_followed(name))
    }
}
