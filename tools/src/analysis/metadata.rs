//! The calls that move no data, counted and named.

use std::cmp::Reverse;

use logfile::{Counter, Counters};

use crate::text::counted;

const KINDS: [(Counter, &str); 12] = [
    (Counter::Opens, "open"),
    (Counter::Stats, "stat"),
    (Counter::Seeks, "seek"),
    (Counter::FailedLookups, "failed look-up"),
    (Counter::Accesses, "access check"),
    (Counter::Listings, "listing"),
    (Counter::Unlinks, "removal"),
    (Counter::Mkdirs, "mkdir"),
    (Counter::RenameSources, "rename"),
    (Counter::Truncates, "truncation"),
    (Counter::Views, "view"),
    (Counter::OtherMetadata, "other call"),
];

/// How many metadata calls there were, closes apart.
pub fn metadata_calls(counters: &Counters) -> u64 {
    KINDS.iter().map(|&(kind, _)| counters[kind]).fold(0, u64::saturating_add)
}

/// The commonest kinds, as `1,200 opens, 14 stats`; none if there were no such calls.
pub fn name_calls(counters: &Counters) -> Option<String> {
    let mut kinds = KINDS.map(|(kind, noun)| (counters[kind], noun));
    kinds.sort_by_key(|&(calls, _)| Reverse(calls));
    let named = kinds.iter().take(4).filter(|(calls, _)| *calls > 0);
    let named: Vec<_> = named.map(|&(calls, noun)| counted(calls, noun)).collect();
    (!named.is_empty()).then(|| named.join(", "))
}
