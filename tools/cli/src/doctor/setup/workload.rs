//! The process that the checks run under the library.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Signal, getpid, kill_process};

use crate::doctor::foreign::Library;

/// The calls and bytes that each such process writes.
pub const WRITES: u64 = 3;
pub const BYTES: u64 = WRITES * BLOCK as u64;
const BLOCK: usize = 4096;
/// How its file's name starts.
pub const FILE: &str = "probe-data-";

/// What it does besides writing a file in its working folder.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    Plain,
    /// It dies of `SIGKILL`.
    Killed,
    /// It starts and ends MPI, which takes no handle and so needs no header.
    Mpi,
}

impl Workload {
    pub fn run(self, mpi_libraries: &[String]) -> Result<ExitCode> {
        // SAFETY: each is called as MPI declares it.
        let mpi = |name, arguments| unsafe { Library::GLOBAL.find(name)?.call(arguments) };
        if self == Workload::Mpi {
            Library::open(&mpi_libraries.iter().map(String::as_str).collect::<Vec<_>>())?;
            mpi("MPI_Init", &[0, 0])?;
        }
        let mut file = File::create(format!("{FILE}{}", std::process::id()))?;
        (0..WRITES).try_for_each(|_| file.write_all(&[0; BLOCK])).context("cannot write a file")?;
        match self {
            Workload::Plain => {}
            Workload::Killed => kill_process(getpid(), Signal::KILL)?,
            Workload::Mpi => mpi("MPI_Finalize", &[])?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
