//! A node's copy of a launch's id link, so that one rank asks the log folder for all. It lies in
//! the job's folder, whose name is the key, and goes with that.

use alloc::format;

use job::Ask;
use job::settings::Settings;
use sys::dir::Locked;
use sys::kernel::fs::{self, AtFlags};

use super::Spool;
use super::member::job_name;

/// A rank waits so often, for so long, for the one that is asking, and then asks for itself.
const NAPS: u32 = 1000;
const NAP_MICROS: u64 = 2000;

/// The key of the launch whose ranks on this node have this `signature`.
pub fn shared_key(settings: &Settings, signature: u64, ask: Ask<'_>) -> Option<u64> {
    let Some(user) = Spool::candidates(settings).iter().find_map(|spool| spool.make().ok()) else {
        return ask();
    };
    let link = |key| format!("{}/launch_id.{signature:016x}", job_name(key));
    let known = || {
        let jobs = user.list(|_| true).ok()?;
        let mut keys = jobs.iter().filter_map(|job| u64::from_str_radix(job, 16).ok());
        keys.find(|&key| fs::statat(&user, link(key), AtFlags::SYMLINK_NOFOLLOW).is_ok())
    };
    let mut naps = 0..NAPS;
    let _turn = loop {
        let turn = Locked::alone(&user);
        if let Some(key) = known() {
            return Some(key);
        } else if turn.is_some() || naps.next().is_none() {
            break turn;
        }
        sys::sleep(NAP_MICROS);
    };
    let key = ask()?;
    if user.make_private(&job_name(key)).is_ok() {
        let _ = fs::symlinkat("taken", &user, link(key));
    }
    Some(key)
}
