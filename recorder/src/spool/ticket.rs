//! A node's copy of a launch's ticket, so that one rank asks the log folder for all. It lies in the
//! job's folder, whose name is the key, and goes with that.

use alloc::format;
use alloc::vec::Vec;

use logfile::WallTime;

use super::Spool;
use super::member::job_name;
use crate::job::Ask;
use crate::settings::Settings;
use crate::sys;
use crate::sys::dir::Locked;
use crate::sys::kernel::fs;

/// A rank waits so often, for so long, for the one that is asking, and then asks for itself.
const NAPS: u32 = 1000;
const NAP_MICROS: u64 = 2000;

/// The key of the launch with this `name`, none of whose ranks came before `since`.
pub fn shared_key(settings: &Settings, name: u64, since: WallTime, ask: Ask<'_>) -> u64 {
    let Some(user) = Spool::candidates(settings).iter().find_map(|spool| spool.make().ok()) else {
        return ask().0;
    };
    let link = |key| format!("{}/ticket.{name:016x}", job_name(key));
    let ticket_of = |key| {
        let time = fs::readlinkat(&user, link(key), Vec::new()).ok()?;
        Some((time.to_str().ok()?.parse::<u64>().ok().filter(|&time| time >= since.0)?, key))
    };
    let known = || {
        let jobs = user.list(|_| true).ok()?;
        let keys = jobs.iter().filter_map(|job| u64::from_str_radix(job, 16).ok());
        keys.filter_map(ticket_of).min().map(|(_, key)| key)
    };
    let mut naps = 0..NAPS;
    let _turn = loop {
        let turn = Locked::alone(&user);
        if let Some(key) = known() {
            return key;
        } else if turn.is_some() || naps.next().is_none() {
            break turn;
        }
        sys::sleep(NAP_MICROS);
    };
    let (key, ticket) = ask();
    if let Some(time) = ticket.filter(|_| user.make_private(&job_name(key)).is_ok()) {
        let _ = fs::symlinkat(format!("{}", time.0), &user, link(key));
    }
    key
}
