//! Noticing whose spools there are. Anyone can fill the folders that hold them, so each is listed
//! by a thread of its own, and for no more than a share of the time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use delivery::spool::Spool;
use job::settings::Settings;

use crate::owners::{self, Stamp};
use crate::system::worked;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A listing waits so many times as long as it worked.
const THRIFT: u32 = 200;

/// Calls `tell` with a folder's number and its spools whenever those have changed, until it fails.
pub fn watch(
    settings: &Settings,
    tell: impl Fn(usize, BTreeMap<u32, Stamp>) -> bool + Clone + Send + 'static,
) -> io::Result<()> {
    for (at, spool) in Spool::candidates(settings).into_iter().enumerate() {
        let (tell, mut last, mut lent) = (tell.clone(), BTreeMap::new(), Lent::default());
        thread::Builder::new().spawn(move || {
            loop {
                let (start, mut found) = (worked(), owners::others(&spool));
                found.retain(|uid, _| last.contains_key(uid) || !lent.has(*uid));
                if found != last && !tell(at, found.clone()) {
                    return;
                }
                last = found;
                thread::sleep(((worked() - start) * THRIFT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
        })?;
    }
    Ok(())
}

/// The ids that users have for their containers. With those, one user could pass for thousands.
#[derive(Default)]
pub struct Lent {
    ids: Vec<Range<u32>>,
    read: Option<Instant>,
}

impl Lent {
    pub fn has(&mut self, uid: u32) -> bool {
        if self.read.is_none_or(|at| at.elapsed() >= LONGEST_PAUSE) {
            self.ids = subordinate_ids(&fs::read_to_string("/etc/subuid").unwrap_or_default());
            self.read = Some(Instant::now());
        }
        self.ids.iter().any(|ids| ids.contains(&uid))
    }
}

fn subordinate_ids(table: &str) -> Vec<Range<u32>> {
    let range = |line: &str| {
        let (first, count) = line.split_once(':')?.1.split_once(':')?;
        let first: u32 = first.parse().ok()?;
        Some(first..first.saturating_add(count.trim().parse().ok()?))
    };
    table.lines().filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_subuid_is_a_range() {
        let table = "ada:100000:65536\n# why\n1002:4294967290:9\n";
        assert_eq!(subordinate_ids(table), [100_000..165_536, 4_294_967_290..u32::MAX]);
    }
}
