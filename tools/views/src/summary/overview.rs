//! The screen's labelled lines: how long the job waited, on what, on which ranks and targets.

use analysis::{Analysis, RankUse, TargetLoad, name_calls};
use logfile::{Counter, Direction, Layer};
use text::{bytes, counted, duration, percent, wrap};

/// The lines, unless the job did no I/O.
pub fn render(analysis: &Analysis) -> Option<String> {
    let lines = [
        ("Waited", waited(analysis)),
        ("Balance", balance(analysis)),
        ("Reads", direction(analysis, Direction::Read)),
        ("Writes", direction(analysis, Direction::Write)),
        ("Metadata", metadata(analysis)),
        ("Lustre", targets(analysis)),
    ];
    let lines = lines.into_iter().filter_map(|(label, text)| Some((label, text?)));
    let line = |(label, text): (&str, String)| wrap(&format!("{label:9}"), &text);
    Some(lines.chain(super::node::lines(analysis)).map(line).collect())
        .filter(|all: &String| !all.is_empty())
}

fn waited(analysis: &Analysis) -> Option<String> {
    let (waited, moved) = (analysis.waited(), analysis.cost().bytes());
    let who = if analysis.ranks.len() > 1 { " on the slowest rank" } else { "" };
    let share = percent(waited as f64, analysis.run_time as f64);
    (waited > 0).then(|| {
        format!(
            "{} for I/O{who}, {share} of the run; the job moved {}",
            duration(waited),
            bytes(moved)
        )
    })
}

fn balance(analysis: &Analysis) -> Option<String> {
    let balance =
        analysis.balance().filter(|of| analysis.ranks.len() > 1 && of.slowest.waited > 0)?;
    let figures = |of: RankUse| format!("{}, {}", duration(of.waited), bytes(of.cost.bytes()));
    Some(format!(
        "slowest rank {} ({}); median {}; fastest rank {} ({})",
        balance.slowest.rank,
        figures(balance.slowest),
        duration(balance.median.waited),
        balance.fastest.rank,
        figures(balance.fastest),
    ))
}

fn direction(analysis: &Analysis, way: Direction) -> Option<String> {
    use Counter::*;
    let (all, (moved, time)) = (analysis.cost(), analysis.cost().moved(way));
    let mut parts = vec![format!(
        "{} of I/O time for {}",
        percent(time as f64, all.time() as f64),
        bytes(moved)
    )];
    let share = |layer, counters: &[[Counter; 2]]| {
        let totals = &analysis.layers.get(&layer)?.totals;
        let part: f64 = counters.iter().map(|pair| totals[pair[way as usize]] as f64).sum();
        let calls = totals[way.pick(Reads, Writes)];
        // A first call follows nothing, so a few calls have no order to speak of.
        (calls >= if layer == Layer::POSIX { 10 } else { 1 }).then(|| percent(part, calls as f64))
    };
    let in_order = share(Layer::POSIX, &[[ConsecutiveReads, ConsecutiveWrites]]);
    let forward = share(Layer::POSIX, &[[SequentialReads, SequentialWrites]]);
    parts.extend(
        in_order
            .zip(forward)
            .map(|(in_order, forward)| format!("{forward} forward, {in_order} consecutive")),
    );
    let collective =
        share(Layer::MPIIO, &[[CollectiveReads, CollectiveWrites], [SplitReads, SplitWrites]]);
    parts.extend(collective.map(|share| format!("{share} collective")));
    let nonblocking = share(Layer::MPIIO, &[[NonblockingReads, NonblockingWrites]]);
    parts.extend(
        nonblocking.filter(|share| share != "0%").map(|share| format!("{share} non-blocking")),
    );
    let repeated =
        analysis.layers.values().map(|layer| layer.repeated[way as usize]).max().unwrap_or(0);
    parts.extend((repeated > moved / 100).then(|| format!("{} repeated", bytes(repeated))));
    (moved > 0).then(|| parts.join("; "))
}

fn metadata(analysis: &Analysis) -> Option<String> {
    let all = analysis.cost();
    let calls = name_calls(&analysis.lowest_totals())?;
    Some(format!("{} of I/O time; {calls}", percent(all.meta_time as f64, all.time() as f64)))
}

fn targets(analysis: &Analysis) -> Option<String> {
    let mut loads: Vec<_> = analysis.targets.iter().collect();
    loads.sort_by_key(|load| load.time());
    let figures = |of: &TargetLoad| format!("{}, {}", bytes(of.bytes()), duration(of.time()));
    let named = |of: &TargetLoad| format!("{} ({})", of.target.index, figures(of));
    let all = counted(loads.len() as u64, "target");
    match loads[..] {
        [] => None,
        [only] => Some(format!("{all}: {}", named(only))),
        [least, .., most] if figures(least) == figures(most) => {
            Some(format!("{all}, each with {}", figures(most)))
        }
        [least, .., most] => {
            let median = figures(loads[(loads.len() - 1) / 2]);
            Some(format!("{all}; busiest {}; median {median}; least {}", named(most), named(least)))
        }
    }
}
