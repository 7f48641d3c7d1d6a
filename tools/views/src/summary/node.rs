//! The kernel's counts, the page cache, the nodes, Lustre's requests and ways past FUSE, in lines and as JSON.

use analysis::{Analysis, Cache, Cost, NodeUse, Requests, RpcUse};
use logfile::{Counter, Counters, Direction, Layer, Meter, Profile};
use serde_json::{Map, Value, json};
use text::{bytes, count, counted, duration, percent, seconds, some_of, to_unicode};

use super::figures::joined;

/// A label and a text for each of them that the log tells of.
pub fn lines(profile: &Profile, analysis: &Analysis) -> Vec<(&'static str, String)> {
    let is_one = analysis.node.as_ref().is_none_or(|node| node.hosts == 1);
    let unread = analysis.node.as_ref().and_then(|node| node.total(Meter::LUSTRE_UNREAD));
    let unread = unread.filter(|&time| time > 0).map(|_| {
        "Lustre's counters are missing, since only root may read them. The site can run `iolens \
         sample` as a service."
            .into()
    });
    let requests =
        analysis.rpcs.as_ref().map(rpcs).into_iter().chain(unread).map(|of| ("RPCs", of));
    let bypasses = Layer::OF_FILES.iter().filter_map(|&layer| bypass(analysis, layer));
    let cache = analysis.cache.map(|of| ("Cache", cache(of)));
    let nodes = analysis.node.as_ref().and_then(node);
    let nodes = nodes.map(|line| (if is_one { "Node" } else { "Nodes" }, line));
    let counts = kernel(profile, analysis).into_iter().map(|line| ("Kernel", line));
    counts.chain(requests).chain(bypasses).chain(cache).chain(nodes).collect()
}

/// What eBPF counted on the fullest file systems.
fn kernel(profile: &Profile, analysis: &Analysis) -> Vec<String> {
    const SHOWN: usize = 4;
    let mut counts = Vec::from_iter(analysis.kernel_counts(profile));
    counts.sort_by_key(|(_, of)| std::cmp::Reverse(of.bytes()));
    let line = |(path, of): &(Vec<u8>, Counters)| {
        let [read, written] = Direction::BOTH.map(|way| {
            let calls = way.pick((of[Counter::Reads], "read"), (of[Counter::Writes], "write"));
            format!("{} in {}", bytes(Cost::of_layer(of).moved(way).0), counted(calls.0, calls.1))
        });
        let least = if of[Counter::LostCalls] > 0 { "at least " } else { "" };
        let (path, time) = (text::short_name(path, 40), duration(of.io_time()));
        format!("{path}: {least}{read} and {written}, taking {time} (all programs, by eBPF)")
    };
    let more = counts.len().saturating_sub(SHOWN) as u64;
    let more = (more > 0).then(|| format!("and {}", counted(more, "more file system")));
    counts.iter().take(SHOWN).map(line).chain(more).collect()
}

fn cache(cache: Cache) -> String {
    let (read, fetched) = (bytes(cache.read), bytes(cache.fetched));
    let share = percent(cache.cached() as f64, cache.read as f64);
    match cache.fetched {
        0 => format!("all of the {read} read came from the page cache"),
        _ if cache.cached() > cache.read / 100 => format!(
            "at least {share} of the {read} read came from the page cache; storage gave {fetched}"
        ),
        _ if cache.fetched / 2 <= cache.read => {
            format!("storage gave {fetched} for the {read} read, so the page cache saved nothing")
        }
        _ => format!(
            "storage gave {fetched} for the {read} read: the rest was read ahead, or others'"
        ),
    }
}

fn node(node: &NodeUse) -> Option<String> {
    let share = |meter, whole: u64, what| {
        let part = node.total(meter).filter(|_| whole > 0)?;
        Some(format!("{what} {}", percent(part.min(whole) as f64, whole as f64)))
    };
    let (cores, covered) = (node.total(Meter::CPU).unwrap_or(0), node.covered.total());
    let shares = [
        share(Meter::CPU_BUSY, cores, "CPU"),
        share(Meter::IO_WAIT, cores, "I/O wait"),
        share(Meter::IO_PRESSURE, covered, "stalled on I/O"),
        share(Meter::MEMORY_PRESSURE, covered, "stalled on memory")
            .filter(|_| node.total(Meter::MEMORY_PRESSURE) > Some(covered / 100)),
    ];
    let traffic = [
        ("disks", [Meter::DISK_READ, Meter::DISK_WRITTEN], ["read", "written"]),
        ("NFS", [Meter::NFS_READ, Meter::NFS_WRITTEN], ["read", "written"]),
        ("network", [Meter::NETWORK_RECEIVED, Meter::NETWORK_SENT], ["in", "out"]),
    ]
    .map(|(what, meters, [one, other])| {
        let [first, second] = meters.map(|meter| node.total(meter).unwrap_or(0));
        (first > 0 || second > 0)
            .then(|| format!("{what} {} {one}, {} {other}", bytes(first), bytes(second)))
    });
    let shares = Some(shares.into_iter().flatten().collect::<Vec<_>>().join(", "));
    let parts: Vec<_> =
        [shares].into_iter().chain(traffic).flatten().filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| format!("with other jobs: {}", parts.join("; ")))
}

