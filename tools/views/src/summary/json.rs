//! The summary as JSON. Scripts depend on its names, which `docs/data.md` lists.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use analysis::calls::shown;
use analysis::findings::{Finding, findings, with_servers};
use analysis::{Analysis, Certainty, LayerUse, Peer, RankUse, always_listed, is_approximate};
use base::logs::Log;
use logfile::{
    Counter, Counters, Direction, Job, Layer, Owner, Profile, RankCost, RankProfile, Record,
    Spread, WallTime,
};
use serde_json::{Map, Value, json};
use text::{key, seconds, to_unicode};

use super::{allocation, figures, gpu, mounts, node, phases, servers, steps, transfers};
use crate::job_stats::JobStats;
use crate::time;

type Object = Map<String, Value>;

/// Writes one object. The lists that grow with the job are streamed, an entry to a line.
pub fn write(
    out: &mut dyn Write,
    log: &Log,
    with_files: bool,
    job_stats: Option<&JobStats>,
) -> io::Result<()> {
    let profile = &log.profile;
    let start = profile.job.start;
    let analysis = Analysis::of(profile);
    let head = text::tame_json(serde_json::to_string_pretty(&head(log, &analysis, job_stats))?);
    out.write_all(head.strip_suffix("\n}").unwrap_or(&head).as_bytes())?;
    let missing = analysis.missing.iter().flat_map(|&(first, last)| first..=last);
    write_list(out, "missing_ranks", missing.map(Value::from))?;
    let ranks = profile.ranks.iter().zip(&analysis.ranks);
    write_list(out, "ranks", ranks.map(|(of, used)| rank(&of, used, start)))?;
    write_list(out, "devices", profile.devices.iter().map(|of| transfers::device(of, start)))?;
    if with_files {
        write_list(out, "files", profile.records.iter().map(|of| record(&of, start)))?;
    }
    out.write_all(b"\n}\n")
}

fn write_list(
    out: &mut dyn Write,
    key: &str,
    items: impl Iterator<Item = Value>,
) -> io::Result<()> {
    write!(out, ",\n  \"{key}\": [")?;
    let mut separator = "";
    for item in items {
        write!(out, "{separator}\n    {}", text::tame_json(serde_json::to_string(&item)?))?;
        separator = ",";
    }
    out.write_all(if separator.is_empty() { b"]" } else { b"\n  ]" })
}

fn head(log: &Log, analysis: &Analysis, job_stats: Option<&JobStats>) -> Value {
    let profile = &log.profile;
    let start = profile.job.start;
    let mut layers: Object =
        analysis.layers.iter().map(|(&l, of)| (key(l), layer(l, of, start).into())).collect();
    if let Some(network) = layers.get_mut(Layer::NETWORK.name()) {
        network["peer_count"] = analysis.layers[&Layer::NETWORK].peers.into();
        network["peers"] = analysis.peers.iter().map(|of| peer(of, start)).collect();
    }
    if let Some(mapped) = layers.get_mut(Layer::MMAP.name()) {
        mapped["bytes_mapped"] = analysis.mapped.bytes.into();
    }
    let none = Counters::default();
    let excluded: Object = (always_listed().chain(analysis.excluded.keys().copied()))
        .map(|l| (key(l), totals(l, analysis.excluded.get(&l).unwrap_or(&none), start).into()))
        .collect();
    let (bytes_read, bytes_written) = analysis.unseen;
    let rings = analysis.processes[Counter::UnseenRings];
    let killed = profile.losses.killed.iter().map(|process| {
        let program = to_unicode(&process.program);
        json!({"rank": process.rank.0, "host": process.host, "pid": process.pid, "program": program})
    });
    let unfinished = profile.losses.unfinished.iter().map(|call| {
        json!({
            "rank": call.rank.0,
            "pid": call.pid,
            "layer": key(call.layer),
            "operation": call.operation.name(),
            "file": name_if_any(&call.file),
            "start_s": seconds(call.start.since(start)),
        })
    });
    let gaps = text::gaps(&analysis.processes).map(|(gap, count, sentence)| {
        json!({"reason": gap.counter().name(), "count": count, "sentence": sentence})
    });
    let mut head = json!({
        "log": to_unicode(log.path.as_os_str().as_bytes()),
        "job": figures::joined([job(profile, analysis), allocation::json(&profile.job.allocation)]),
        "time": analysis.time().map(|(rank, account)| {
            figures::joined([json!({"rank": rank.0}), time::json(&account).into()])
        }),
        "blind_spot": analysis.blind_spot(),
        "layers": layers,
        "transfers": transfers::json(&analysis.transfers),
        "excluded": excluded,
        "processes": totals(Layer::PROCESS, &analysis.processes, start),
        "unseen": {"bytes_read": bytes_read, "bytes_written": bytes_written, "rings": rings},
        "gaps": Value::from_iter(gaps),
        "killed": Value::from_iter(killed),
        "unfinished_calls": Value::from_iter(unfinished),
        "pending_hosts": profile.pending_hosts(),
        "pooled": Value::from_iter(analysis.pooled.iter().map(|folder| to_unicode(folder))),
    });
    if let Some(gpu) = &analysis.gpu {
        head["gpu"] = gpu::json(gpu);
    }
    if let Some(origin) = &log.origin {
        head["darshan"] = figures::origin(origin);
    }
    let servers = job_stats.map(|of| of.compare(profile, analysis));
    if let Some(servers) = &servers {
        head["job_stats"] = servers::json(servers);
    }
    let findings = with_servers(findings(profile, analysis), servers.as_ref());
    let findings: Value = findings.iter().map(Finding::json).collect();
    figures::joined([
        head,
        figures::fields(analysis),
        steps::json(profile),
        mounts::json(profile, analysis),
        node::json(analysis),
        phases::json(analysis, start),
        json!({"findings": findings}),
    ])
}

