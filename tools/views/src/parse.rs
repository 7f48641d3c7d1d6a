//! `iolens parse`: a log as the rows of `darshan-parser`. One of ours is first converted, in
//! memory.

use std::io::{self, Cursor, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use base::console;
use base::logs::{self, Log, LogArg};
use darshan::layout::Format;
use darshan::parse::{Listing, Parts};

use crate::convert;

/// The arguments of `iolens parse`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    #[command(flatten)]
    parts: Parts,
    /// Has no effect: incomplete modules are always shown
    #[arg(long)]
    show_incomplete: bool,
}

/// Prints a log. Nothing is printed of one that is damaged.
pub fn run(args: &Args) -> Result<ExitCode> {
    let paths = args.log.paths()?;
    let path = &paths[0];
    let bytes = if paths.len() > 1 {
        converted(&logs::open(&paths)?)?
    } else {
        match logs::read_with_parts(path)?.0 {
            bytes if darshan::is_darshan_log(&bytes) => bytes,
            bytes => converted(&Log::decode(path, &bytes)?)?,
        }
    };
    let listing = Listing::of(&bytes).map_err(|error| logs::invalid(path, error))?;
    convert::warn_of_modules_left_out(&listing.skipped());
    console::print(|out| listing.write(out, &args.parts, io::stdout().is_terminal()))?;
    Ok(ExitCode::SUCCESS)
}

fn converted(log: &Log) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    base::threads::in_pool(|| darshan::write(&log.profile, &mut bytes))?;
    convert::warn_of_layers_left_out(&log.profile, Format::V3_41);
    Ok(bytes.into_inner())
}
