//! The rows of the file table: the costliest files by name, and all others added up by folder, so
//! that the table stays small and its sums exact.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use analysis::File;
use analysis::calls::shown;
use logfile::{Counter, Kind, Layer};
use serde_json::{Value, json};
use text::{count, counted, title};

use super::{Figure, embed, name};

/// In the order of `STORED` in `script/files.js`.
const FIGURES: [Counter; 8] = {
    use Counter::*;
    [ReadTime, WriteTime, MetaTime, BytesRead, BytesWritten, Reads, Writes, Opens]
};
const MOST_NAMED: usize = 5000;
/// The most bytes of the page for named files with the rest of their folders, for other folders,
/// and for the trees that hold the remaining folders.
const ROOM: [usize; 3] = [1_200_000, 400_000, 100_000];
/// The most bytes of a row that adds up files, less its folder.
const SUM_BYTES: usize = 260;

/// A folder's path, with a slash at its end, and a layer. The table's groups are these.
type Group = (Rc<[u8]>, Layer);

#[derive(Clone, Copy, Default)]
struct Sum {
    names: u64,
    figures: [u64; FIGURES.len()],
}

impl Sum {
    fn add(&mut self, other: Sum) {
        self.names += other.names;
        for (ours, theirs) in self.figures.iter_mut().zip(other.figures) {
            *ours = ours.saturating_add(theirs);
        }
    }

    /// Less for more time, and then for more bytes.
    fn order(&self) -> impl Ord + use<> {
        let add = |figures: &[u64]| figures.iter().copied().fold(0, u64::saturating_add);
        Reverse((add(&self.figures[..3]), add(&self.figures[3..5])))
    }
}

/// One name in one layer.
struct Entry {
    group: Group,
    name: Box<[u8]>,
    kind: Kind,
    ranks: u32,
    sum: Sum,
}

/// Takes a job's files, and keeps little of each.
#[derive(Default)]
pub struct Entries {
    entries: Vec<Entry>,
    folders: HashSet<Rc<[u8]>>,
}

impl Entries {
    pub fn add(&mut self, file: &File) {
        let pool;
        let (folder, name) = if file.kind == Kind::POOL {
            pool = [file.name.strip_suffix(b"/").unwrap_or(&file.name), b"/"].concat();
            (&pool[..], &[][..])
        } else {
            file.name.split_at(file.name.iter().rposition(|&b| b == b'/').map_or(0, |at| at + 1))
        };
        let folder = self.folders.get(folder).cloned().unwrap_or_else(|| folder.into());
        self.folders.insert(folder.clone());
        self.entries.extend(file.layers.iter().map(|record| Entry {
            group: (folder.clone(), record.layer),
            name: name.into(),
            kind: record.kind,
            ranks: record.spread().ranks,
            sum: Sum { names: 1, figures: FIGURES.map(|counter| shown(&record.counters, counter)) },
        }));
    }

    /// None if there were no files.
    pub fn finish(mut self) -> Option<Figure> {
        if self.entries.is_empty() {
            return None;
        }
        let mut rows = Rows::default();
        let named = rows.name_costliest(&mut self.entries);
        let mut rest = BTreeMap::<Group, Sum>::new();
        let all = self.entries.len();
        for entry in self.entries.drain(named..) {
            rest.entry(entry.group).or_default().add(entry.sum);
        }
        let with_names: HashSet<_> = self.entries.iter().map(|entry| &entry.group).collect();
        let (partly_named, mut unnamed): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|(group, _)| with_names.contains(group));
        partly_named.iter().for_each(|(group, sum)| rows.push_sum(group, *sum, "other name"));

        unnamed.sort_by_key(|(_, sum)| sum.order());
        let (shown, folded) = unnamed.split_at(fitting(unnamed.iter().map(|of| &of.0), ROOM[1]));
        shown.iter().for_each(|(group, sum)| rows.push_sum(group, *sum, "name"));
        trees(folded).iter().for_each(|(group, sum)| rows.push_sum(group, *sum, "name"));

        let caption = if named < all { caption(named, all, folded.len()) } else { String::new() };
        Some(Figure { json: json!({"folders": rows.folders, "rows": rows.rows}), caption })
    }
}