fn job(profile: &Profile, analysis: &Analysis) -> Value {
    let job @ Job { identity, .. } = &profile.job;
    let scheduler = identity.scheduler.as_ref();
    let mounts = job.mounts.iter().map(|m| json!({"path": to_unicode(&m.path), "type": m.fs_type}));
    json!({
        "id": job.id(),
        "ranks": job.ranks,
        "run_time_s": seconds(job.run_time()),
        "command": text::command_line(&job.command.arguments),
        "complete": analysis.is_complete,
        "user": identity.user,
        "uid": identity.uid,
        "scheduler": scheduler.map(|scheduler| &scheduler.name),
        "step": scheduler.and_then(|scheduler| scheduler.step),
        "hosts": analysis.hosts,
        "start": seconds(job.start.0),
        "end": seconds(job.end.0),
        "mpi": job.uses_mpi(),
        "mounts": Value::from_iter(mounts),
    })
}

fn name_if_any(name: &[u8]) -> Option<String> {
    (!name.is_empty()).then(|| to_unicode(name))
}

fn layer(layer: Layer, of: &LayerUse, start: WallTime) -> Object {
    let mut object = Object::new();
    object.insert("files".into(), of.files.into());
    object.insert("directories".into(), of.directories.into());
    object.insert("shared_files".into(), of.shared_files.into());
    let arrays = layer.declaration().arrays.as_ref();
    object.extend(arrays.map(|arrays| (arrays.plural.into(), of.arrays.into())));
    object.extend(totals(layer, &of.totals, start));
    object.extend(estimated(layer, &of.totals));
    object.insert("bytes_per_second".into(), of.throughput(layer).into());
    for (way, name) in Direction::BOTH.into_iter().zip(["read", "write"]) {
        object.insert(format!("{name}_bytes_per_second"), of.throughput_of(layer, way).into());
    }
    object.insert("sizes".into(), json!(of.common_sizes().ranked()));
    object.insert("approximate".into(), of.sizes_are_approximate().into());
    object.insert("bytes_reread".into(), of.repeated[0].into());
    object.insert("bytes_rewritten".into(), of.repeated[1].into());
    object.insert("fastest".into(), of.spread.as_ref().map(|of| cost(of.fastest)).into());
    object.insert("slowest".into(), of.spread.as_ref().map(|of| cost(of.slowest)).into());
    object
}

fn peer(peer: &Peer, start: WallTime) -> Value {
    let mut object = Object::new();
    object.insert("name".into(), to_unicode(&peer.name).into());
    object.insert("ranks".into(), (peer.ranks > 0).then_some(peer.ranks).into());
    object.insert("time_s".into(), seconds(peer.counters.io_time()).into());
    object.extend(totals(Layer::NETWORK, &peer.counters, start));
    object.into()
}

