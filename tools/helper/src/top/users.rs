//! Whose spools are looked at: one's own, and for root everybody's.

use std::collections::BTreeSet;

use delivery::spool::Spool;
use job::settings::Settings;
use rustix::thread::{Uid, set_thread_res_uid};

use crate::owners;

/// Lets `look` see each spool, as its owner. Returns how many users' it has no right to see.
pub fn each_spool(settings: &Settings, mut look: impl FnMut(&Spool)) -> usize {
    let own = Spool::candidates(settings);
    own.iter().for_each(&mut look);
    let others: BTreeSet<_> = own.iter().flat_map(|it| owners::others(it).into_keys()).collect();
    let mut unread = 0;
    for uid in others {
        if sys::uid() == 0 && act_as(uid) {
            Spool::candidates(settings).iter().for_each(&mut look);
            assert!(act_as(0), "root cannot take its id back");
        } else {
            unread += 1;
        }
    }
    unread
}

/// Sets this thread's effective user. libc's function would wait for every thread, stuck or not.
fn act_as(uid: u32) -> bool {
    set_thread_res_uid(None, Uid::from_raw(uid), None).is_ok()
}
