//! The reduction of all ranks' profiles to rank 0, over a binomial tree.
//!
//! The ranks first find the files that all of them used. Those then merge on the way up, so a
//! shared file costs one record per message however many ranks lie below. Every rank takes every
//! step whatever goes wrong locally, so none is left waiting: a failure travels up as an empty
//! message.

use alloc::vec::Vec;

use logfile::{Profile, Rank, Record};

use crate::sys::workshop;

/// The most files that are tested for being shared. The rest merge when the log is written.
const MAX_SHARED: usize = 1 << 20;

/// A way to pass messages between ranks. Those between two ranks arrive in order.
pub trait Transport {
    /// Why a message could not be passed.
    type Error;
    /// Sends a message.
    fn send(&mut self, to: u32, message: &[u8]) -> Result<(), Self::Error>;
    /// Receives one. It comes out empty if there is no memory for it.
    fn receive(&mut self, from: u32) -> Result<Vec<u8>, Self::Error>;
}

/// One rank's place in the tree.
pub struct Tree<T> {
    /// The way to the others.
    pub transport: T,
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub ranks: u32,
}

impl<T: Transport> Tree<T> {
    fn parent(&self) -> Option<u32> {
        (self.rank != 0).then(|| self.rank & (self.rank - 1))
    }

    /// Smallest subtree first, since that is ready first.
    fn children(&self) -> impl DoubleEndedIterator<Item = u32> + use<T> {
        let (rank, ranks) = (self.rank, self.ranks);
        (0..rank.trailing_zeros())
            .map(move |bit| rank | 1 << bit)
            .filter(move |&child| child < ranks)
    }

    /// Gives every rank rank 0's `message`.
    pub fn broadcast(&mut self, mut message: Vec<u8>) -> Result<Vec<u8>, T::Error> {
        if let Some(parent) = self.parent() {
            message = self.transport.receive(parent)?;
        }
        self.children().rev().try_for_each(|child| self.transport.send(child, &message))?;
        Ok(message)
    }

    /// Combines all ranks' values. Rank 0 gets the result, or none if any rank had none.
    fn gather<V>(
        &mut self,
        mut value: Option<V>,
        combine: impl Fn(V, Vec<u8>) -> Option<V>,
        encode: impl FnOnce(V) -> Vec<u8>,
    ) -> Result<Option<V>, T::Error> {
        for child in self.children() {
            let message = self.transport.receive(child)?;
            value = workshop::run(|| combine(value?, message)).flatten();
        }
        let Some(parent) = self.parent() else { return Ok(value) };
        let message = workshop::run(|| value.map(encode)).flatten();
        self.transport.send(parent, &message.unwrap_or_default()).map(|()| None)
    }

    /// Merges all ranks' profiles. Rank 0 gets the result, or none if any rank had none.
    pub fn reduce(&mut self, profile: Option<Profile>) -> Result<Option<Profile>, T::Error> {
        let own = workshop::run(|| profile.as_ref().map(fingerprints)).flatten();
        let intersect = |ours: Vec<Print>, theirs: Vec<u8>| {
            Some(ours.into_iter().filter(|print| has(&theirs, print)).collect())
        };
        let shared = self.gather(own, intersect, Vec::into_flattened)?;
        let shared = self.broadcast(shared.unwrap_or_default().into_flattened())?;

        let (rank, alone) = (Some(Rank(self.rank)), self.ranks == 1);
        let share = |mut profile: Profile| {
            let mut records = profile.records.into_rows().peekable();
            let mut previous: Option<Record> = None;
            let marked = core::iter::from_fn(|| {
                let mut record = records.next()?;
                // Under a launcher that is not known, a rank may also carry another's children.
                let is_first = previous.as_ref().is_none_or(|p| !p.same_file_and_layer(&record));
                if is_first
                    && !alone
                    && record.rank() == rank
                    && has(&shared, &fingerprint(&record))
                {
                    record.share();
                }
                Some(previous.insert(record).clone())
            });
            profile.records = marked.collect();
            profile
        };
        let profile = workshop::run(|| profile.map(share)).flatten();
        let merge = |mut ours: Profile, message: Vec<u8>| {
            let theirs = Profile::from_bytes(&message).ok()?;
            drop(message);
            ours.merge(theirs);
            Some(ours)
        };
        self.gather(profile, merge, |profile| profile.to_bytes())
    }
}

