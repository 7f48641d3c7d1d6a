//! The view of Lustre's servers, as tables and as JSON.

use analysis::job_stats::{CALLS, Comparison, Kind, Neighbour, SharedTarget, Usage};
use logfile::Direction;
use serde_json::{Map, Value, json};
use text::Align::{Left, Right};
use text::{bytes, count, counted, duration, seconds, some_of, to_unicode};

use super::Block;

/// How many targets, and how many other jobs, the screen has.
const SHOWN: usize = 5;
/// How many other jobs JSON names for each target.
const NAMED: usize = 5;
const ID_WIDTH: usize = 40;

impl Block {
    /// Those on the servers' view, with at most `most` targets and other jobs.
    pub fn of_servers(servers: &Comparison<'_>, most: usize) -> Vec<Block> {
        let mut blocks = vec![totals(servers), targets(servers, most), neighbours(servers, most)];
        blocks.retain(|block| !block.rows.is_empty() || !block.remarks.is_empty());
        blocks
    }
}

pub fn render(servers: &Comparison<'_>) -> String {
    let blocks = Block::of_servers(servers, SHOWN).into_iter().map(|mut block| {
        let wrapped = |remark: &String| text::wrap("", remark).trim_end().into();
        block.remarks = block.remarks.iter().map(wrapped).collect();
        block.render()
    });
    blocks.collect::<Vec<_>>().join("\n")
}

fn or_dash(figure: Option<u64>, show: fn(u64) -> String) -> String {
    figure.map_or("-".into(), show)
}

fn id(id: &[u8]) -> String {
    text::short_name(id, ID_WIDTH)
}

fn totals(servers: &Comparison<'_>) -> Block {
    let titles = ["Read", "Written", "Reads", "Writes"].into_iter().chain(CALLS.map(|of| of.title));
    let columns = [("Lustre", Left)].into_iter().chain(titles.map(|of| (of, Right))).collect();
    if let Some(absence) = &servers.absence {
        return Block { columns, rows: Vec::new(), remarks: vec![absence.clone()] };
    }
    let row = |side: &str, moved: [u64; 2], transfers: [u64; 2], calls: [Option<u64>; 5]| {
        let calls = calls.map(|calls| or_dash(calls, count));
        [&[side.into()][..], &moved.map(bytes), &transfers.map(count), &calls].concat()
    };
    let Comparison { ours, theirs, .. } = servers;
    let rows = vec![
        row("This log", ours.bytes, ours.transfers, ours.calls),
        row("Servers", theirs.bytes, theirs.requests, CALLS.map(|call| servers.requests(&call))),
    ];
    let mut remark = format!(
        "The servers know the job as {}, on {}. They count requests, and the log calls.",
        some_of(servers.ids.iter().map(|of| id(of))),
        counted(servers.targets.iter().filter(|of| of.theirs.is_some()).count() as u64, "target"),
    );
    for kind in [Kind::Metadata, Kind::Object] {
        let mut all: Vec<_> = servers.operations.iter().filter(|(key, _)| key.0 == kind).collect();
        all.sort_by_key(|(_, requests)| std::cmp::Reverse(**requests));
        let all: Vec<_> = all.iter().map(|(key, n)| format!("{} {}", count(**n), key.1)).collect();
        if !all.is_empty() {
            remark += &format!(" On {}s: {}.", kind.name(), all.join(", "));
        }
    }
    Block { columns, rows, remarks: vec![remark] }
}

fn targets(servers: &Comparison<'_>, most: usize) -> Block {
    let row = |target: &SharedTarget| {
        let about = if target.ours.as_ref().is_some_and(|of| of.is_estimate) { "~" } else { "" };
        vec![
            target.label.clone(),
            about.to_string() + &or_dash(target.ours.as_ref().map(|of| of.bytes()), bytes),
            or_dash(target.theirs.map(|of| of.moved()), bytes),
            or_dash(target.theirs.and_then(|of| of.time_per_request()), duration),
            bytes(target.others.moved()),
            count(target.others.operations()),
            servers.neighbours([target]).first().map_or("-".into(), |job| id(job.id)),
        ]
    };
    let figures = ["This log", "Servers", "Per request", "Others' bytes", "Others' ops"];
    let columns = [&[("Target", Left)][..], &figures.map(|of| (of, Right)), &[("Busiest", Right)]];
    let rows = servers.busiest().into_iter().take(most).map(row).collect();
    let remarks = cut(servers.targets.len(), most, "targets, those that others loaded most");
    Block { columns: columns.concat(), rows, remarks }
}