fn rpcs(rpcs: &RpcUse) -> String {
    let slowest = rpcs.targets.first().filter(|_| rpcs.targets.len() > 1).and_then(|(name, of)| {
        let name = text::short_name(name.as_bytes(), 30);
        Some(format!("slowest {name} ({})", duration(of.mean_wait()?)))
    });
    let parts = [
        Some(format!("{} to Lustre", count(rpcs.all.count))),
        rpcs.all.mean_size().map(|size| format!("mean size {}", bytes(size))),
        rpcs.all.mean_wait().map(|wait| format!("mean wait {}", duration(wait))),
        slowest,
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What went through FUSE on the file system that a layer bypasses, and what went by that layer.
fn bypass(analysis: &Analysis, layer: Layer) -> Option<(&'static str, String)> {
    let bypass = layer.declaration().bypasses.as_ref()?;
    let mounts: Vec<_> =
        analysis.mounts.iter().filter(|(mount, _)| mount.fs_type == bypass.mount_type).collect();
    let (fuse, past) = mounts.iter().fold((Cost::default(), Cost::default()), |sum, (_, of)| {
        (sum.0 + of.kernel, sum.1 + of.bypassing)
    });
    let paths = some_of(mounts.iter().map(|(mount, _)| text::short_name(&mount.path, 40)));
    let [fuse, past] = [fuse, past].map(|cost| bytes(cost.bytes()));
    let line = format!("{paths}: {fuse} through FUSE, {past} by {}", text::title(layer));
    (!mounts.is_empty()).then_some((bypass.title, line))
}

/// The fields that the summary's object gets for them. What is not known is left out.
pub fn json(analysis: &Analysis) -> Value {
    let cache = |of: Cache| json!({"bytes_read": of.read, "bytes_fetched": of.fetched, "bytes_cached": of.cached()});
    let fields = [
        ("page_cache", analysis.cache.map(cache)),
        ("node", analysis.node.as_ref().map(node_json)),
        ("rpcs", analysis.rpcs.as_ref().map(rpcs_json)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn meters(totals: impl Iterator<Item = (Meter, u64)>) -> Value {
    let field = |(meter, total): (Meter, u64)| match meter.is_time() {
        true => (format!("{}_s", meter.name()), seconds(total).into()),
        false => (format!("{}_bytes", meter.name()), total.into()),
    };
    totals.map(field).collect::<Map<_, _>>().into()
}

fn node_json(node: &NodeUse) -> Value {
    let levels = node
        .levels
        .iter()
        .map(|(level, of)| (level.name(), json!({"mean_bytes": of.mean(), "peak_bytes": of.peak})));
    let mounts = node.mounts.iter().map(|(path, of)| {
        let totals = of.iter().map(|(&meter, &(total, _))| (meter, total));
        joined([json!({"path": to_unicode(path)}), meters(totals)])
    });
    joined([
        json!({"hosts": node.hosts, "sampled_s": seconds(node.covered.total())}),
        meters(node.meters.iter().map(|(&meter, series)| (meter, series.total()))),
        levels.collect(),
        json!({"mounts": Value::from_iter(mounts)}),
    ])
}

fn rpcs_json(rpcs: &RpcUse) -> Value {
    let figures = |of: &Requests| {
        json!({
            "count": of.count,
            "bytes": of.bytes,
            "mean_size": of.mean_size(),
            "mean_wait_s": of.mean_wait().map(seconds),
        })
    };
    let operations = rpcs.operations.iter().map(|(name, of)| (name, figures(of)));
    let targets =
        rpcs.targets.iter().map(|(name, of)| joined([json!({"target": name}), figures(of)]));
    let lists =
        json!({"operations": Value::from_iter(operations), "targets": Value::from_iter(targets)});
    joined([figures(&rpcs.all), lists])
}
