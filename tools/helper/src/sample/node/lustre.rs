//! The Lustre client's counters of requests: the `stats` file of each of its `osc` and `mdc`
//! devices.

use logfile::{Meter, Rpcs};

use super::mounts::Mounts;
use super::reading::{Reading, Requests};
use super::system::System;

/// Later releases keep them in the second, which often only root may read.
const FOLDERS: [&str; 2] = ["/proc/fs/lustre", "/sys/kernel/debug/lustre"];

pub fn read(system: &System, mounts: &Mounts, reading: &mut Reading) {
    let mounts: Vec<_> = mounts.of_type(|fs_type| fs_type == "lustre").collect();
    for sort in ["osc", "mdc"].into_iter().filter(|_| !mounts.is_empty()) {
        let of_folder = |folder| {
            let devices = system.names(&format!("{folder}/{sort}"));
            let read = |name| (system.text(format!("{folder}/{sort}/{name}/stats")), name);
            devices.map(read).filter(|(text, _)| !text.is_empty()).collect::<Vec<_>>()
        };
        let devices = FOLDERS.into_iter().map(of_folder).find(|devices| !devices.is_empty());
        for (text, name) in devices.into_iter().flatten() {
            // A device is named `FILESYSTEM-OST000e-osc-INSTANCE`, with an instance for each mount.
            let Some((target, _)) = name.rsplit_once(&format!("-{sort}-")) else { continue };
            let file_system = target.rsplit_once('-').map_or(target, |(name, _)| name);
            // A mount's source is `SERVERS:/FILESYSTEM`, perhaps with a folder after it.
            let named = |source: &str| source.split('/').nth(1) == Some(file_system);
            let mount = mounts.iter().find(|mount| named(&mount.source));
            let path = mount.map_or(file_system.as_bytes(), |mount| &mount.path);
            let Some(requests) = requests(&text) else { continue };
            for (meter, operation) in
                [(Meter::LUSTRE_READ, "ost_read"), (Meter::LUSTRE_WRITTEN, "ost_write")]
            {
                let bytes = requests.get(operation).map_or(0, |rpcs| rpcs.bytes);
                reading.add_part(meter, path, &name, Some(bytes));
            }
            reading.rpcs.insert((target.into(), name.clone()), requests);
        }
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
