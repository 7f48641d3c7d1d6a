//! The calls that move no data, counted and named.

use std::cmp::Reverse;
use std::sync::LazyLock;

use logfile::{Counter, Counters};
use text::counted;

use crate::calls::shown;

static KINDS: LazyLock<Vec<(Counter, &str)>> = LazyLock::new(|| {
    Counter::ALL.iter().filter_map(|&kind| Some((kind, kind.metadata_call()?))).collect()
});

/// How many metadata calls there were, closes apart.
pub fn metadata_calls(counters: &Counters) -> u64 {
    KINDS.iter().map(|&(kind, _)| shown(counters, kind)).fold(0, u64::saturating_add)
}

/// Those that are a file system's work, which a seek is not.
pub fn calls_on_names(counters: &Counters) -> u64 {
    metadata_calls(counters).saturating_sub(counters[Counter::Seeks])
}

/// The commonest kinds, as `1,200 opens, 14 stats`; none if there were no such calls.
pub fn name_calls(counters: &Counters) -> Option<String> {
    let mut kinds: Vec<_> =
        KINDS.iter().map(|&(kind, noun)| (shown(counters, kind), noun)).collect();
    kinds.sort_by_key(|&(calls, _)| Reverse(calls));
    let named = kinds.iter().take(4).filter(|(calls, _)| *calls > 0);
    let named: Vec<_> = named.map(|&(calls, noun)| counted(calls, noun)).collect();
    (!named.is_empty()).then(|| named.join(", "))
}
