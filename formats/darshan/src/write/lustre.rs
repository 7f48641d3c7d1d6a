//! The model's layouts as records of Darshan's LUSTRE module.

use std::collections::BTreeSet;

use logfile::{Component, Layout, Profile, compare_paths};

use crate::layout::{LUSTRE_PATTERNS, POOL_SIZE, SHARED};
use crate::units::fixed_text;
use crate::{names, records};

/// The most words that the copies of one layout take. Beyond that, one stands for all ranks.
const MOST_REPEATED: usize = 1 << 18;

/// Each layout with the ranks that get a record of it: those that have a record of its file.
pub fn with_ranks(profile: &Profile) -> impl Iterator<Item = (Layout, BTreeSet<i64>)> {
    let mut files = profile.records.iter().peekable();
    profile.layouts.iter().filter(|layout| !layout.components.is_empty()).map(move |layout| {
        let mut ranks = BTreeSet::new();
        while let Some(record) = files.next_if(|of| compare_paths(&of.name, &layout.name).is_le()) {
            ranks.extend(
                (record.name == layout.name).then(|| records::rank_of(&record, &profile.job)),
            );
        }
        let words: usize = layout.components.iter().map(|of| 8 + of.targets.len()).sum();
        let is_of_all =
            ranks.is_empty() || ranks.contains(&SHARED) || ranks.len() * words > MOST_REPEATED;
        (layout, if is_of_all { [SHARED].into() } else { ranks })
    })
}

/// Appends the layout's record for each of the ranks to `out`.
pub fn encode(layout: &Layout, ranks: &BTreeSet<i64>, version: u32, out: &mut Vec<u8>) {
    let body = if version == 1 { widest_component(layout) } else { all_components(layout) };
    let id = names::record_id(&names::of_file(&layout.name));
    for rank in ranks {
        out.extend([id.to_le_bytes(), rank.to_le_bytes()].as_flattened().iter().chain(&body));
    }
}

fn words(values: impl IntoIterator<Item = i64>) -> impl Iterator<Item = u8> {
    values.into_iter().flat_map(i64::to_le_bytes)
}

/// Darshan has −1 for the end of the file.
fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(-1)
}

fn targets(component: &Component) -> impl Iterator<Item = i64> + Clone {
    component.targets.iter().map(|&target| target.into())
}

/// The first version has room for one component. The numbers of targets are not known.
fn widest_component(layout: &Layout) -> Vec<u8> {
    let plain = Component::default();
    let widest = layout.components.iter().max_by_key(|of| of.targets.len()).unwrap_or(&plain);
    let first = targets(widest).next().unwrap_or(-1);
    let head = [-1, -1, first, signed(widest.stripe_size), widest.targets.len() as i64];
    words(head.into_iter().chain(targets(widest))).collect()
}

fn all_components(layout: &Layout) -> Vec<u8> {
    let stripes = layout.components.iter().flat_map(targets);
    let mut out: Vec<u8> =
        words([layout.components.len() as i64, stripes.clone().count() as i64]).collect();
    for of in &layout.components {
        // Beside the kind of pattern, Lustre's word has bits for flags and for plain striping.
        let kind = |bits: u32| if bits & 0x700 == 0 { bits & 1 } else { bits & 0x700 };
        let listed = LUSTRE_PATTERNS.iter().find(|(_, bits, _)| kind(*bits) == kind(of.pattern));
        let (size, count) = (signed(of.stripe_size).max(0), of.targets.len() as i64);
        let (pattern, flags) = (listed.map_or(-1, |(darshan, ..)| *darshan), of.flags.into());
        out.extend(words([
            size,
            count,
            pattern,
            flags,
            signed(of.start),
            signed(of.end),
            of.mirror.into(),
        ]));
        out.extend(fixed_text(&of.pool, POOL_SIZE));
    }
    out.extend(words(stripes));
    out
}
