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
    let path = match args.log.named()? {
        Some(path) => path,
        None => args.log.open()?.path,
    };
    let (bytes, _) = logs::read_with_parts(&path)?;
    let bytes = if darshan::is_darshan_log(&bytes) {
        bytes
    } else {
        let (log, mut converted) = (Log::decode(&path, &bytes)?, Cursor::new(Vec::new()));
        base::threads::in_pool(|| darshan::write(&log.profile, &mut converted))?;
        convert::warn_of_layers_left_out(&log.profile, Format::V3_41);
        converted.into_inner()
    };
    let listing = Listing::of(&bytes).map_err(|error| logs::invalid(&path, error))?;
    convert::warn_of_modules_left_out(&listing.skipped());
    console::print(|out| listing.write(out, &args.parts, io::stdout().is_terminal()))?;
    Ok(ExitCode::SUCCESS)
}
