//! The summary as text: one screen, and on request a table of every record.

use std::io::{self, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use logfile::{Counter, Counters, Kind, Layer, Owner, Profile, RankCost, Record, WallTime};

use super::{gpu, notes, transfers};
use crate::analysis::Analysis;
use crate::text::Align::{self, Left, Right};
use crate::text::{self, Columns, bytes, count, counted, duration};

const COMMAND_WIDTH: usize = 180;
const NAME_WIDTH: usize = 120;
const SIZES_SHOWN: usize = 4;
const FIGURES: [&str; 7] =
    ["Reads", "Writes", "Read", "Written", "Read time", "Write time", "Meta time"];

pub fn render(profile: &Profile, analysis: &Analysis) -> String {
    let sections = [
        Some(job(profile, analysis)),
        Some(layers(analysis)),
        balance(profile, analysis),
        sizes(analysis),
        costliest(analysis),
        transfers::render(&analysis.transfers),
        analysis.gpu.as_ref().map(gpu::render),
        excluded(analysis),
        notes::render(profile, analysis),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// A layer's name in prose.
pub fn title(layer: Layer) -> String {
    match layer {
        Layer::MPIIO => "MPI-IO".into(),
        Layer::CUFILE => "cuFile".into(),
        Layer::CUDA_RUNTIME => "CUDA runtime".into(),
        Layer::OPENCL => "OpenCL".into(),
        _ if Layer::KNOWN.contains(&layer) => layer.name().to_uppercase(),
        _ => format!("layer {}", layer.0),
    }
}

fn job(profile: &Profile, analysis: &Analysis) -> String {
    let job = &profile.job;
    let id = match &job.identity.scheduler {
        Some(scheduler) => {
            let step = scheduler.step.map(|step| format!(".{step}")).unwrap_or_default();
            format!("{}{step} ({})", scheduler.job_id, scheduler.name)
        }
        None => format!("{} (process id)", job.id()),
    };
    let id = text::escape(format!("{id}, user {}", job.identity.user).as_bytes());
    let command =
        text::shorten(&text::command_line(&job.command.arguments), COMMAND_WIDTH, " ... ");
    let ranks = counted(job.ranks.into(), if job.uses_mpi() { "MPI rank" } else { "rank" });
    let processes = counted(analysis.processes[Counter::Processes], "process");
    let hosts = text::some_of(analysis.hosts.iter().map(|host| text::escape(host.as_bytes())));
    let hosts = match analysis.hosts.len() {
        0 => String::new(),
        1 => format!(" on {hosts}"),
        many => format!(" on {} ({hosts})", counted(many as u64, "host")),
    };
    let (start, run_time) = (local_time(job.start), duration(job.run_time()));
    format!(
        "Job      {id}\nCommand  {command}\nRanks    {ranks}, {processes}{hosts}\n\
         Time     ran for {run_time} from {start}\n"
    )
}

fn local_time(time: WallTime) -> String {
    let time = Timestamp::from_nanosecond(time.0.into()).unwrap_or(Timestamp::MAX);
    time.to_zoned(TimeZone::system()).strftime("%F %T %Z").to_string()
}

/// The cells under [`FIGURES`].
fn figures(counters: &Counters) -> Vec<String> {
    let calls = [Counter::Reads, Counter::Writes].map(|c| count(counters[c]));
    let moved = [Counter::BytesRead, Counter::BytesWritten].map(|c| bytes(counters[c]));
    let times = [Counter::ReadTime, Counter::WriteTime, Counter::MetaTime];
    calls.into_iter().chain(moved).chain(times.map(|c| duration(counters[c]))).collect()
}

fn around_figures<'a>(
    before: &[(&'a str, Align)],
    last: (&'a str, Align),
) -> Vec<(&'a str, Align)> {
    [before, &FIGURES.map(|title| (title, Right)), &[last]].concat()
}

fn layers(analysis: &Analysis) -> String {
    if analysis.used_layers().next().is_none() {
        return "No I/O was counted outside the excluded folders.\n".into();
    }
    let columns = around_figures(&[("Layer", Left), ("Files", Right)], ("Throughput", Right));
    let rows = analysis.used_layers().map(|(layer, of)| {
        let rate = of.throughput(layer).map_or("-".into(), |rate| bytes(rate as u64) + "/s");
        [vec![title(layer), count(of.files)], figures(&of.totals), vec![rate]].concat()
    });
    text::table(&columns, rows)
}

fn balance(profile: &Profile, analysis: &Analysis) -> Option<String> {
    let world = profile.job.ranks;
    let cost = |cost: RankCost| [cost.rank.to_string(), duration(cost.time), bytes(cost.bytes)];
    let rows: Vec<_> = (analysis.layers.iter())
        .filter_map(|(&layer, of)| {
            let spread = of.spread.as_ref()?;
            let active = format!("{} of {}", count(spread.ranks.into()), count(world.into()));
            Some(
                [&[title(layer), active][..], &cost(spread.slowest), &cost(spread.fastest)]
                    .concat(),
            )
        })
        .collect();
    let titles = ["Ranks", "Slowest rank", "Time", "Moved", "Fastest rank", "Time", "Moved"];
    let columns = [&[("Layer", Left)][..], &titles.map(|title| (title, Right))].concat();
    (world > 1 && !rows.is_empty()).then(|| text::table(&columns, rows))
}

fn sizes(analysis: &Analysis) -> Option<String> {
    let rows: Vec<_> = analysis
        .used_layers()
        .filter_map(|(layer, of)| {
            let more = if of.sizes_are_approximate() { "+" } else { "" };
            let show = |&(size, times): &(u64, u64)| {
                format!("{} × {}{more}", text::exact_bytes(size), count(times))
            };
            let sizes: Vec<_> =
                of.common_sizes().ranked().iter().take(SIZES_SHOWN).map(show).collect();
            (!sizes.is_empty()).then(|| vec![title(layer), sizes.join(";  ")])
        })
        .collect();
    (!rows.is_empty()).then(|| text::table(&[("Layer", Left), ("Commonest sizes", Left)], rows))
}

fn costliest(analysis: &Analysis) -> Option<String> {
    let columns = [
        ("Layer", Left),
        ("Time", Right),
        ("Read", Right),
        ("Written", Right),
        ("Costliest files", Left),
    ];
    let rows = analysis.files.iter().take(5).map(|file| {
        let file = file.costliest_layer();
        vec![
            title(file.layer),
            duration(file.counters.io_time()),
            bytes(file.counters[Counter::BytesRead]),
            bytes(file.counters[Counter::BytesWritten]),
            text::shorten(&label(file), NAME_WIDTH, "..."),
        ]
    });
    (!analysis.files.is_empty()).then(|| text::table(&columns, rows))
}

fn excluded(analysis: &Analysis) -> Option<String> {
    let line = |(&layer, counters): (&Layer, &Counters)| {
        format!(
            "Excluded files, not in the above: {} read {} and wrote {}, taking {}.\n",
            title(layer),
            bytes(counters[Counter::BytesRead]),
            bytes(counters[Counter::BytesWritten]),
            duration(counters.io_time())
        )
    };
    (!analysis.excluded.is_empty()).then(|| analysis.excluded.iter().map(line).collect())
}

fn label(record: &Record) -> String {
    let name = text::escape(&record.name);
    match record.kind {
        Kind::EXCLUDED => "(excluded files)".into(),
        Kind::POOL => name + " (pooled files)",
        Kind::DIRECTORY => name + " (folder)",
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
        let mut row = vec![title(record.layer), rank, count(record.counters[Counter::Opens])];
        row.extend(figures(&record.counters));
        row.push(label(&record));
        row
    };
    let first = [("Layer", Left), ("Rank", Right), ("Opens", Right)];
    let mut columns = Columns::new(&around_figures(&first, ("File", Left)));
    profile.records.iter().for_each(|record| columns.fit(&row(record)));
    write!(out, "\n{}", columns.heading())?;
    profile
        .records
        .iter()
        .try_for_each(|record| out.write_all(columns.line(&row(record)).as_bytes()))
}
