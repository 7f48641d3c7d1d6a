//! The log's side of the comparison: which mount each of the servers' file systems is, which a log
//! does not say, and what the job did there.

use std::collections::{BTreeMap, BTreeSet};

use logfile::{Counter, Counters, Kind, Layer, Profile};

use crate::{Analysis, Cost, Target};

/// A kind of call that reaches the servers as a request of its own.
pub struct Call {
    /// Its name in JSON.
    pub key: &'static str,
    /// Its heading in a table.
    pub title: &'static str,
    /// The MDTs' counters for it.
    pub requests: &'static [&'static str],
    ours: Counter,
    is_in_darshan: bool,
}

/// The metadata calls that both sides count.
pub const CALLS: [Call; 5] = {
    const fn call(
        (key, title): (&'static str, &'static str),
        requests: &'static [&'static str],
        ours: Counter,
        is_in_darshan: bool,
    ) -> Call {
        Call { key, title, requests, ours, is_in_darshan }
    }
    [
        call(("opens", "Opens"), &["open"], Counter::Opens, true),
        call(("stats", "Stats"), &["getattr"], Counter::Stats, true),
        call(("removals", "Removals"), &["unlink", "rmdir"], Counter::Unlinks, false),
        call(("mkdirs", "Mkdirs"), &["mkdir"], Counter::Mkdirs, false),
        call(("renames", "Renames"), &["rename"], Counter::RenameSources, true),
    ]
};

/// What the log counted on the servers' file systems.
pub struct Ours {
    /// Bytes, by [`logfile::Direction`].
    pub bytes: [u64; 2],
    /// The calls that moved them.
    pub transfers: [u64; 2],
    /// The count of each of [`CALLS`], where the log has one.
    pub calls: [Option<u64>; CALLS.len()],
    /// Whether the log shows any file to be on Lustre. If not, all its files count.
    pub is_on_lustre: bool,
}

impl Ours {
    /// Of the files below `mounts`, or without any, of all on Lustre.
    pub fn of(profile: &Profile, mounts: &BTreeSet<&[u8]>) -> Ours {
        let [mut chosen, mut others] = [0; 2].map(|_| (Cost::default(), Counters::default()));
        let mut is_on_lustre = false;
        let is_file = |kind: Kind| kind != Kind::EXCLUDED && !kind.is_array();
        for file in crate::files(profile).filter(|file| is_file(file.kind)) {
            let mount = Target::mount_of(profile, &file.name);
            let is_chosen = (!mount.is_empty() || file.layout.is_some())
                && (mounts.is_empty() || mounts.contains(mount));
            is_on_lustre |= is_chosen;
            let (cost, counters) = if is_chosen { &mut chosen } else { &mut others };
            *cost = *cost + file.lowest_cost();
            for record in Layer::reaching_kernel().filter_map(|of| file.layer(of)) {
                counters.merge(&record.counters);
            }
        }
        let (cost, mut counters) = if is_on_lustre { chosen } else { others };
        counters[Counter::Opens] = counters.opens();
        // Darshan does not name the scheduler.
        let is_darshans =
            profile.job.identity.scheduler.as_ref().is_some_and(|s| s.name.is_empty());
        Ours {
            bytes: [cost.bytes_read, cost.bytes_written],
            transfers: [counters[Counter::Reads], counters[Counter::Writes]],
            calls: CALLS.map(|of| (of.is_in_darshan || !is_darshans).then(|| counters[of.ours])),
            is_on_lustre,
        }
    }
}

/// The bytes that the servers moved for the job, by file system and by the index of each OST.
pub type Served<'a> = BTreeMap<&'a [u8], BTreeMap<u32, u64>>;

/// The mount of each file system that one can be found for: the one named after it, or else the one
/// whose load on the targets is most alike, or else the only one.
pub fn pair<'a>(served: &Served<'a>, analysis: &Analysis) -> BTreeMap<&'a [u8], Vec<u8>> {
    let mounts: Vec<_> =
        analysis.targets.chunk_by(|a, b| a.target.mount == b.target.mount).collect();
    let mut candidates = Vec::new();
    for (&name, bytes) in served {
        for loads in &mounts {
            let mount = &loads[0].target.mount;
            let on_both = |load: &crate::TargetLoad| {
                bytes.get(&load.target.index).map_or(0.0, |&bytes| bytes.min(load.bytes()) as f64)
            };
            let common: f64 = loads.iter().map(on_both).sum();
            let all = loads.iter().map(|load| load.bytes()).chain(bytes.values().copied());
            let likeness = common / all.map(|bytes| bytes as f64).sum::<f64>().max(1.0);
            let is_named = mount.split(|&byte| byte == b'/').any(|part| part == name);
            if is_named || likeness > 0.0 || (served.len(), mounts.len()) == (1, 1) {
                candidates.push((f64::from(u8::from(is_named)) + likeness, name, mount));
            }
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut pairs = BTreeMap::new();
    for (_, name, mount) in candidates {
        if !pairs.contains_key(name) && !pairs.values().any(|taken| taken == mount) {
            pairs.insert(name, mount.clone());
        }
    }
    pairs
}
