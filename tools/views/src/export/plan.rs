//! From the arguments of `iolens export` to what is written where.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;

use super::tables::{self, Entry};
use crate::job_stats::JobStatsArg;

/// What is written where one table is wanted and none is named.
const USUAL_TABLE: &str = "files";

/// The arguments of `iolens export`.
#[derive(clap::Args)]
pub struct Args {
    /// Log files, job ids, or folders of logs [default: the newest log that moved data]
    #[arg(value_name = "LOG|DIR")]
    pub(super) logs: Vec<PathBuf>,
    /// A folder for all tables, or a file for one [default: stdout]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// [default: by OUT's extension; else parquet, or csv on stdout]
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Only these tables [default: all for a folder, files for a file]
    #[arg(short, long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(tables::ALL.iter().map(|&(name, _)| name)))]
    pub(super) table: Vec<String>,
    /// Keep Parquet tables by day in the folder OUT, and read only the logs that are new to them
    #[arg(long, requires = "output")]
    pub(super) append: bool,
    #[command(flatten)]
    pub(super) job_stats: JobStatsArg,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Parquet,
    Csv,
    /// An object to a line
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    /// A trace for ui.perfetto.dev
    Perfetto,
}

impl Format {
    /// The extensions of its files, the usual one first.
    fn extensions(self) -> &'static [&'static str] {
        match self {
            Format::Parquet => &["parquet", "pq"],
            Format::Csv => &["csv"],
            Format::Json => &["jsonl", "json", "ndjson"],
            Format::Perfetto => &["pftrace", "perfetto-trace", "perfetto"],
        }
    }

    fn of(path: &Path) -> Option<Format> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        let all = <Format as clap::ValueEnum>::value_variants();
        all.iter().copied().find(|format| format.extensions().contains(&&*extension))
    }
}

pub struct Plan {
    pub format: Format,
    /// The folder that the files go into, which may have to be made.
    pub folder: Option<PathBuf>,
    /// Each file, or none for stdout, with its table, or none for a trace.
    pub outputs: Vec<(Option<PathBuf>, Option<Entry>)>,
}

impl Plan {
    /// An error is one of usage.
    pub fn of(args: &Args) -> Result<Plan, &'static str> {
        let output = args.output.as_deref().filter(|path| *path != Path::new("-"));
        let implied = output.and_then(Format::of);
        let usual = if output.is_some() { Format::Parquet } else { Format::Csv };
        let format = args.format.or(implied).unwrap_or(usual);
        let is_trace = format == Format::Perfetto;
        if is_trace && !args.table.is_empty() {
            return Err(
                "a Perfetto trace has no tables; leave --table out, or choose another --format",
            );
        }
        if args.append && (format != Format::Parquet || implied.is_some() || output.is_none()) {
            return Err("--append keeps Parquet tables in a folder; name that with -o");
        }
        if args.append && !args.job_stats.paths().is_empty() {
            return Err("--job-stats describes one moment, so it cannot go with --append");
        }
        let is_single = !args.append && (is_trace || implied.is_some() || args.table.len() == 1);
        let folder = output.filter(|path| {
            !is_single || path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/")
        });
        if folder.is_none() && args.table.len() > 1 {
            return Err("several tables need a folder; name one with -o");
        }
        let usual = if args.job_stats.paths().is_empty() { USUAL_TABLE } else { "job_stats" };
        let is_wanted = |&(name, _): &Entry| match args.table.is_empty() {
            true => folder.is_some() || name == usual,
            false => args.table.iter().any(|wanted| wanted == name),
        };
        let tables = tables::ALL.iter().copied().filter(is_wanted).map(Some);
        let place = |table: Option<Entry>| {
            let name = format!("{}.{}", table.map_or("trace", |it| it.0), format.extensions()[0]);
            (folder.map(|folder| folder.join(name)).or(output.map(Path::to_owned)), table)
        };
        let outputs = if is_trace { vec![place(None)] } else { tables.map(place).collect() };
        Ok(Plan { format, folder: folder.map(Path::to_owned), outputs })
    }
}