fn rank(rank: &RankProfile, used: &RankUse, start: WallTime) -> Value {
    let none = Counters::default();
    let of = |layer: Layer| rank.totals.get(&layer).unwrap_or(&none);
    let brief = |layer| {
        let mut brief = fields(of(layer), start, |counter| ALWAYS.contains(&counter));
        brief.extend(estimated(layer, of(layer)));
        brief
    };
    let layers =
        always_listed().chain(rank.totals.keys().copied()).filter(|&layer| layer != Layer::PROCESS);
    let place = json!({
        "rank": rank.rank.0,
        "hosts": rank.hosts,
        "start_s": seconds(rank.start.since(start)),
        "end_s": seconds(used.end.since(start)),
    });
    let figures = json!({
        "time": used.time.as_ref().map(time::json),
        "layers": layers.map(|layer| (key(layer), brief(layer).into())).collect::<Object>(),
        "processes": fields(of(Layer::PROCESS), start, |_| false),
    });
    figures::joined([place, figures::waits(std::slice::from_ref(used)), figures])
}

fn cost(of: RankCost) -> Value {
    json!({"rank": of.rank.0, "time_s": seconds(of.time), "bytes": of.bytes})
}

fn record(record: &Record, start: WallTime) -> Value {
    let spread = record.spread();
    let mut object: Object = [
        ("name", to_unicode(&record.name).into()),
        ("kind", record.kind.name().into()),
        ("layer", key(record.layer).into()),
        ("rank", record.rank().map(|rank| rank.0).into()),
        ("ranks", (spread.ranks > 0).then_some(spread.ranks).into()),
        ("counters", fields(&record.counters, start, |_| false).into()),
        ("sizes", json!(record.sizes.ranked())),
        ("strides", json!(record.strides.ranked())),
        ("approximate", is_approximate(record).into()),
        ("renamed_from", name_if_any(&record.renamed_from).into()),
    ]
    .into_iter()
    .map(|(key, value)| (key.into(), value))
    .collect();
    object.extend(estimated(record.layer, &record.counters));
    if let Owner::Many(spread @ Spread { ranks: 1.., .. }) = &record.owner {
        object.insert("fastest".into(), cost(spread.fastest));
        object.insert("slowest".into(), cost(spread.slowest));
        object.insert("time_variance".into(), spread.time_variance().into());
        object.insert("bytes_variance".into(), spread.bytes_variance().into());
    }
    object.into()
}

/// The field that names the estimates among the counters, in the one layer that has any.
fn estimated(layer: Layer, counters: &Counters) -> Option<(String, Value)> {
    (layer == Layer::MMAP)
        .then(|| ("estimated".into(), Certainty::estimates(layer, counters).collect()))
}

/// The counters that every layer has.
const ALWAYS: [Counter; 7] = [
    Counter::Reads,
    Counter::Writes,
    Counter::BytesRead,
    Counter::BytesWritten,
    Counter::ReadTime,
    Counter::WriteTime,
    Counter::MetaTime,
];

fn totals(layer: Layer, counters: &Counters, start: WallTime) -> Object {
    fields(counters, start, |counter| {
        layer.keeps(counter) || layer != Layer::PROCESS && ALWAYS.contains(&counter)
    })
}

/// The counters that are not zero, and those that `even_zero` picks.
fn fields(counters: &Counters, start: WallTime, even_zero: impl Fn(Counter) -> bool) -> Object {
    let field = |counter: Counter| {
        let (name, rule, value) = (counter.name(), counter.rule(), shown(counters, counter));
        if rule.is_moment() {
            let since = (value != 0).then(|| seconds(WallTime(value).since(start)));
            (format!("{name}_s"), since.into())
        } else if rule.is_duration() {
            let known = (!Certainty::is_unknown(counters, counter)).then(|| seconds(value));
            (format!("{name}_s"), known.into())
        } else {
            (name.into(), value.into())
        }
    };
    let is_shown = |&c: &Counter| {
        shown(counters, c) != 0 || even_zero(c) || Certainty::is_unknown(counters, c)
    };
    Counter::ALL.iter().copied().filter(is_shown).map(field).collect()
}
