//! Fewer records for the same totals: one record for a file that all ranks share, and what gives
//! way when a job has more records than a log keeps.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::iter;

use crate::{
    Kind, Layer, NameSet, OTHER_PEERS, Owner, Rank, Record, Row, Spread, Table, compare_paths,
};

/// The most records that a merge leaves.
pub const RECORD_BUDGET: usize = 1_500_000;

/// Lets each record of many ranks take in the single ranks' records that follow it.
pub fn gather(records: impl Iterator<Item = Record>, world: u32) -> Table<Record> {
    let mut records = records.peekable();
    iter::from_fn(|| {
        let mut record = records.next()?;
        if matches!(record.owner, Owner::Many(_)) {
            while let Some(next) = records.next_if(|next| next.same_file_and_layer(&record)) {
                record.add_ranks(&next, world);
            }
        }
        Some(record)
    })
    .collect()
}

/// The number of records of each file and layer, in the table's order.
fn group_sizes(table: &Table<Record>) -> Vec<u32> {
    let mut sizes = Vec::new();
    let mut records = table.iter().peekable();
    while let Some(first) = records.next() {
        let rest = iter::from_fn(|| records.next_if(|next| next.same_file_and_layer(&first)));
        sizes.push(1 + rest.count() as u32);
    }
    sizes
}

/// Merges the ranks of each file that has at least `least` of them.
pub fn merge_ranks(table: Table<Record>, least: u32, world: u32) -> Table<Record> {
    let sizes = group_sizes(&table);
    if sizes.iter().all(|&size| size < least) {
        return table;
    }
    let leads = sizes.iter().flat_map(|&size| (0..size).map(move |at| at == 0 && size >= least));
    let records = table.into_rows().zip(leads).map(|(mut record, leads)| {
        if leads {
            record.share();
        }
        record
    });
    gather(records, world)
}

/// Brings the table within `budget`: the most widely shared files merge their ranks first, and
/// then the least costly files fold into their folders, and join the `folded`.
pub fn fit(
    mut table: Table<Record>,
    budget: usize,
    folded: &mut NameSet,
    world: u32,
) -> Table<Record> {
    if table.len() <= budget {
        return table;
    }
    let mut sizes = group_sizes(&table);
    sizes.sort_unstable();
    let mut excess = table.len() - budget;
    let enough = sizes.iter().rev().find(|&&size| {
        excess = excess.saturating_sub(size as usize - 1);
        excess == 0
    });
    table = merge_ranks(table, enough.map_or(2, |&size| size), world);
    // Each round lifts the cheapest records by one folder, so it ends at the root at the latest.
    let mut progress = true;
    while table.len() > budget && progress {
        (table, progress) = fold_cheapest(table, budget, folded, world);
    }
    table
}

/// Once a table of facts about files has outgrown `budget`, drops those of files that were folded.
pub fn prune<R: Row>(
    facts: &mut Table<R>,
    name: fn(&R) -> &[u8],
    records: &Table<Record>,
    budget: usize,
) {
    if facts.len() > budget {
        let mut records = records.iter().peekable();
        let has_record = |fact: &R| {
            while records.next_if(|r| compare_paths(&r.name, name(fact)).is_lt()).is_some() {}
            records.peek().is_some_and(|record| record.name == name(fact))
        };
        *facts = core::mem::take(facts).into_rows().filter(has_record).collect();
    }
}

fn can_fold(record: &Record) -> bool {
    let is_last_pool = record.kind == Kind::POOL && matches!(&record.name[..], b"/" | OTHER_PEERS);
    record.kind != Kind::EXCLUDED && !is_last_pool
}

/// For each record that can fold, the most time that its file took in any layer, and whether it is
/// that file's first.
fn file_costs(table: &Table<Record>) -> Vec<(u64, bool)> {
    let mut costs = Vec::with_capacity(table.len());
    let mut records = table.iter().filter(can_fold).peekable();
    while let Some(first) = records.next() {
        let rest = iter::from_fn(|| records.next_if(|next| next.same_file(&first)));
        let (cost, more) = rest.fold((first.counters.io_time(), 0), |(cost, more), record| {
            (cost.max(record.counters.io_time()), more + 1)
        });
        costs.extend((0..=more).map(|nth| (cost, nth == 0)));
    }
    costs
}

