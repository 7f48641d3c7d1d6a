//! `iolens enroot-hook`: the script that puts the library into every container that enroot starts.
//!
//! A hook that fails kills the step. So the script only calls this command, under a time limit, and
//! succeeds whatever that does. The settings are read at each start, and never go stale.

mod image;
mod inject;

use std::process::ExitCode;

use anyhow::{Context, Result};
use base::console;

/// The hook's usual name. It runs after enroot's own have mounted the home folder.
pub const FILE_NAME: &str = "90-iolens.sh";
/// What tells the hook from others.
pub const SIGN: &str = "enroot-hook --apply";

/// The arguments of `iolens enroot-hook`.
#[derive(clap::Args)]
pub struct Args {
    /// Be the hook
    #[arg(long, hide = true)]
    apply: bool,
}

/// Prints the hook.
pub fn run(args: &Args) -> Result<ExitCode> {
    if args.apply {
        inject::inject().context("this container is not profiled")?;
    } else {
        let script = script()?;
        console::print(|out| out.write_all(script.as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The hook's text.
pub fn script() -> Result<String> {
    let command = std::env::current_exe().context("cannot tell where the iolens command is")?;
    let command = text::quoted(&command);
    Ok(format!(
        r#"#!/usr/bin/env bash
# Puts iolens into each container that enroot starts. It never fails: where it cannot help, the
# container starts without iolens. Install it on each node that runs containers:
#
#     iolens enroot-hook > /etc/enroot/hooks.d/{FILE_NAME}
#     chmod 755 /etc/enroot/hooks.d/{FILE_NAME}

iolens={command}

# The limit is for a file system that hangs. What is left behind must not hold enroot's lock.
for fd in /proc/self/fd/*; do
    fd=${{fd##*/}}
    if [[ $fd =~ ^[0-9]+$ ]] && ((fd > 2 && fd < 255)); then exec {{fd}}>&-; fi
done
timeout -s KILL 20 "$iolens" {SIGN} </dev/null || :
exit 0
"#
    ))
}
