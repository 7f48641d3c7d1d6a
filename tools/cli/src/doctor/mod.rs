//! `iolens doctor`: probes whose calls are known, run under the library and compared with their
//! logs.

mod child;
mod foreign;
mod gpu;
mod setup;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

/// The arguments of `iolens doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// Instead, make known CUDA copies and cuFile reads, and check that they are counted
    #[arg(long)]
    gpu: bool,
    /// The folder in which cuFile reads a temporary file
    #[arg(long, value_name = "DIR", default_value = ".", requires = "gpu")]
    dir: PathBuf,
    /// The launcher of the MPI to check [default: mpirun or mpiexec]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "gpu")]
    mpirun: Option<OsString>,
    /// How long each probe may take
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
    /// Be the process that tries one route
    #[arg(long, hide = true)]
    probe: Option<gpu::Route>,
    /// Be the process that writes a known file
    #[arg(long, hide = true)]
    workload: Option<setup::Workload>,
    /// The libraries of which that process loads the first that it can
    #[arg(long, hide = true)]
    mpi_library: Vec<String>,
}

impl Args {
    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}

/// Prints a line per check, and fails if one has found a fault.
pub fn run(args: &Args) -> Result<ExitCode> {
    match args.workload {
        Some(workload) => workload.run(&args.mpi_library),
        None if args.gpu => gpu::run(args),
        None => setup::run(args),
    }
}
