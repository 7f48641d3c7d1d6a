//! What the node has to be sampled: its mounts, by `/proc/self/mountinfo`, the disks under them,
//! and its network adapters.

use std::collections::BTreeMap;

use job::mounts::unescape;

use crate::system::System;

/// A line of the table.
pub struct Mount {
    /// `MAJOR:MINOR`.
    pub device: String,
    /// The folder of its file system that is mounted.
    pub root: Vec<u8>,
    pub path: Vec<u8>,
    pub fs_type: String,
    pub source: String,
    pub options: String,
}

pub struct Mounts {
    pub all: Vec<Mount>,
    /// Where each block device is mounted, by its name in `/proc/diskstats`.
    pub disks: BTreeMap<String, Vec<u8>>,
    /// The network's own adapters. Bridges, bonds and tunnels would count their traffic again.
    pub adapters: Vec<String>,
    /// The folders of the InfiniBand ports' counters, whose traffic passes no such adapter.
    pub ports: Vec<String>,
}

/// A table's lines. A file system goes by its shortest path, so those come first.
pub fn table(text: &str) -> Vec<Mount> {
    let mut all: Vec<_> = text.lines().filter_map(parse).collect();
    // Stable, so that the choice stays the same.
    all.sort_by_key(|mount| mount.path.len());
    all
}

fn parse(line: &str) -> Option<Mount> {
    let (own, of_source) = line.split_once(" - ")?;
    let (mut own, mut of_source) = (own.split(' ').skip(2), of_source.split(' '));
    Some(Mount {
        device: own.next()?.into(),
        root: unescape(own.next()?.as_bytes()),
        path: unescape(own.next()?.as_bytes()),
        fs_type: of_source.next()?.into(),
        source: of_source.next()?.into(),
        options: of_source.next()?.into(),
    })
}

impl Mounts {
    pub fn read(system: &System) -> Mounts {
        let all = table(&system.text("/proc/self/mountinfo"));
        let is_real =
            |folder: &str, name: &str| system.path(format!("{folder}/{name}/device")).exists();
        let table = system.text("/proc/diskstats");
        let mounted = table.lines().filter_map(|line| {
            let [major, minor, name] =
                *line.split_whitespace().collect::<Vec<_>>().first_chunk()?;
            // Btrfs has numbers of its own.
            let (number, node) = (format!("{major}:{minor}"), format!("/dev/{name}"));
            let mount = all.iter().find(|mount| mount.device == number || mount.source == node)?;
            // A loop device's traffic is also that of the disk under its image.
            (!name.starts_with("loop")).then(|| (name.into(), mount.path.clone()))
        });
        let mut disks: BTreeMap<String, _> = mounted.collect();
        if disks.is_empty() {
            // As in a container, whose files lie on disks that it does not see mounted.
            let real = system.names("/sys/block").filter(|name| is_real("/sys/block", name));
            disks = real.map(|name| (name.clone(), format!("/dev/{name}").into())).collect();
        }
        let mut adapters: Vec<_> =
            system.names("/sys/class/net").filter(|name| name != "lo").collect();
        if adapters.iter().any(|name| is_real("/sys/class/net", name)) {
            adapters.retain(|name| is_real("/sys/class/net", name));
        }
        let ports_of = |adapter: String| {
            let folder = format!("/sys/class/infiniband/{adapter}/ports");
            system.names(&folder).map(move |port| format!("{folder}/{port}/counters"))
        };
        let ports: Vec<_> = system.names("/sys/class/infiniband").flat_map(ports_of).collect();
        // IP over InfiniBand, whose type is `ARPHRD_INFINIBAND`, is in its port's counters.
        let is_ipoib =
            |name: &String| system.text(format!("/sys/class/net/{name}/type")).trim() == "32";
        adapters.retain(|name| ports.is_empty() || !is_ipoib(name));
        Mounts { all, disks, adapters, ports }
    }

    /// The mounts of the types that `is_wanted` picks.
    pub fn of_type(&self, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = &Mount> {
        self.all.iter().filter(move |mount| is_wanted(&mount.fs_type))
    }
}
