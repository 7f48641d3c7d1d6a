//! `iolens doctor --gpu`: known copies and reads by each route, compared with what the log says.
//!
//! Each route is tried by a process of its own, so that a driver's crash or hang costs one line.

mod probe;
mod trial;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use base::console;
use logfile::{Activity, Counter, Figure, Figures, Layer, Profile};

use super::Args;
use crate::libpath;
pub use probe::Route;
use probe::{COPIES, READ_SIZE, READS};
use trial::{Ending, Trials};

enum Verdict {
    Right,
    Wrong(String),
    NotTried(String),
}

/// Prints a line per route. Fails if one is wrong, or if none could be tried.
pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(route) = args.probe {
        return Ok(probe::run(route, &args.dir));
    }
    let trials = Trials::new(libpath::find_library()?, &args.dir, args.timeout())?;
    match trials.bare(Route::Device)? {
        Ending::Done(name) => console::print(|out| writeln!(out, "{:<18}{name}", "device 0"))?,
        Ending::Failed(why) => bail!("no CUDA device to test: {why}"),
    }
    let (mut right, mut wrong) = (0, 0);
    for (route, title) in Route::TITLES {
        let words = match judge(&trials, route)? {
            Verdict::Right => {
                right += 1;
                "ok".into()
            }
            Verdict::Wrong(how) => {
                wrong += 1;
                format!("wrong: {how}")
            }
            Verdict::NotTried(why) => format!("not tried: {why}"),
        };
        console::print(|out| writeln!(out, "{title:<18}{words}"))?;
    }
    ensure!(right + wrong > 0, "no route could be tried");
    Ok(if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn judge(trials: &Trials, route: Route) -> Result<Verdict> {
    Ok(match trials.profiled(route)? {
        (Ending::Done(_), profile) => match differences(route, &profile)[..] {
            [] => Verdict::Right,
            ref found => Verdict::Wrong(found.join("; ")),
        },
        (Ending::Failed(how), _) => match trials.bare(route)? {
            Ending::Done(_) => Verdict::Wrong(format!("only under iolens, {how}")),
            Ending::Failed(why) => Verdict::NotTried(why),
        },
    })
}

/// Each figure that the log has otherwise than the probe made it.
fn differences(route: Route, profile: &Profile) -> Vec<String> {
    let mut found = Vec::new();
    let mut compare = |what: String, logged: u64, made: u64| {
        if logged != made {
            found.push(format!("{what} {logged} logged, {made} made"));
        }
    };
    if route == Route::Cufile {
        let records = || profile.records.iter().filter(|record| record.layer == Layer::CUFILE);
        let sum = |counter: Counter| records().map(|record| record.counters[counter]).sum();
        compare("reads".into(), sum(Counter::Reads), READS as u64);
        compare("bytes_read".into(), sum(Counter::BytesRead), (READS * READ_SIZE) as u64);
        return found;
    }
    for &activity in Activity::KNOWN.iter().filter(|activity| activity.metric().is_some()) {
        let mut logged = Figures::default();
        (profile.devices.iter())
            .filter(|record| (record.layer, record.activity) == (Layer::CUDA, activity))
            .for_each(|record| logged.merge(&record.figures));
        let made = || COPIES.iter().filter(|copy| copy.activity() == activity);
        let name = |figure: Figure| format!("{} {}", activity.name(), figure.name());
        compare(name(Figure::CALLS), logged[Figure::CALLS], made().count() as u64);
        for (figure, host) in [
            (Figure::BYTES, None),
            (Figure::PINNED_BYTES, Some(probe::Memory::Pinned)),
            (Figure::PAGEABLE_BYTES, Some(probe::Memory::Pageable)),
        ] {
            let copies = made().filter(|copy| host.is_none_or(|host| copy.ends.contains(&host)));
            compare(name(figure), logged[figure], copies.map(|copy| copy.bytes as u64).sum());
        }
    }
    found
}
