//! `iolens report`: one HTML page that needs no network.
//!
//! The templates in `html/` make all that needs no script. The scripts in `script/` draw the rest
//! from JSON in the page. Every part bounds its own size, and the heat maps take the room that
//! the others leave of 5 MB.

mod about;
mod account;
mod bins;
mod census;
mod columns;
mod heat;
mod layers;
mod listing;
mod moments;
mod page;
mod rpcs;
mod tracks;
pub mod widgets;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use base::logs::LogArg;
use base::{console, output};
use serde_json::Value;

use crate::job_stats::JobStatsArg;
pub use page::{nonce, render};

/// The style sheet of a page.
pub const STYLE: &str = concat!(
    include_str!("style/theme.css"),
    include_str!("style/page.css"),
    include_str!("style/charts.css"),
    include_str!("style/tables.css"),
);

/// One module, in which each file may use those before it.
const SCRIPT: &str = concat!(
    include_str!("script/format.js"),
    include_str!("script/dom.js"),
    include_str!("script/data.js"),
    include_str!("script/moments.js"),
    include_str!("script/plot.js"),
    include_str!("script/time.js"),
    include_str!("script/account.js"),
    include_str!("script/heatmap.js"),
    include_str!("script/tracks.js"),
    include_str!("script/columns.js"),
    include_str!("script/files.js"),
    include_str!("script/main.js"),
);

/// The most bytes of a name that the page shows.
const LONGEST_NAME: usize = 4096;

/// The arguments of `iolens report`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    /// The file to write or replace [default: the log's name with .html, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    job_stats: JobStatsArg,
}

/// Writes the report of a log, and prints its path.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    let output = args.output.clone().unwrap_or_else(|| output::named_after(&log.path, "html"));
    let job_stats = args.job_stats.read()?;
    output::replace(&output, &[&log.path], |file| {
        anyhow::Ok(file.write_all(render(&log, job_stats.as_ref())?.as_bytes())?)
    })?;
    console::print(|out| writeln!(out, "{}", text::path(&output)))?;
    Ok(ExitCode::SUCCESS)
}

/// A name from the log as the page shows it.
fn name(name: &[u8]) -> String {
    text::shorten(&text::escape(name), LONGEST_NAME, "…")
}

/// A chart's or a table's data for the scripts, and what the reader must know of it.
struct Figure {
    json: Value,
    caption: String,
}

/// JSON that may stand in a `script` element, which only a `<` can end or derail.
fn embed(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}
