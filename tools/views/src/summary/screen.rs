//! The summary as text: one screen, and on request a table of every record.

use std::io::{self, Write};

use analysis::findings::findings;
use analysis::{Analysis, Cost, File, LayerUse};
use base::logs::id_with_step;
use darshan::Origin;
use logfile::{Counter, Counters, Direction, Kind, Layer, Owner, Profile, Record};
use text::Align::{self, Left, Right};
use text::{Columns, LINE_WIDTH, bytes, count, counted, duration, local_time, percent, title};

use super::{
    Block, allocation, gpu, mapped, mounts, network, notes, overview, phases, servers, steps,
    transfers,
};
use crate::diagnose;
use crate::job_stats::JobStats;

const COMMAND_WIDTH: usize = LINE_WIDTH - 9;
const NAME_WIDTH: usize = 60;
const SIZES_WIDTH: usize = 48;
const GPUS_SHOWN: usize = 4;
const STEPS_SHOWN: usize = 6;
const PEERS_SHOWN: usize = 3;
const FILES_SHOWN: usize = 5;
const MAPPED_SHOWN: usize = 3;
/// Of folders, and of arrays.
const OTHERS_SHOWN: usize = 2;
/// The screen's classes of size, each with the end of its buckets in the histogram.
const CLASSES: [(&str, usize); 5] =
    [("≤1 KiB", 2), ("≤100 KiB", 4), ("≤1 MiB", 5), ("≤10 MiB", 7), ("More", 10)];
const FIGURES: [&str; 7] =
    ["Reads", "Writes", "Read", "Written", "Read time", "Write time", "Meta time"];

