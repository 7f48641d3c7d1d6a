//! The tables of the requests that the job's nodes sent to Lustre.

use analysis::{Analysis, Requests};
use text::{bytes, count, duration};

use super::widgets::Table;

const MOST_ROWS: usize = 16;

/// The commonest kinds of request, and the targets that were slowest to reply.
pub fn tables(analysis: &Analysis) -> Vec<Table> {
    let Some(rpcs) = &analysis.rpcs else { return Vec::new() };
    let mut operations: Vec<_> = rpcs.operations.iter().collect();
    operations.sort_by_key(|(_, of)| std::cmp::Reverse(of.count));
    let targets = rpcs.targets.iter().map(|(name, of)| (name, of));
    vec![table("Lustre request", operations), table("Target, slowest first", targets)]
}

fn table<'a>(
    heading: &'static str,
    rows: impl IntoIterator<Item = (&'a String, &'a Requests)>,
) -> Table {
    let row = |(name, of): (&String, &Requests)| {
        let cells = [
            Some(super::name(name.as_bytes())),
            Some(count(of.count)),
            (of.bytes > 0).then(|| bytes(of.bytes)),
            of.mean_size().map(bytes),
            of.mean_wait().map(duration),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).into()
    };
    let figures = ["RPCs", "Moved", "Mean size", "Mean wait"];
    Table::new(&[heading], &figures, rows.into_iter().take(MOST_ROWS).map(row))
}
