//! The links by which nodes tell rank 0 that their ranks are listening, and until when. Each is
//! named after its node's lowest rank. One that rank 0 fails to see only makes the verdict a "no".
//!
//! All of this may hang, and so is for [`deadline::run`](sys::deadline::run).

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use job::Destination;
use job::launch_links::LaunchLinks;
use logfile::{NANOS_PER_SECOND, Nanos};
use sys::clock;
use sys::dir::{Errno, Result};

/// Rank 0 makes no offer to a node that will stop listening sooner than this.
pub(super) const MARGIN: Nanos = 3 * NANOS_PER_SECOND / 2;
/// The longest pause between two looks, in microseconds.
const LONGEST_NAP: u64 = 100_000;
/// The types of ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs.
pub const LOCAL_FILE_SYSTEMS: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];

/// The profiled ranks of a node.
#[derive(Clone, Copy)]
pub struct Node {
    /// The lowest of them.
    pub lowest: u32,
    /// The highest.
    pub highest: u32,
    /// Their number.
    pub count: u32,
}

impl Node {
    /// The next rank that may be another node's lowest.
    fn next(self) -> u32 {
        let is_block = self.highest.wrapping_sub(self.lowest) == self.count.wrapping_sub(1);
        self.lowest.saturating_add(if is_block { self.count.max(1) } else { 1 })
    }
}

/// The markers of one MPI program.
#[derive(Clone, Copy)]
pub struct Markers<'a> {
    /// The job's log.
    pub destination: &'a Destination,
    /// The job's key.
    pub key: u64,
    /// How many MPI programs the job has run before.
    pub program: u32,
}

impl Markers<'_> {
    fn name(self, lowest: u32) -> String {
        format!("{:016x}.{}.ranks.{lowest}", self.key, self.program)
    }

    /// Leaves that of `node`, which goes on listening for as long as `lasts`.
    pub fn leave(self, node: Node, lasts: Nanos) -> Result<()> {
        let text = format!("{} {} {}", node.highest, node.count, clock::wall().0 + lasts);
        LaunchLinks::open(self.destination)?.offer(&self.name(node.lowest), text.as_bytes())
    }

    /// Removes it.
    pub fn withdraw(self, lowest: u32) -> Result<()> {
        LaunchLinks::open(self.destination)
            .map(|launch_links| launch_links.remove(&self.name(lowest)))
    }

    /// For rank 0, whose `own` node listens for as long as `lasts`: how many of the `ranks` it
    /// finds in time to make them an offer. It stops if that node has given up.
    pub fn count(self, own: impl Fn() -> Option<Node>, ranks: u32, lasts: Nanos) -> Result<u32> {
        let mut end = (clock::wall().0 + lasts).saturating_sub(MARGIN);
        let (mut found, mut others) = (BTreeMap::<u32, Node>::new(), 0u32);
        let (mut nap, mut allowed) = (1000, 1u32);
        let launch_links = LaunchLinks::open(self.destination)?;
        loop {
            sys::sleep(nap);
            launch_links.refresh();
            let own = own().ok_or(Errno::CANCELED)?;
            // A miss is mostly a node that is late. Only later is it taken for an irregular
            // placement.
            let (mut lowest, mut misses) = (own.next(), 0);
            while lowest < ranks && misses < allowed && others + own.count < ranks {
                if !found.contains_key(&lowest)
                    && let Some([highest, count, until]) =
                        launch_links.numbers(&self.name(lowest))?
                {
                    let count = count.min(ranks.into()) as u32;
                    found.insert(lowest, Node { lowest, highest: highest as u32, count });
                    (others, end) = (others + count, end.min(until.saturating_sub(MARGIN)));
                }
                misses += u32::from(!found.contains_key(&lowest));
                lowest = found.get(&lowest).map_or(lowest + 1, |node| node.next());
                if clock::wall().0 > end {
                    break;
                }
            }
            if clock::wall().0 > end {
                return Ok((others + own.count).min(ranks - 1));
            } else if others + own.count >= ranks {
                return Ok(others + own.count);
            }
            (nap, allowed) = ((2 * nap).min(LONGEST_NAP), allowed.saturating_mul(2));
        }
    }

    /// Whether they lie on a kind of file system that a node has to itself, unless it exports it.
    pub fn are_on_local_disk(self) -> Result<bool> {
        Ok(LOCAL_FILE_SYSTEMS.contains(&LaunchLinks::open(self.destination)?.file_system()?))
    }
}