fn caption(named: usize, all: usize, folded: usize) -> String {
    let [named, all] = [named, all].map(|number| count(number as u64));
    let folded = match folded {
        0 => String::new(),
        _ => format!(
            " The {} that cost the least are added up in turn, in rows whose folder ends in “…/”.",
            counted(folded as u64, "folder")
        ),
    };
    format!(
        "The costliest {named} of {all} entries are listed by name. The others are added up by \
         folder, so the sums are exact, but the filter cannot find them; iolens export has them \
         all.{folded}"
    )
}

/// The bytes that a group's row of sums may take.
fn room_of((folder, _): &Group) -> usize {
    embed(&name(folder).into()).len() + SUM_BYTES
}

/// How many of the groups' rows fit in `room`.
fn fitting<'a>(groups: impl Iterator<Item = &'a Group>, room: usize) -> usize {
    let mut left = Some(room);
    let fits = |group: &&Group| {
        left = left.and_then(|left| left.checked_sub(room_of(group)));
        left.is_some()
    };
    groups.take_while(fits).count()
}

/// The folders' sums, added up by the deepest level of their ancestors that has few enough.
fn trees(folders: &[(Group, Sum)]) -> BTreeMap<Group, Sum> {
    const DEEPEST: usize = 12;
    let at_depth = |depth: usize| {
        let mut trees = BTreeMap::<(&[u8], Layer), Sum>::new();
        for ((folder, layer), sum) in folders {
            let parts = folder.split_inclusive(|&byte| byte == b'/').take(depth);
            let ancestor = &folder[..parts.map(<[u8]>::len).sum()];
            trees.entry((ancestor, *layer)).or_default().add(*sum);
            if trees.len() * SUM_BYTES > ROOM[2] {
                return None;
            }
        }
        let marked = |((ancestor, layer), sum): ((&[u8], Layer), Sum)| {
            (([ancestor, "…/".as_bytes()].concat().into(), layer), sum)
        };
        let trees: BTreeMap<Group, Sum> = trees.into_iter().map(marked).collect();
        (fitting(trees.keys(), ROOM[2]) == trees.len()).then_some(trees)
    };
    // At depth 0 there is a row for each layer, and those always fit.
    (0..=DEEPEST).rev().find_map(at_depth).unwrap_or_default()
}

/// The rows as `fileRow` in `script/files.js` reads them.
#[derive(Default)]
struct Rows {
    numbers: HashMap<Rc<[u8]>, usize>,
    folders: Vec<String>,
    rows: Vec<Value>,
}

impl Rows {
    /// Moves the entries that get a row of their own to the front, and says how many they are.
    fn name_costliest(&mut self, entries: &mut [Entry]) -> usize {
        let order = |entry: &Entry| entry.sum.order();
        if entries.len() > MOST_NAMED {
            entries.select_nth_unstable_by_key(MOST_NAMED, order);
        }
        let costliest = entries.len().min(MOST_NAMED);
        entries[..costliest].sort_by_key(order);
        let (mut used, mut groups) = (0, HashSet::new());
        for (named, entry) in entries[..costliest].iter().enumerate() {
            let note = match entry.kind {
                Kind::POOL => "pooled files",
                Kind::DIRECTORY => "folder",
                kind if kind.is_array() => kind.name(),
                Kind::MISSING => "every call failed",
                _ => "",
            };
            let row = self.row(&entry.group, &name(&entry.name), note, entry.ranks, 0, entry.sum);
            used += embed(&row).len();
            used += if groups.insert(&entry.group) { room_of(&entry.group) } else { 0 };
            if used > ROOM[0] {
                return named;
            }
            self.rows.push(row);
        }
        costliest
    }

    fn push_sum(&mut self, group: &Group, sum: Sum, noun: &str) {
        let row = self.row(group, "", &counted(sum.names, noun), 0, sum.names, sum);
        self.rows.push(row);
    }

    fn row(
        &mut self,
        group: &Group,
        own: &str,
        note: &str,
        ranks: u32,
        others: u64,
        sum: Sum,
    ) -> Value {
        let (folder, layer) = group;
        let folder = *self.numbers.entry(folder.clone()).or_insert_with(|| {
            self.folders.push(name(folder));
            self.folders.len() - 1
        });
        json!([folder, own, note, title(*layer), ranks, others, sum.figures])
    }
}
