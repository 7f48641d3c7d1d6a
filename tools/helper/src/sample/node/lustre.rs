//! The Lustre client's counters of requests: the `stats` file of each of its `osc` and `mdc`
//! devices.

use logfile::{Meter, Rpcs};

use super::mounts::Mounts;
use super::reading::{Reading, Requests};
use crate::sample::link::Link;
use crate::system::System;

/// Reads them, or has the `service` read them. The mounts for which neither can are noted.
pub fn read(system: &System, mounts: &Mounts, service: Option<&Link>, reading: &mut Reading) {
    let mounts: Vec<_> = mounts.of_type(|fs_type| fs_type == "lustre").collect();
    if mounts.is_empty() {
        return;
    }
    let own = Some(system.lustre_stats()).filter(|devices| !devices.is_empty());
    let devices = own.or_else(|| service?.lustre_stats()).unwrap_or_default();
    if devices.is_empty() {
        reading.unread_lustre = mounts.iter().map(|mount| mount.path.clone()).collect();
    }
    for (name, text) in devices {
        // A device is named `FILESYSTEM-OST000e-osc-INSTANCE`, with an instance for each mount.
        let parts = name.rsplit_once("-osc-").or_else(|| name.rsplit_once("-mdc-"));
        let Some(((target, _), requests)) = parts.zip(requests(&text)) else { continue };
        let file_system = target.rsplit_once('-').map_or(target, |(name, _)| name);
        // A mount's source is `SERVERS:/FILESYSTEM`, perhaps with a folder after it.
        let named = |source: &str| source.split('/').nth(1) == Some(file_system);
        let mount = mounts.iter().find(|mount| named(&mount.source));
        let path = mount.map_or(file_system.as_bytes(), |mount| &mount.path);
        for (meter, operation) in
            [(Meter::LUSTRE_READ, "ost_read"), (Meter::LUSTRE_WRITTEN, "ost_write")]
        {
            let bytes = requests.get(operation).map_or(0, |rpcs| rpcs.bytes);
            reading.add_part(meter, path, &name, Some(bytes));
        }
        reading.rpcs.insert((target.into(), name.clone()), requests);
    }
}

/// A device's requests by their kind, of which those that never came are not listed. None if the
/// text is not whole, since what it lacks would later seem to have grown from nothing.
fn requests(text: &str) -> Option<Requests> {
    let mut all = Requests::new();
    for line in text.strip_prefix("snapshot_time")?.strip_suffix('\n')?.lines() {
        // `NAME COUNT samples [UNIT] MIN MAX SUM …`
        let words: Vec<_> = line.split_whitespace().collect();
        let [name, count, "samples", unit, ..] = words[..] else { continue };
        let sum: u64 = words.get(6).map_or(Some(0), |sum| sum.parse().ok())?;
        let (operation, rpcs) = match name {
            "read_bytes" => ("ost_read", Rpcs { bytes: sum, ..Rpcs::default() }),
            "write_bytes" => ("ost_write", Rpcs { bytes: sum, ..Rpcs::default() }),
            // The first are about all requests together, and pings are sent by an idle node too.
            _ if name.starts_with("req") || name == "obd_ping" => continue,
            _ => {
                let time = if unit.starts_with("[usec") { sum.saturating_mul(1000) } else { 0 };
                (name, Rpcs { count: count.parse().ok()?, time, ..Rpcs::default() })
            }
        };
        all.entry(operation.into()).or_default().merge(&rpcs);
    }
    Some(all)
}
