//! How much of a mapping is in the page cache. Asking reaches no server and touches no page.

use sys::attributes::Attributes;
use sys::kernel::mm;

/// A large mapping is judged by this many runs of pages, each of this many.
const RUNS: u64 = 16;
const RUN: u64 = 64;
const PAGES: u64 = RUNS * RUN;

/// Whether the kernel tells the truth about a file's pages. It calls them all cached to a user who
/// neither owns the file nor may write it.
pub(super) fn is_told(file: &Attributes, is_writable: bool) -> bool {
    let user = sys::uid();
    is_writable || user == 0 || file.size.is_some() && file.owner.0 == user
}

/// About how many of the `len` bytes from `start` are not cached; none if they are not mapped.
pub(super) fn uncached(start: u64, len: u64) -> Option<u64> {
    let page = mm::page_size() as u64;
    let (pages, mut answers) = (len.div_ceil(page), [0; PAGES as usize]);
    let answers = &mut answers[..pages.min(PAGES) as usize];
    let run = if pages <= PAGES { PAGES } else { RUN };
    for (nth, answers) in (0..).zip(answers.chunks_mut(run as usize)) {
        // The first run is at the start and the last at the end.
        let first = pages.saturating_sub(run) * nth / (RUNS - 1);
        mm::mincore((start + first * page) as usize, answers).ok()?;
    }
    let lacking = answers.iter().filter(|&&answer| answer & 1 == 0).count() as u64;
    (len * lacking).checked_div(answers.len() as u64)
}

/// The most bytes of `len` that may come into the cache without a sign in [`uncached`].
pub(super) fn doubt(len: u64) -> u64 {
    if len <= PAGES * mm::page_size() as u64 { 0 } else { len / (RUNS - 1) }
}
