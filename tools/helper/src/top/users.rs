//! Whose spools are looked at: one's own, and for root everybody's.

use std::collections::BTreeSet;

use delivery::spool::Spool;
use job::settings::Settings;
use rustix::thread::{Uid, set_thread_res_uid};

use crate::recover;

/// Lets `look` see each spool, as its owner.
pub fn each_spool(settings: &Settings, mut look: impl FnMut(&Spool)) {
    let own = Spool::candidates(settings);
    own.iter().for_each(&mut look);
    if sys::uid() != 0 {
        return;
    }
    for uid in own.iter().flat_map(recover::other_owners).collect::<BTreeSet<_>>() {
        if act_as(uid) {
            Spool::candidates(settings).iter().for_each(&mut look);
            assert!(act_as(0), "root cannot take its id back");
        }
    }
}

/// Sets this thread's effective user. libc's function would wait for every thread, stuck or not.
fn act_as(uid: u32) -> bool {
    set_thread_res_uid(None, Uid::from_raw(uid), None).is_ok()
}
