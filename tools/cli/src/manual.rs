//! `iolens completions` and `iolens man-pages`: help that is made from the command line's
//! definition.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use base::console;
use clap_complete::Shell;

/// The arguments of `iolens completions`.
#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete for
    shell: Shell,
}

/// The arguments of `iolens man-pages`.
#[derive(clap::Args)]
pub struct ManPages {
    /// The folder to write them to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Prints a shell's completion script.
pub fn completions(args: &Completions, mut definition: clap::Command) -> Result<ExitCode> {
    // The generator panics at a closed pipe, so it gets memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "iolens", &mut script);
    console::print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

/// Writes `iolens.1`, and a page for each subcommand.
pub fn man_pages(args: &ManPages, definition: clap::Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(definition, &args.folder))
        .with_context(|| format!("cannot write the pages to {}", text::path(&args.folder)))?;
    Ok(ExitCode::SUCCESS)
}
