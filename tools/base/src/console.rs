//! How every subcommand talks to its caller: output, warnings, and wrong usage.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

/// Writes one line to stderr. A closed stderr is no reason to fail.
pub fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("iolens: {message}\n").as_bytes());
}

/// Lets `write` fill stdout. A reader that has had enough, such as `head`, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

/// Prints a JSON document for people to read too.
pub fn print_json(document: &serde_json::Value) -> Result<()> {
    print(|out| writeln!(out, "{}", text::tame_json(format!("{document:#}"))))
}

/// Ends the process as a command line that cannot be parsed does.
pub fn wrong_usage(message: impl Display) -> ! {
    warn(message);
    std::process::exit(2)
}