/// Folds the cheapest files into the pools of their folders, and tells whether it found any.
fn fold_cheapest(
    table: Table<Record>,
    budget: usize,
    folded: &mut NameSet,
    world: u32,
) -> (Table<Record>, bool) {
    // Some room to spare, for the pools themselves and for the next merge.
    let (wanted, costs) = (table.len() - budget + budget / 16, file_costs(&table));
    let Some(last) = wanted.min(costs.len()).checked_sub(1) else {
        return (table, false);
    };
    let mut ranked: Vec<u64> = costs.iter().map(|&(cost, _)| cost).collect();
    let (cheaper, &mut limit, _) = ranked.select_nth_unstable(last);
    let mut ties = 1 + cheaper.iter().filter(|&&cost| cost == limit).count();
    drop(ranked);

    let (mut costs, mut folds) = (costs.into_iter(), false);
    let is_cheap = move |_: &Record| {
        let Some((cost, is_first)) = costs.next() else { return false };
        if is_first {
            folds = cost < limit || (cost == limit && ties > 0);
        }
        ties = ties.saturating_sub(usize::from(cost == limit));
        folds
    };
    (fold(table, is_cheap, folded, world), true)
}

/// Folds the files of `table` that have been `folded` where the `other` records come from. Their
/// names would otherwise stand for only a part of their calls.
pub fn follow(
    table: Table<Record>,
    other: &Table<Record>,
    folded: &NameSet,
    world: u32,
) -> Table<Record> {
    if folded.is_empty() || table.is_empty() {
        return table;
    }
    // The set may err, and a file that has a record there was not folded.
    let (mut theirs, key) = (other.iter().peekable(), |of: &Record| of.kind.is_pooled());
    let was_folded = |record: &Record| {
        let precedes = |their: &Record| {
            compare_paths(&their.name, &record.name).then(key(their).cmp(&key(record))).is_lt()
        };
        folded.has(record) && {
            while theirs.next_if(precedes).is_some() {}
            !theirs.peek().is_some_and(|their| their.same_file(record))
        }
    };
    fold(table, was_folded, &mut NameSet::default(), world)
}

/// Folds the records that `folds` picks, of those that can fold, into the pools of their folders.
/// The files join the `folded`.
pub fn fold(
    table: Table<Record>,
    mut folds: impl FnMut(&Record) -> bool,
    folded: &mut NameSet,
    world: u32,
) -> Table<Record> {
    let (mut pools, mut files) = (Pools::default(), Vec::new());
    let kept = table.into_rows().filter(|record| {
        let folds = can_fold(record) && folds(record);
        if folds {
            pools.add(record);
            files.extend((!record.kind.is_pooled()).then(|| NameSet::hash(record)));
        }
        !folds
    });
    let kept: Table<Record> = kept.collect();
    folded.merge(files.into());
    gather(kept.interleave(pools.into_table(), |pool, more| pool.add_ranks(more, world)), world)
}

#[derive(Default)]
struct Pools(BTreeMap<(Vec<u8>, Layer), Record>);

impl Pools {
    fn add(&mut self, record: &Record) {
        let slash = record.name.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        let folder = match slash {
            _ if record.layer == Layer::NETWORK => OTHER_PEERS,
            0 => b"/",
            _ => &record.name[..slash],
        };
        let pool = self.0.entry((folder.to_vec(), record.layer)).or_insert_with(|| {
            let owner = Owner::Many(Spread::unknown());
            Record { owner, ..Record::new(folder, Kind::POOL, record.layer, Rank(0)) }
        });
        pool.add_counts(record);
        pool.renamed_from.clear();
    }

    fn into_table(self) -> Table<Record> {
        let mut pools: Vec<Record> = self.0.into_values().collect();
        pools.sort_unstable_by(Record::order);
        pools.into_iter().collect()
    }
}
