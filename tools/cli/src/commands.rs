//! The command line, and how a subcommand's outcome becomes an exit status.

use std::process::ExitCode;

use base::console;
use clap::{CommandFactory, Parser, Subcommand};
use helper::{recover, sample, site_settings, snapshot, top};
use views::{convert, diagnose, diff, export, jobs, parse, report, summary};

use crate::{doctor, enroot, libpath, manual, run, srun};

#[global_allocator]
static ALLOCATOR: base::memory::Allocator = base::memory::Allocator;

/// An I/O profiler for HPC and AI jobs.
#[derive(Parser)]
#[command(name = "iolens", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program, or a whole mpirun line, profiled
    Run(run::Args),
    /// Run srun with the library, and with the helper on each node
    Srun(srun::Args),
    /// Show a job's I/O on one screen
    Summary(summary::Args),
    /// Say what is wrong with a job's I/O, what it costs, and what to do
    Diagnose(diagnose::Args),
    /// Write one HTML page on a job, which needs no network
    Report(report::Args),
    /// Write tables of one log or many as Parquet, CSV or JSON, or a Perfetto trace
    Export(export::Args),
    /// Show what changed between two runs
    Diff(diff::Args),
    /// List a folder's logs, and flag runs that were far slower than earlier ones
    Jobs(jobs::Args),
    /// Say who loads each file system, what I/O costs the site, and when it was slow for all
    Site(site::Args),
    /// Watch this node's running jobs, and their calls that have not returned
    Top(top::Args),
    /// Convert a log to Darshan's binary format
    Darshan(convert::Args),
    /// Print a log as the rows of darshan-parser
    Parse(parse::Args),
    /// Print the library's path, for `export LD_PRELOAD=$(iolens libpath)`
    Libpath,
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the manual pages
    ManPages(manual::ManPages),
    /// Write the logs of this node's jobs that were killed
    Recover,
    /// Check the set-up on this machine, and say how to mend it
    Doctor(doctor::Args),
    /// Print the hook that puts the library into every enroot container
    EnrootHook(enroot::Args),
    /// Sample and save your jobs on this node, or as root everybody's, until SIGTERM
    Sample(sample::Args),
    /// Write the log of a job that is still running
    Snapshot(snapshot::Args),
    /// What `iolens run` has mpirun start on other hosts
    #[command(hide = true)]
    Agent(run::agent::Args),
}

/// Runs the command line of this process. Wrong usage ends it with status 2.
pub fn main() -> ExitCode {
    base::memory::check_at_panic();
    if let Some(status) = run::unprofiled::as_stand_in().or_else(srun::helper_step::as_prolog) {
        return status;
    }
    let command = Cli::parse().command;
    // The doctor has to see the settings as a job without the command does.
    if !matches!(command, Command::Doctor(_)) {
        site_settings::resolve_log_group();
    }
    let outcome = match command {
        Command::Run(args) => run::run(&args),
        Command::Srun(args) => srun::run(&args),
        Command::Agent(args) => run::agent::run(&args),
        Command::Snapshot(args) => snapshot::run(&args),
        Command::Recover => recover::run(),
        Command::Doctor(args) => doctor::run(&args),
        Command::EnrootHook(args) => enroot::run(&args),
        Command::Sample(args) => sample::run(&args),
        Command::Summary(args) => summary::run(&args),
        Command::Diagnose(args) => diagnose::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Jobs(args) => jobs::run(&args),
        Command::Site(args) => site::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Darshan(args) => convert::run(&args),
        Command::Parse(args) => parse::run(&args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::ManPages(args) => manual::man_pages(&args, Cli::command()),
        Command::Libpath => libpath::run(),
    };
    outcome.unwrap_or_else(|error| {
        console::warn(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
