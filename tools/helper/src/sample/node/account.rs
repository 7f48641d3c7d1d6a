//! A job's account: how far the node's counters went while it ran.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

use logfile::{Meter, NANOS_PER_SECOND, Nanos, NodeSamples, Profile, Resolution, Rpcs, WallTime};

use super::reading::{Reading, Requests};

/// The longest time that one reading of a level stands for.
const LEVELS_LAST: Nanos = 60 * NANOS_PER_SECOND;

pub struct Account {
    /// When it was opened, by the wall clock and by this process's.
    since: (WallTime, Instant),
    /// When the last reading was taken, and the last value of every counter that has had one.
    last: (WallTime, Reading),
    samples: NodeSamples,
    /// By target and kind.
    rpcs: BTreeMap<(String, String), Rpcs>,
}

impl Account {
    /// Opens it now, at the `first` reading.
    pub fn open(host: String, first: Reading) -> Account {
        let since = (sys::clock::wall(), Instant::now());
        let samples = NodeSamples { host, ..NodeSamples::default() };
        Account { since, last: (since.0, first), samples, rpcs: BTreeMap::new() }
    }

    pub fn age(&self) -> Duration {
        self.since.1.elapsed()
    }

    /// Credits it with how far each counter has gone. One that fell was reset, and starts anew.
    pub fn advance(&mut self, reading: Reading) {
        let until = WallTime(self.since.0.0 + self.since.1.elapsed().as_nanos() as u64);
        let (from, last) = (replace(&mut self.last.0, until), &mut self.last.1);
        let samples = &mut self.samples;
        samples.covered.spread(from, until, until.since(from), Resolution::Rank);
        let mut amounts = BTreeMap::<_, u64>::new();
        for (key, value) in reading.meters {
            let amount = amounts.entry(key.0.clone()).or_default();
            let before = last.meters.insert(key, value).unwrap_or(value);
            *amount = amount.saturating_add(value.saturating_sub(before));
        }
        let unread = reading.unread_lustre.into_iter().map(|path| (Meter::LUSTRE_UNREAD, path));
        amounts.extend(unread.map(|key| (key, until.since(from))));
        for (key, amount) in amounts {
            // A node may have many idle disks. That a server sent nothing tells of the page cache.
            if amount > 0
                || key.1.is_empty()
                || [Meter::NFS_READ, Meter::LUSTRE_READ].contains(&key.0)
            {
                samples.meters.entry(key).or_default().spread(
                    from,
                    until,
                    amount,
                    Resolution::Rank,
                );
            }
        }
        for (level, value) in reading.levels {
            // A helper that was stopped for a day knows nothing of that day's levels.
            let from = from.max(WallTime(until.0.saturating_sub(LEVELS_LAST)));
            samples.levels.entry(level).or_default().add(from, until, value);
        }
        for (key, requests) in reading.rpcs {
            for (operation, now) in
                last.rpcs.get(&key).map(|before| sent(before, &requests)).unwrap_or_default()
            {
                self.rpcs.entry((key.0.clone(), operation)).or_default().merge(&now);
            }
            last.rpcs.insert(key, requests);
        }
    }

    /// Moves the samples so far into `profile`, and tells whether there were any.
    pub fn take(&mut self, profile: &mut Profile) -> bool {
        let fresh = NodeSamples { host: self.samples.host.clone(), ..NodeSamples::default() };
        let samples = replace(&mut self.samples, fresh);
        if samples.meters.is_empty() && samples.levels.is_empty() {
            return false;
        }
        profile.nodes = [samples].into_iter().collect();
        let named = |((target, operation), rpcs)| Rpcs { target, operation, ..rpcs };
        profile.rpcs = take(&mut self.rpcs).into_iter().map(named).collect();
        true
    }
}

/// The requests between two readings of a device.
fn sent(before: &Requests, now: &Requests) -> Requests {
    let grown = |(operation, now): (&String, &Rpcs)| {
        let was = before.get(operation).cloned().unwrap_or_default();
        let [count, time, bytes] =
            [(now.count, was.count), (now.time, was.time), (now.bytes, was.bytes)]
                .map(|(now, was)| now.saturating_sub(was));
        // A request's bytes are counted a moment after its reply.
        (count > 0 || bytes > 0)
            .then(|| (operation.clone(), Rpcs { count, time, bytes, ..Rpcs::default() }))
    };
    now.iter().filter_map(grown).collect()
}
