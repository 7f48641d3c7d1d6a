//! Telling apart launches on several nodes that have the same name: a port, a process id and an id
//! that the user chose all come round again.
//!
//! Such a launch has a *ticket*, a link in the log folder that holds the time when its first rank
//! came. A name's tickets are numbered. One that is older than a rank's agent is an earlier launch's,
//! so the rank takes the first that is not, or makes it. Only one rank can make a link.

use alloc::format;
use alloc::vec::Vec;

use logfile::WallTime;

use super::Destination;
use crate::sys;
use crate::sys::dir::Errno;
use crate::sys::kernel::fs;

/// How often a rank may lose the making of a ticket to one that is too old for it.
const ATTEMPTS: u64 = 64;

/// The ticket of the launch with this name, none of whose ranks came before `since`. There is none
/// where the log folder takes no links, and that too is the same for all ranks.
pub fn take(destination: &Destination, name: u64, since: WallTime) -> Option<WallTime> {
    let folder = destination.make_folder().ok()?.make_private(&format!(".launches-{}", sys::uid()));
    let folder = folder.ok()?;
    let link = |number: u64| format!("{name:016x}.{number}");
    let read = |number| {
        let time = fs::readlinkat(&folder, link(number), Vec::new()).ok()?;
        time.to_str().ok()?.parse().ok().map(WallTime)
    };
    let first = first_failing(|number| read(number).is_some_and(|time| time < since));
    for number in first..first + ATTEMPTS {
        if read(number).is_none() {
            let now = format!("{}", crate::clock::wall().max(since).0);
            if !matches!(fs::symlinkat(now, &folder, link(number)), Ok(()) | Err(Errno::EXIST)) {
                return None;
            }
        }
        if let Some(time) = read(number).filter(|&time| time >= since) {
            return Some(time);
        }
    }
    None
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