fn neighbours(servers: &Comparison<'_>, most: usize) -> Block {
    let row = |job: &Neighbour<'_>| {
        let [read, written] = job.usage.bytes.map(bytes);
        let (when, operations) = (job.overlap.name().into(), count(job.usage.operations()));
        vec![id(job.id), when, count(job.targets), read, written, operations]
    };
    let jobs = servers.neighbours(&servers.targets);
    let figures = ["Targets", "Read", "Written", "Metadata ops"].map(|of| (of, Right));
    let mut remarks = cut(jobs.len(), most, "other jobs on the same targets, the heaviest");
    remarks.extend(servers.remarks.iter().cloned());
    Block {
        columns: [&[("Other job", Left), ("Overlap", Left)][..], &figures].concat(),
        rows: jobs.iter().take(most).map(row).collect(),
        remarks,
    }
}

fn cut(all: usize, most: usize, what: &str) -> Vec<String> {
    Vec::from_iter(
        (all > most).then(|| format!("These are {most} of {} {what}.", count(all as u64))),
    )
}

pub fn json(servers: &Comparison<'_>) -> Value {
    let Comparison { ours, theirs, .. } = servers;
    let calls = |counts: [Option<u64>; 5]| {
        Value::Object(CALLS.iter().zip(counts).map(|(of, n)| (of.key.into(), json!(n))).collect())
    };
    let operations = |kind: Kind| {
        let of_kind = servers.operations.iter().filter(|(key, _)| key.0 == kind);
        Map::from_iter(of_kind.map(|(key, &requests)| (key.1.into(), requests.into())))
    };
    let job = |job: &Neighbour<'_>| {
        let own = json!({"id": to_unicode(job.id), "overlap": job.overlap.name(), "targets": job.targets});
        super::figures::joined([own, usage(&job.usage)])
    };
    let target = |target: &SharedTarget| {
        let ours = target.ours.as_ref().map(|load| {
            let [read, written] =
                Direction::BOTH.map(|way| load.flows[way as usize].bytes.round() as u64);
            json!({"bytes_read": read, "bytes_written": written, "estimated": load.is_estimate})
        });
        json!({
            "name": target.label,
            "kind": target.kind.name(),
            "index": target.index,
            "log": ours,
            "servers": target.theirs.as_ref().map(usage),
            "others": usage(&target.others),
            "other_jobs": Value::from_iter(servers.neighbours([target]).iter().take(NAMED).map(job)),
        })
    };
    let log = json!({
        "bytes_read": ours.bytes[0],
        "bytes_written": ours.bytes[1],
        "reads": ours.transfers[0],
        "writes": ours.transfers[1],
    });
    let by_name = json!({"mdt": operations(Kind::Metadata), "ost": operations(Kind::Object)});
    let theirs = [usage(theirs), calls(CALLS.map(|call| servers.requests(&call))), by_name];
    let mounts = servers.mounts.iter().map(|(name, at)| (to_unicode(name), to_unicode(at).into()));
    json!({
        "found": servers.absence.is_none(),
        "ids": Value::from_iter(servers.ids.iter().map(|id| to_unicode(id))),
        "log": super::figures::joined([log, calls(ours.calls)]),
        "servers": servers.absence.is_none().then(|| super::figures::joined(theirs)),
        "mounts": Map::from_iter(mounts),
        "targets": Value::from_iter(servers.targets.iter().map(target)),
        "other_jobs": Value::from_iter(servers.neighbours(&servers.targets).iter().map(job)),
        "notes": Value::from_iter(servers.absence.iter().chain(&servers.remarks).cloned()),
    })
}

fn usage(usage: &Usage) -> Value {
    json!({
        "bytes_read": usage.bytes[0],
        "bytes_written": usage.bytes[1],
        "reads": usage.requests[0],
        "writes": usage.requests[1],
        "service_time_s": (usage.timed_requests > 0).then(|| seconds(usage.service_time)),
        "metadata_operations": usage.metadata_operations,
        "object_operations": usage.object_operations,
    })
}