pub fn render(profile: &Profile, origin: Option<&Origin>, job_stats: Option<&JobStats>) -> String {
    let analysis = &Analysis::of(profile);
    let sections = [
        Some(job(profile, analysis, origin)),
        steps::block(profile, STEPS_SHOWN).map(Block::render),
        crate::time::render(analysis),
        phases::render(analysis),
        Some(layers(analysis)),
        overview::render(profile, analysis),
        sizes(analysis),
        costliest(analysis),
        mounts::render(profile, analysis),
        network::block(analysis, PEERS_SHOWN).map(Block::render),
        mapped::block(analysis, MAPPED_SHOWN).map(Block::render),
        transfers::block(&analysis.transfers).map(Block::render),
        analysis.gpu.as_ref().map(|of| gpu::block(of, GPUS_SHOWN).render()),
        job_stats.map(|of| servers::render(&of.compare(profile, analysis))),
        notes::render(profile, analysis, origin),
        Some(diagnose::brief(analysis, &findings(profile, analysis))),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn job(profile: &Profile, analysis: &Analysis, origin: Option<&Origin>) -> String {
    let job = &profile.job;
    let id = match &job.identity.scheduler {
        Some(scheduler) if !scheduler.name.is_empty() => {
            format!("{} ({})", id_with_step(job), scheduler.name)
        }
        _ if origin.is_some() => job.id(),
        _ => format!("{} (process id)", job.id()),
    };
    let id = text::escape(format!("{id}, user {}", job.identity.user).as_bytes());
    let id = id + &origin.map_or(String::new(), |origin| format!("; logged by {}", origin.title()));
    let command =
        text::shorten(&text::command_line(&job.command.arguments), COMMAND_WIDTH, " ... ");
    let ranks = counted(job.ranks.into(), if job.uses_mpi() { "MPI rank" } else { "rank" });
    let processes = match analysis.processes[Counter::Processes] {
        0 => String::new(),
        processes => format!(", {}", counted(processes, "process")),
    };
    let hosts = text::some_of(analysis.hosts.iter().map(|host| text::escape(host.as_bytes())));
    let hosts = match analysis.hosts.len() {
        0 => String::new(),
        1 => format!(" on {hosts}"),
        many => format!(" on {} ({hosts})", counted(many as u64, "host")),
    };
    let (start, run_time) = (local_time(job.start), duration(job.run_time()));
    let given = allocation::render(&job.allocation);
    format!(
        "Job      {id}\n{given}Command  {command}\nRanks    {ranks}{processes}{hosts}\n\
         Time     ran for {run_time} from {start}\n"
    )
}

/// The cells under [`FIGURES`].
fn figures(layer: Layer, counters: &Counters) -> Vec<String> {
    let cell = |counter, show| mapped::cell(layer, counters, counter, show);
    let calls = [Counter::Reads, Counter::Writes].map(|c| cell(c, count));
    let moved = [Counter::BytesRead, Counter::BytesWritten].map(|c| cell(c, bytes));
    let times = [Counter::ReadTime, Counter::WriteTime, Counter::MetaTime];
    calls.into_iter().chain(moved).chain(times.map(|c| cell(c, duration))).collect()
}

fn around_figures<'a>(
    before: &[(&'a str, Align)],
    after: &[(&'a str, Align)],
) -> Vec<(&'a str, Align)> {
    [before, &FIGURES.map(|title| (title, Right)), after].concat()
}

fn layers(analysis: &Analysis) -> String {
    if analysis.used_file_layers().next().is_none() {
        if analysis.layers.contains_key(&Layer::KERNEL) {
            let line = "No file I/O passed a hook, so only the kernel's counts tell of it.\n";
            return line.to_owned() + &excluded(analysis);
        }
        let what = if analysis.peers.is_empty() { "I/O" } else { "file I/O" };
        return format!(
            "No {what} was counted outside the excluded folders.\n{}",
            excluded(analysis)
        );
    }
    let columns = around_figures(&[("Layer", Left), ("Files", Right)], &[]);
    let rows = analysis.used_file_layers().map(|(layer, of)| {
        [vec![title(layer), count(of.files)], figures(layer, &of.totals)].concat()
    });
    text::table(&columns, rows) + &excluded(analysis)
}

fn sizes(analysis: &Analysis) -> Option<String> {
    let row = |(layer, of): (Layer, &LayerUse)| {
        let calls = |buckets: std::ops::Range<usize>| {
            let counters = Direction::BOTH.map(|way| &Counter::histogram(way)[buckets.clone()]);
            counters.concat().iter().map(|&bucket| of.totals[bucket] as f64).sum::<f64>()
        };
        let (all, mut from) = (calls(0..10), 0);
        let shares = CLASSES.map(|(_, end)| match calls(std::mem::replace(&mut from, end)..end) {
            0.0 => "-".into(),
            part => percent(part, all),
        });
        let more = if of.sizes_are_approximate() { "+" } else { "" };
        let mut commonest = String::new();
        for &(size, times) in of.common_sizes().ranked() {
            let gap = if commonest.is_empty() { "" } else { ";  " };
            let next = format!("{gap}{} × {}{more}", text::exact_bytes(size), count(times));
            if commonest.len() + next.len() > SIZES_WIDTH {
                break;
            }
            commonest += &next;
        }
        (all > 0.0 || !commonest.is_empty())
            .then(|| [&[title(layer)][..], &shares, &[commonest]].concat())
    };
    let rows: Vec<_> = analysis.used_file_layers().filter_map(row).collect();
    let columns = [
        &[("Calls", Left)][..],
        &CLASSES.map(|(title, _)| (title, Right)),
        &[("Commonest sizes", Left)],
    ];
    (!rows.is_empty()).then(|| text::table(&columns.concat(), rows))
}

fn costliest(analysis: &Analysis) -> Option<String> {
    let row = |what: String, cost: Cost, name: String| {
        let name = text::shorten(&name, NAME_WIDTH, "...");
        vec![what, duration(cost.time()), bytes(cost.bytes_read), bytes(cost.bytes_written), name]
    };
    let file = |file: &File| {
        let of_layer = |of: &Record| row(title(of.layer), Cost::of_layer(&of.counters), label(of));
        file.telling_layers().into_iter().map(of_layer).collect::<Vec<_>>()
    };
    // A folder with one file would repeat that file's line.
    let folders = analysis.folders.iter().filter(|folder| folder.files > 1).map(|folder| {
        let name = format!("{}/ ({})", text::escape(&folder.name), counted(folder.files, "file"));
        row("Folder".into(), folder.cost, name)
    });
    let rows = (analysis.files.iter().take(FILES_SHOWN).flat_map(file))
        .chain(analysis.arrays.iter().take(OTHERS_SHOWN).flat_map(file))
        .chain(folders.take(OTHERS_SHOWN));
    let columns = [
        ("Layer", Left),
        ("Time", Right),
        ("Read", Right),
        ("Written", Right),
        ("Costliest files and folders", Left),
    ];
    (!analysis.files.is_empty()).then(|| text::table(&columns, rows))
}

fn excluded(analysis: &Analysis) -> String {
    match Cost::of(analysis.excluded.iter().map(|(&layer, counters)| (layer, counters))) {
        _ if analysis.excluded.is_empty() => String::new(),
        cost => format!(
            "Excluded files, not in the above: read {} and wrote {}, taking {}.\n",
            bytes(cost.bytes_read),
            bytes(cost.bytes_written),
            duration(cost.time())
        ),
    }
}

fn label(record: &Record) -> String {
    let name = text::escape(&record.name);
    match record.kind {
        Kind::EXCLUDED => "(excluded files)".into(),
        Kind::POOL if record.layer == Layer::NETWORK => "(pooled peers)".into(),
        Kind::POOL => name + " (pooled files)",
        Kind::DIRECTORY => name + " (folder)",
        kind if kind.is_array() => format!("{name} ({})", kind.name()),
        Kind::MISSING => name + " (every call failed)",
        _ => name,
    }
}

/// Writes a line for every record.
pub fn write_records(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let row = |record: Record| {
        let rank = match &record.owner {
            Owner::Rank(rank) => rank.to_string(),
            Owner::Many(spread) if spread.ranks == profile.job.ranks => "all".into(),
            Owner::Many(_) => "some".into(),
        };
        let mut row = vec![title(record.layer), rank, count(record.counters.opens())];
        row.extend(figures(record.layer, &record.counters));
        row.push(label(&record));
        row
    };
    let first = [("Layer", Left), ("Rank", Right), ("Opens", Right)];
    let mut columns = Columns::new(&around_figures(&first, &[("File", Left)]));
    profile.records.iter().for_each(|record| columns.fit(&row(record)));
    write!(out, "\n{}", columns.heading())?;
    profile
        .records
        .iter()
        .try_for_each(|record| out.write_all(columns.line(&row(record)).as_bytes()))
}
