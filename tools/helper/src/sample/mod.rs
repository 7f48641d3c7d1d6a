//! `iolens sample`: the per-node helper of one user's jobs, and for root the service that starts
//! one for every other user too.

mod ebpf;
mod faults;
mod gpu;
mod helper;
mod lifeline;
mod link;
mod metrics;
mod node;
mod nvml;
mod python;
mod source;
mod threads;
mod watched;

use std::env;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use base::console;
use delivery::spool::Spool;
use job::settings::{Environment, Settings};

use crate::service::{self, Options, Service};
use crate::stop;
use crate::system::System;
pub use crate::system::ptrace_scope;
use ebpf::Ledger;
pub use faults::try_events as try_fault_events;
use helper::Helper;
use lifeline::Lifeline;
use link::Link;
pub use python::Interpreter;

/// The line that a remote helper prints when it has started.
pub const READY: &str = "ready";
/// The line that it prints when it has done all that it can.
pub const DONE: &str = "done";

/// The arguments of `iolens sample`.
#[derive(clap::Args)]
pub struct Args {
    /// How often each job's data is saved to its log folder
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    save_every: u32,
    /// Where the node's /proc and /sys lie [default: $IOLENS_SYSTEM_ROOT, or /]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Keep the running jobs' metrics in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    metrics_file: Option<PathBuf>,
    /// As root: also count reads and writes in the kernel, by bpftrace, so that static and Go programs show
    #[arg(long, conflicts_with = "run")]
    ebpf: bool,
    /// The service has started this helper, and is at the other end of its standard streams
    #[arg(long, hide = true)]
    for_service: bool,
    /// First become this user
    #[arg(long, hide = true, requires = "for_service")]
    as_user: Option<u32>,
    /// The service wants the jobs' metrics
    #[arg(long, hide = true, requires = "for_service")]
    report: bool,
    /// Only the jobs under the `iolens run` with this tag, and only until standard input ends
    #[arg(long, hide = true)]
    run: Option<u64>,
    /// That `iolens run` is not on this node, and cannot finish the jobs here
    #[arg(long, hide = true)]
    remote: bool,
    /// Until this process ends, whatever standard input does
    #[arg(long = "while", hide = true)]
    parent: Option<u32>,
}

/// Where the node's `/proc` and `/sys` are taken to lie.
pub fn system_root() -> PathBuf {
    env::var_os("IOLENS_SYSTEM_ROOT").filter(|root| !root.is_empty()).unwrap_or("/".into()).into()
}

/// Serves the jobs until it is told to stop.
pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(uid) = args.as_user {
        return Err(service::become_helper(uid));
    }
    stop::listen();
    sys::clock::start();
    let settings = Settings::read(&Environment::current());
    let root = std::path::absolute(args.root.clone().unwrap_or_else(system_root))?;
    let save_every = Duration::from_secs(args.save_every.into());
    let mut helper = Helper::new(settings, root, args.run, save_every);
    let is_service = sys::uid() == 0 || args.metrics_file.is_some() || args.ebpf;
    if args.for_service {
        serve_for_service(args, &mut helper)?;
    } else if is_service && args.run.is_none() {
        serve_all_users(args, &mut helper)?;
    } else {
        serve_alone(args, &mut helper);
    }
    Ok(if helper.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve_alone(args: &Args, helper: &mut Helper) {
    helper.open_sources();
    let say = |line| args.remote.then(|| console::print(|out| writeln!(out, "{line}")));
    if args.remote && helper.settings.spool_dir.is_some() {
        // A container can mount only a folder that is there.
        let spools = Spool::candidates(&helper.settings);
        spools.iter().for_each(|spool| spool.make().map_or((), |_| spool.prune()));
    }
    say(READY);
    helper.serve(match (args.parent, args.run) {
        (Some(id), _) => Lifeline::Process(id),
        (None, Some(_)) => Lifeline::Input,
        (None, None) => Lifeline::None,
    });
    helper.wind_up(args.remote || args.run.is_none());
    say(DONE);
}

/// Runs the service, and beside it the helper of this user's own jobs.
fn serve_all_users(args: &Args, helper: &mut Helper) -> Result<()> {
    let mut arguments = vec![format!("--save-every={}", args.save_every).into()];
    arguments.extend(["--root".into(), helper.root.clone()]);
    arguments.extend(args.metrics_file.iter().map(|_| "--report".into()));
    let (system, metrics_file) = (System(helper.root.clone()), args.metrics_file.clone());
    let options = Options { system, arguments, metrics_file, ebpf: args.ebpf };
    let (mut service, input, output) = Service::start(options, &helper.settings)?;
    let (ledger, _) = attend(helper, input, output, args.metrics_file.is_some())?;
    helper.serve(Lifeline::None);
    service.stop();
    let _ = ledger.join();
    helper.wind_up(true);
    service.wait();
    Ok(())
}

/// Serves this user's jobs until the service hangs up, or there are none.
fn serve_for_service(args: &Args, helper: &mut Helper) -> Result<()> {
    // Its lines and its warnings share a pipe, and the lock of this stream keeps them apart.
    let (ledger, has_jobs) = attend(helper, io::stdin(), io::stderr(), args.report)?;
    helper.serve(Lifeline::Service { ledger: &ledger, has_jobs: &has_jobs });
    helper.wind_up(true);
    Ok(())
}

/// Connects a helper to the service. Returns the thread that takes the kernel's counts, which ends
/// when the service hangs up, and whether that knows of jobs.
fn attend(
    helper: &mut Helper,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    reports: bool,
) -> Result<(JoinHandle<()>, Arc<AtomicBool>)> {
    let (link, events) = Link::open(input, output)?;
    let (link, settings) = (Arc::new(link), helper.settings.clone());
    let (totals, has_jobs) = (metrics::Totals::default(), Arc::default());
    if reports {
        metrics::start(Spool::candidates(&settings), totals.clone(), Arc::clone(&link))?;
    }
    helper.service = Some(link);
    let ledger =
        Ledger { settings, save_every: helper.save_every, totals, has_jobs: Arc::clone(&has_jobs) };
    Ok((thread::Builder::new().spawn(move || ledger.keep(events))?, has_jobs))
}
