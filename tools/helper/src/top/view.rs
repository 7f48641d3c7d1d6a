//! The running jobs as text, and as JSON.

use std::cmp::Reverse;

use base::logs::id_with_step;
use logfile::Layer;
use serde_json::{Value, json};
use text::Align::{self, Left, Right};
use text::{bytes, count, duration, key, seconds, title, to_unicode};

use super::files::FileView;
use super::flow::Flow;
use super::node::{JobView, Look};
use crate::stuck::Call;

const NAME_WIDTH: usize = 120;
const FIGURES: [&str; 6] = ["Read/s", "Written/s", "Calls/s", "Meta/s", "Read", "Written"];
/// The lines that a list takes besides its rows: a gap, its titles, and what it leaves out.
const FRAME: usize = 3;

type Column = (&'static str, Align);

struct List {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl List {
    fn render(mut self, limit: usize) -> String {
        let more = self.rows.len().saturating_sub(limit) as u64;
        self.rows.truncate(limit);
        let rest = if more > 0 { format!("and {} more\n", count(more)) } else { String::new() };
        format!("\n{}{rest}", text::table(&self.columns, self.rows))
    }
}

/// The lists, cut evenly so that they fit into `height` lines. Stuck calls come right after the
/// jobs.
pub fn text(heading: &str, Look { jobs, unread }: &Look, height: usize) -> String {
    let hidden = (*unread > 0).then(|| {
        let users = text::counted(*unread as u64, "other user");
        format!("You have no right to see the jobs of {users} here. Run `iolens top` as root.\n")
    });
    if jobs.is_empty() {
        let hidden = hidden.map(|line| line + "None of your own is running on this node.\n");
        let none = hidden.as_deref().unwrap_or("No profiled job is running on this node.\n");
        return format!("{heading}\n\n{none}");
    }
    let (height, hidden) = (height.saturating_sub(hidden.iter().len()), hidden.unwrap_or_default());
    let lists = [of_jobs(jobs), of_calls(jobs), of_ranks(jobs), of_files(jobs)];
    let lists: Vec<_> = lists.into_iter().filter(|list| !list.rows.is_empty()).collect();
    let longest = lists.iter().map(|list| list.rows.len()).max().unwrap_or(0);
    let lines =
        |limit: usize| lists.iter().map(|of| of.rows.len().min(limit) + FRAME).sum::<usize>();
    let limit = (1..=longest).rev().find(|&limit| lines(limit) < height).unwrap_or(1);
    format!(
        "{heading}\n{hidden}{}",
        lists.into_iter().map(|list| list.render(limit)).collect::<String>()
    )
}

fn id(view: &JobView) -> String {
    text::escape(id_with_step(&view.job).as_bytes())
}

/// A list with the figures of a flow in each row, those of devices and of the network only if any
/// was busy.
fn of_flows(
    (before, after): (&[Column], &[Column]),
    mut rows: Vec<(Vec<String>, &Flow, Vec<String>)>,
) -> List {
    rows.sort_by_key(|(_, flow, _)| Reverse(flow.activity()));
    let devices = usize::from(rows.iter().any(|(_, flow, _)| flow.copied > 0.0));
    let figures = FIGURES.map(|title| (title, Right));
    let ways = 2 * usize::from(rows.iter().any(|(_, flow, _)| flow.network != [0.0; 2]));
    let network = [("Received/s", Right), ("Sent/s", Right)];
    let columns =
        [before, &figures, &[("Copied/s", Right)][..devices], &network[..ways], after].concat();
    let rows = rows.into_iter().map(|(before, of, after)| {
        let rates = [of.read, of.written].map(|rate| bytes(rate as u64));
        let calls = [of.calls, of.metadata].map(|rate| count(rate.ceil() as u64));
        let totals = [of.total.bytes_read, of.total.bytes_written].map(bytes);
        let (copied, network) =
            ([bytes(of.copied as u64)], of.network.map(|rate| bytes(rate as u64)));
        [&before[..], &rates, &calls, &totals, &copied[..devices], &network[..ways], &after]
            .concat()
    });
    List { columns, rows: rows.collect() }
}

fn of_jobs(jobs: &[JobView]) -> List {
    let rows = jobs.iter().map(|view| {
        let user = text::escape(view.job.identity.user.as_bytes());
        let command = text::command_line(&view.job.command.arguments);
        let before = vec![id(view), user, count(view.processes as u64), duration(view.age)];
        (before, &view.flow, vec![text::shorten(&command, NAME_WIDTH, " ... ")])
    });
    let before = [("Job", Left), ("User", Left), ("Procs", Right), ("Age", Right)];
    of_flows((&before, &[("Command", Left)]), rows.collect())
}

fn of_ranks(jobs: &[JobView]) -> List {
    let rows = jobs.iter().filter(|view| view.job.ranks > 1).flat_map(|view| {
        view.ranks.iter().map(move |(rank, flow)| (vec![id(view), rank.to_string()], flow, vec![]))
    });
    of_flows((&[("Job", Left), ("Rank", Right)], &[]), rows.collect())
}

fn file_name(name: &[u8]) -> String {
    text::short_name(name, NAME_WIDTH)
}

fn row_name(file: &FileView) -> String {
    let several = file.count.filter(|&files| files > 1);
    let several = several.map(|files| format!(" ({} files)", count(files as u64)));
    file_name(&file.name) + &several.unwrap_or_default()
}

fn of_files(jobs: &[JobView]) -> List {
    let rows = jobs.iter().flat_map(|view| {
        view.files.iter().map(move |file| (vec![id(view)], &file.flow, vec![row_name(file)]))
    });
    let has_peers = jobs.iter().flat_map(|view| &view.files).any(|of| of.layer == Layer::NETWORK);
    let title = if has_peers { "Busiest files and peers" } else { "Busiest files" };
    of_flows((&[("Job", Left)], &[(title, Left)]), rows.collect())
}

fn of_calls(jobs: &[JobView]) -> List {
    let mut calls: Vec<_> =
        jobs.iter().flat_map(|view| view.calls.iter().map(move |call| (view, call))).collect();
    calls.sort_by_key(|(_, call)| Reverse(call.age));
    let rows = calls.into_iter().map(|(view, Call { noted, age, files, .. })| {
        let names = text::some_of(files.iter().map(|name| file_name(name)));
        let file = match files.len() {
            0 => "-".into(),
            1 => names,
            _ => format!("one of {names}"),
        };
        let call = format!("{} {}", title(noted.layer), noted.operation.name());
        vec![id(view), noted.rank.to_string(), noted.pid.to_string(), call, duration(*age), file]
    });
    let figures = [("Job", Left), ("Rank", Right), ("Process", Right)];
    let columns = [figures, [("Not returned", Left), ("For", Right), ("File", Left)]].concat();
    List { columns, rows: rows.collect() }
}

fn with_flow(mut object: Value, flow: &Flow) -> Value {
    object["bytes_read"] = flow.total.bytes_read.into();
    object["bytes_written"] = flow.total.bytes_written.into();
    object["bytes_read_per_second"] = flow.read.into();
    object["bytes_written_per_second"] = flow.written.into();
    object["calls_per_second"] = flow.calls.into();
    object["metadata_calls_per_second"] = flow.metadata.into();
    object["bytes_copied_per_second"] = flow.copied.into();
    object["bytes_received_per_second"] = flow.network[0].into();
    object["bytes_sent_per_second"] = flow.network[1].into();
    object
}

pub fn json(host: &str, Look { jobs, unread }: &Look) -> Value {
    let call = |Call { noted, age, files, .. }: &Call| {
        let names: Vec<_> = files.iter().map(|name| to_unicode(name)).collect();
        json!({
            "rank": noted.rank.0,
            "pid": noted.pid,
            "layer": key(noted.layer),
            "operation": noted.operation.name(),
            "age_s": seconds(*age),
            "file": names.first().filter(|_| names.len() == 1),
            "possible_files": names,
        })
    };
    let job = |view: &JobView| {
        let job = &view.job;
        let head = json!({
            "id": job.id(),
            "step": job.identity.scheduler.as_ref().and_then(|scheduler| scheduler.step),
            "user": job.identity.user,
            "command": text::command_line(&job.command.arguments),
            "age_s": seconds(view.age),
            "processes": view.processes,
        });
        let mut object = with_flow(head, &view.flow);
        object["ranks"] = view
            .ranks
            .iter()
            .map(|(rank, flow)| with_flow(json!({"rank": rank.0}), flow))
            .collect();
        object["files"] = (view.files.iter())
            .map(|FileView { name, count, layer, flow }| {
                with_flow(
                    json!({"name": to_unicode(name), "layer": key(*layer), "files": count}),
                    flow,
                )
            })
            .collect();
        object["unfinished_calls"] = view.calls.iter().map(call).collect();
        object
    };
    json!({"host": host, "unreadable_users": unread, "jobs": Value::from_iter(jobs.iter().map(job))})
}
