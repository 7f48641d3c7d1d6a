//! `iolens top`: a live view of this node's running jobs, read from their segments.

mod files;
mod flow;
mod node;
mod terminal;
mod users;
mod view;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base::console;
use job::settings::{Environment, Settings};
use logfile::Nanos;

use crate::stop;
use node::Node;
use terminal::{Terminal, Wish};

/// A call is listed once it has lasted this long, or a whole interval.
const LONG_CALL: Duration = Duration::from_secs(1);
/// The view rests at least this many times as long as a look took: the cores are the jobs'.
const REST: u32 = 4;
/// How soon a new size of the window is seen.
const TICK: Duration = Duration::from_millis(200);

/// The arguments of `iolens top`.
#[derive(clap::Args)]
pub struct Args {
    /// The time that rates are taken over, and between two views
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Print one view and end, as when stdout is no terminal
    #[arg(long)]
    once: bool,
    /// Print one view as JSON
    #[arg(long)]
    json: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number from 0.1 to 86400")
}

/// Shows the jobs, once or until the user quits.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (host, start) = (sys::host(), Instant::now());
    let heading = format!("iolens top on {}", text::escape(host.as_bytes()));
    let long = args.interval.min(LONG_CALL).as_nanos() as Nanos;
    let mut node = Node::new(Settings::read(&Environment::current()), long);
    if !args.once && !args.json && io::stdin().is_terminal() && io::stdout().is_terminal() {
        let shown = show(&mut node, &format!("{heading}; q quits"), args.interval, start.elapsed());
        shown.context("cannot use the terminal")?;
        return Ok(ExitCode::SUCCESS);
    }
    std::thread::sleep(args.interval);
    let jobs = node.look();
    if args.json {
        console::print_json(&view::json(&host, &jobs))?;
    } else {
        console::print(|out| out.write_all(view::text(&heading, &jobs, usize::MAX).as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show(
    node: &mut Node,
    heading: &str,
    interval: Duration,
    first_look: Duration,
) -> io::Result<()> {
    stop::listen();
    let terminal = Terminal::enter()?;
    let (mut jobs, mut drawn_at) = (None, None);
    let mut due = Instant::now() + interval.min(LONG_CALL).max(first_look * REST);
    while !stop::is_requested() {
        if Instant::now() >= due {
            let start = Instant::now();
            (jobs, drawn_at) = (Some(node.look()), None);
            due = Instant::now() + interval.max(start.elapsed() * REST);
        }
        let size @ (_, height) = terminal.size();
        if drawn_at.replace(size) != Some(size) {
            let text = jobs.as_ref().map(|jobs| view::text(heading, jobs, height));
            terminal.draw(text.as_deref().unwrap_or(heading))?;
        }
        match terminal.wait(due.saturating_duration_since(Instant::now()).min(TICK))? {
            Wish::Nothing => {}
            Wish::Redraw => drawn_at = None,
            Wish::Quit => break,
        }
    }
    Ok(())
}
