//! Telling apart launches that have the same name: a port, a process id and an id that the user
//! chose all come round again.
//!
//! Such a launch has an *id link*: a symbolic link in the [`LaunchLinks`] that holds the launch's
//! id and the time. A name's id links are numbered. A node takes the last one, unless that is too
//! old or another process has used it at this node's *position* in the launch. It then makes the
//! next.
//!
//! `torchrun` starts its workers in rounds, each with an id link. An agent that was in an earlier
//! round puts the id that it has into the new id link, and an agent that joins learns it from
//! there.

use alloc::format;

use logfile::{NANOS_PER_SECOND, Nanos, WallTime};
use sys::clock;
use sys::dir::{Errno, Result};

use super::launch_links::LaunchLinks;
use super::{Destination, hash};

/// How often a node may lose the race to make an id link, to another launch.
const ATTEMPTS: u64 = 64;
/// Names share so many rows of positions, so that positions do not pile up.
const ROWS: u64 = 64;
/// The start of a process is known to within this.
const TICK: Nanos = NANOS_PER_SECOND / 50;
/// How often a joining agent looks for the others' id link, and how many microseconds apart.
const LOOKS: u32 = 10;
const NAP: u64 = 50_000;

/// What a node knows of the launch for which it needs an id link.
#[derive(Clone, Copy, Default)]
pub struct Claim {
    /// What all nodes that start together have in common, besides the name.
    pub round: u64,
    /// This node's position in the launch, which no other of them has.
    pub position: u32,
    /// The process that has the position.
    pub holder: u64,
    /// When that started.
    pub began: WallTime,
    /// How much earlier another may have.
    pub spread: Nanos,
    /// How often the holder has restarted its workers, if it is one that may.
    pub restarts: Option<u32>,
    /// Whether the launch may be older than the holder.
    pub may_be_joining: bool,
}

impl Claim {
    /// What is common to the ranks on a node that share one id link.
    pub fn signature(&self, name: u64) -> u64 {
        hash(&(name, self.round, self.holder, self.restarts))
    }

    /// The id of the launch with this `name`. It may hang.
    pub fn take(&self, destination: &Destination, name: u64) -> Result<u64> {
        let launch_links = LaunchLinks::open(destination)?;
        let (series, agent) = (hash(&(name, self.round)), format!("agent.{:016x}", self.holder));
        let (position, used) =
            (format!("position.{}.{}", series % ROWS, self.position), format!("{name:016x}.used"));
        let link = |number: u64| format!("{series:016x}.{number}");
        let known = if self.restarts.is_some() { launch_links.numbers(&agent)? } else { None };
        let known = known.and_then(|[of, id]| (of == name).then_some(id));
        let last_use = launch_links.numbers(&position)?;
        // Rounds may share a row, and a position that was taken in one is free in the next.
        let use_of = |id: u64| id ^ series;
        let is_mine = |&[id, time]: &[u64; 2]| {
            let is_taken =
                last_use.is_some_and(|[with, holder]| with == use_of(id) && holder != self.holder);
            // Workers start only once all agents have, so no other launch has made an id link
            // since.
            let is_since = self.restarts.is_some() && time > self.began.0 + TICK;
            is_since || !is_taken && time.saturating_add(self.spread) >= self.began.0
        };
        let next = first_failing(|number| matches!(launch_links.read(&link(number)), Ok(Some(_))));
        let mut launch_id = match next.checked_sub(1).filter(|_| known.is_none()) {
            Some(last) => launch_links.numbers(&link(last))?.filter(is_mine),
            None => None,
        };
        if known.is_none() && self.may_be_joining && launch_links.read(&used)?.is_some() {
            for _ in 0..LOOKS {
                if launch_id.is_none() {
                    sys::sleep(NAP);
                    launch_links.refresh();
                    launch_id = launch_links.numbers(&link(next))?.filter(is_mine);
                }
            }
        }
        let mut numbers = next..next + ATTEMPTS;
        let id = loop {
            if let Some([id, _]) = launch_id {
                break id;
            }
            let (link, id) =
                (link(numbers.next().ok_or(Errno::AGAIN)?), known.unwrap_or_else(sys::random));
            launch_links.offer(&link, format!("{id} {}", clock::wall().0).as_bytes())?;
            launch_id = if known.is_some() {
                Some([id, 0])
            } else {
                launch_links.numbers(&link)?.filter(is_mine)
            };
        };
        // The launch has its id by now, whatever becomes of these.
        if last_use != Some([use_of(id), self.holder]) {
            launch_links.remove(&position);
            let _ =
                launch_links.offer(&position, format!("{} {}", use_of(id), self.holder).as_bytes());
        }
        if self.restarts.is_some() && known.is_none() {
            let _ = launch_links.offer(&agent, format!("{name} {id}").as_bytes());
            let _ = launch_links.offer(&used, b"0");
        }
        Ok(id)
    }
}

/// The first number of which `holds` is false, if it is true of all before and of none after.
fn first_failing(holds: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, 0);
    while high < u32::MAX.into() && holds(high) {
        (low, high) = (high + 1, 2 * high + 1);
    }
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_end_of_any_run_in_few_steps() {
        for end in (0..70).chain([100_000]) {
            let steps = core::cell::Cell::new(0);
            let holds = |number| {
                steps.set(steps.get() + 1);
                number < end
            };
            assert_eq!(first_failing(holds), end);
            assert!(steps.get() < 40);
        }
    }
}
