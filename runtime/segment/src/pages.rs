//! The pages that hold a process's time series. Any thread adds to them.

use core::sync::atomic::Ordering::Relaxed;

use crate::arena::{Arena, Slab};
use crate::layout::{PAGE_BINS, Page};

/// How many pages that start no later a shard looks at before it makes a second for the same bins.
const RECENT_PAGES: usize = 32;

/// The page of `channel` that starts with bin `first`. A shard that has been idle posts to old bins,
/// and so passes over all later pages.
fn find_page(arena: &Arena, channel: u32, first: u64) -> Option<&Page> {
    let start = |first: u64| (first >> 8) << first as u8;
    core::iter::successors(arena.follow(&arena.header().pages), |page| arena.follow(&page.next))
        .filter(|page| start(page.first.get()) <= start(first))
        .take(RECENT_PAGES)
        .find(|page| (page.channel.get(), page.first.get()) == (channel, first))
}

/// Adds to a bin, which has its number above a byte for its level.
pub fn post(arena: &Arena, slab: &Slab, channel: u32, bin: u64, amount: u64) -> Option<()> {
    if amount == 0 {
        return None;
    }
    let index = (bin >> 8) % PAGE_BINS as u64;
    let first = bin - (index << 8);
    let page = find_page(arena, channel, first).or_else(|| {
        let (at, page) = slab.take::<Page>(arena, 0)?;
        page.channel.set(channel);
        page.first.set(first);
        arena.header().pages.push(at, &page.next);
        Some(page)
    })?;
    page.amounts[index as usize].0.fetch_add(amount, Relaxed);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_bin_finds_its_page_behind_any_number_of_later_ones() {
        let arena = Arena::private(alloc::boxed::Box::leak(Default::default())).unwrap();
        let slab = Slab::default();
        let pages = || (0..100u64).flat_map(|n| (0..9).map(move |channel| (channel, n << 13)));
        for (channel, first) in pages() {
            assert!(find_page(&arena, channel, first).is_none());
            let (at, page) = slab.take::<Page>(&arena, 0).unwrap();
            page.channel.set(channel);
            page.first.set(first);
            arena.header().pages.push(at, &page.next);
        }
        assert!(pages().all(|(channel, first)| find_page(&arena, channel, first).is_some()));
    }
}
