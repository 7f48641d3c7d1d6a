//! The table of what Lustre's servers did on a job's targets, for it and for others.

use analysis::job_stats::{Overlap, SharedTarget, Usage};
use base::console;
use logfile::WallTime;

use super::schema::{Columns, Date, Seconds, Table, name};

struct Row {
    target: SharedTarget,
    id: Option<String>,
    is_ours: bool,
    usage: Usage,
    span: [Option<WallTime>; 2],
    overlap: Overlap,
}

pub fn job_stats() -> Table {
    Columns::<Row>::new()
        .column("target_name", |row| row.target.label.clone())
        .column("kind", |row| row.target.kind.name())
        .column("mount", |row| name(&row.target.ours.as_ref()?.target.mount))
        .column("target", |row| row.target.index)
        .column("job_id", |row| row.id.clone())
        .column("this_job", |row| row.is_ours)
        .column("overlap", |row| row.overlap.name())
        .column("first_time", |row| row.span[0].map(Date))
        .column("last_time", |row| row.span[1].map(Date))
        .column("bytes_read", |row| row.usage.bytes[0])
        .column("bytes_written", |row| row.usage.bytes[1])
        .column("reads", |row| row.usage.requests[0])
        .column("writes", |row| row.usage.requests[1])
        .column("service_time_s", |row| {
            (row.usage.timed_requests > 0).then_some(Seconds(row.usage.service_time))
        })
        .column("operations", |row| row.usage.operations())
        .rows(|log, emit| {
            let Some(servers) = log.servers() else { return Ok(()) };
            servers.absence.iter().for_each(console::warn);
            servers.targets.iter().try_for_each(|target| {
                servers.rows(target).try_for_each(|of| {
                    let analysis::job_stats::Row { id, is_ours, usage, span, overlap } = of;
                    let target = target.clone();
                    emit(&Row { target, id: name(id), is_ours, usage, span, overlap })
                })
            })
        })
}
