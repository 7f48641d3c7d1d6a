//! `iolens site`: what all of a site's logs say together (`docs/site.md`).
//!
//! It works on the tables of `iolens export`. A folder of logs is first exported to a temporary
//! folder, so both give the same answers.

#![forbid(unsafe_code)]

mod answers;
mod baseline;
mod hours;
mod incidents;
mod logs;
mod names;
mod rows;
mod runs;
mod show;
mod slots;
mod tables;

use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use base::{console, output};
use views::period::Period;

use answers::Answers;
use rows::By;
use tables::Tables;

/// The arguments of `iolens site`.
#[derive(clap::Args)]
pub struct Args {
    /// A folder of iolens and Darshan logs, or the tables of `iolens export` [default: the log folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    period: Period,
    /// Show only the hours and bytes, with a row for each of these [in JSON, by default: user]
    #[arg(long, value_enum)]
    by: Option<By>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write one HTML page, which needs no network
    #[arg(short, long, value_name = "PAGE")]
    output: Option<PathBuf>,
    /// For logs that do not name their nodes, as Darshan's [default: each job had one node]
    #[arg(long, value_name = "N")]
    ranks_per_node: Option<NonZero<u32>>,
}

/// Prints the answers, or writes their page and prints its path.
pub fn run(args: &Args) -> Result<ExitCode> {
    args.period.check();
    let tables = Tables::open(args.folder.as_deref(), args.period)?;
    let answers = Answers::of(&tables, args.period, args.ranks_per_node)?;
    if let Some(path) = &args.output {
        let page = show::page(&answers)?;
        output::replace(path, &tables.logs, |file| file.write_all(page.as_bytes()))?;
    }
    console::print(|out| match (&args.output, args.json) {
        (_, true) => show::json(out, &answers, args.by.unwrap_or(By::User)),
        (Some(path), false) => writeln!(out, "{}", text::path(path)),
        (None, false) => show::screen(out, &answers, args.by),
    })?;
    Ok(ExitCode::SUCCESS)
}