/// A hash of a file and a layer.
type Print = [u8; 8];

fn fingerprint(record: &Record) -> Print {
    let seed = u64::from(record.layer.0) << 1 | u64::from(record.kind.is_pooled());
    xxhash_rust::xxh3::xxh3_64_with_seed(&record.name, seed).to_be_bytes()
}

fn fingerprints(profile: &Profile) -> Vec<Print> {
    let mut prints: Vec<Print> =
        profile.records.iter().take(MAX_SHARED).map(|r| fingerprint(&r)).collect();
    prints.sort_unstable();
    prints
}

fn has(sorted: &[u8], print: &Print) -> bool {
    sorted.as_chunks().0.binary_search(print).is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use logfile::{Counter, Job, Kind, Layer};

    use super::*;

    struct Channels {
        to: Vec<Sender<Vec<u8>>>,
        from: Vec<Receiver<Vec<u8>>>,
    }

    impl Transport for Channels {
        type Error = ();

        fn send(&mut self, to: u32, message: &[u8]) -> Result<(), ()> {
            self.to[to as usize].send(message.to_vec()).map_err(drop)
        }

        fn receive(&mut self, from: u32) -> Result<Vec<u8>, ()> {
            self.from[from as usize].recv().map_err(drop)
        }
    }

    /// Every rank writes `rank + 1` bytes to `/all`, the even ones to `/even`, and each to its own.
    fn profile(rank: u32, ranks: u32) -> Profile {
        let names = ["/all".into(), "/even".into(), std::format!("/own{rank}")];
        let used = names
            .into_iter()
            .filter(|name: &std::string::String| rank.is_multiple_of(2) || name != "/even");
        let records = used.map(|name| {
            let mut record = Record::new(name, Kind::FILE, Layer::POSIX, Rank(rank));
            record.counters[Counter::BytesWritten] = u64::from(rank) + 1;
            record.counters[Counter::WriteTime] = u64::from(rank) + 1;
            record
        });
        Profile {
            job: Job { ranks, ..Job::default() },
            records: records.collect(),
            ..Profile::default()
        }
    }

    fn reduce(ranks: u32, failing: Option<u32>) -> Option<Profile> {
        let mut ends: Vec<_> =
            (0..ranks).map(|_| Channels { to: Vec::new(), from: Vec::new() }).collect();
        for (a, b) in (0..ends.len()).flat_map(|a| (0..ranks as usize).map(move |b| (a, b))) {
            let (sender, receiver) = channel();
            ends[a].to.push(sender);
            ends[b].from.push(receiver);
        }
        let threads = (0..).zip(ends).map(|(rank, transport)| {
            let own = (failing != Some(rank)).then(|| profile(rank, ranks));
            std::thread::spawn(move || Tree { transport, rank, ranks }.reduce(own).unwrap())
        });
        let mut results: Vec<_> =
            threads.collect::<Vec<_>>().into_iter().map(|t| t.join().unwrap()).collect();
        results.swap_remove(0)
    }

    #[test]
    fn the_tree_gives_what_merging_in_a_row_gives_at_any_size() {
        for ranks in [1, 2, 3, 7, 8, 21] {
            let mut expected =
                Profile::merge_all((0..ranks).map(|rank| profile(rank, ranks))).unwrap();
            expected.settle();
            assert_eq!(reduce(ranks, None), Some(expected), "{ranks} ranks");
        }
    }

    #[test]
    fn a_rank_that_fails_holds_nobody_up_and_rank_zero_learns_of_it() {
        for failing in [0, 4, 5] {
            assert_eq!(reduce(7, Some(failing)), None);
        }
    }
}
