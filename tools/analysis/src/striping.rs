//! Which of a layout's targets hold a range of its file.

use std::ops::Range;

use logfile::{Component, Direction, Layout};

/// Lustre's `LCME_FL_STALE`: the mirror lacks the latest writes.
const STALE: u32 = 0x1;
/// `LCME_FL_PREF_RD` and `LCME_FL_PREF_WR`: the mirror is chosen first.
const PREFERRED: [u32; 2] = [0x2, 0x4];

/// Hands `take` each target that serves a part of `range`, with the bytes of that part. A target
/// may come more than once. Data on the metadata server has no target and is left out.
///
/// A write goes to one mirror, and leaves the others stale. A client reads from any mirror that is
/// not, so those share a read evenly.
pub fn deal(layout: &Layout, way: Direction, range: Range<u64>, mut take: impl FnMut(u32, f64)) {
    let components = &layout.components;
    if components.iter().all(|of| of.mirror == components[0].mirror) {
        return components.iter().for_each(|of| deal_component(of, &range, &mut take));
    }
    let mirrors = serving_mirrors(components, way);
    for component in components.iter().filter(|of| mirrors.binary_search(&of.mirror).is_ok()) {
        deal_component(component, &range, |target, bytes| {
            take(target, bytes / mirrors.len() as f64)
        });
    }
}

fn serving_mirrors(components: &[Component], way: Direction) -> Vec<u32> {
    let mut flags: Vec<_> = components.iter().map(|of| (of.mirror, of.flags)).collect();
    flags.sort_unstable();
    let merit = |mirror: &[(u32, u32)]| {
        let has = |flag| mirror.iter().any(|(_, flags)| flags & flag != 0);
        (!has(STALE), has(PREFERRED[way as usize]))
    };
    let mirrors = || flags.chunk_by(|a, b| a.0 == b.0);
    let best = mirrors().map(merit).max();
    let serving = mirrors().filter(|mirror| Some(merit(mirror)) == best);
    serving.map(|mirror| mirror[0].0).take(way.pick(usize::MAX, 1)).collect()
}

/// Stripes count from the start of the file, not from that of the component.
fn deal_component(component: &Component, range: &Range<u64>, mut take: impl FnMut(u32, f64)) {
    let (start, end) = (range.start.max(component.start), range.end.min(component.end));
    let (size, count) = (component.stripe_size, component.targets.len() as u64);
    if start >= end || size == 0 || count == 0 {
        return;
    }
    let below = |offset: u64, place: u64| {
        let (stripe, within) = (offset / size, offset % size);
        let whole = stripe / count + u64::from(place < stripe % count);
        whole * size + if place == stripe % count { within } else { 0 }
    };
    for stripe in (start / size..=(end - 1) / size).take(count as usize) {
        let place = stripe % count;
        take(component.targets[place as usize], (below(end, place) - below(start, place)) as f64);
    }
}
