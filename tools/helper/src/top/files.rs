//! A job's busiest files. Many like ones, such as a data set's samples, are one row for their folder.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use logfile::{Kind, Layer, Record, Row, Table};

use super::flow::Flow;

/// How many rows a job lists.
const ROWS: usize = 20;
/// So many like files are shown as their folder.
const MANY: usize = 8;
/// A file that is so many times as busy as the median of its like keeps a row of its own.
const UNLIKE: u64 = 16;

/// A file, a peer, or the like files in a folder.
pub struct FileView {
    /// For several files, their folder and `/...`.
    pub name: Vec<u8>,
    /// How many files, unless some of them have no record of their own.
    pub count: Option<usize>,
    pub layer: Layer,
    pub flow: Flow,
}

/// The flows by name, layer, and whether they are of a pool.
pub type Files = BTreeMap<(Vec<u8>, Layer, bool), Flow>;

/// Adds the rates of the records that changed. Both tables are in one order.
pub fn add_files(files: &mut Files, old: &Table<Record>, new: &Table<Record>, seconds: f64) {
    let mut old = old.iter().peekable();
    let is_listed = |of: &Record| of.kind != Kind::EXCLUDED && of.layer != Layer::KERNEL;
    for mut record in new.iter().filter(is_listed) {
        while old.next_if(|old| old.order(&record).is_lt()).is_some() {}
        let before = old.next_if(|old| old.order(&record).is_eq()).map(|old| old.counters);
        let flow = Flow::of([(record.layer, before.as_ref(), &record.counters)], seconds);
        if flow.activity() != (0, 0) {
            let is_pool = record.kind.is_pooled() && record.layer != Layer::NETWORK;
            if is_pool {
                record.name.extend(b"/...");
            }
            files.entry((record.name, record.layer, is_pool)).or_default().add(&flow);
        }
    }
}

/// Each file in its busiest layer, or in its folder.
pub fn busiest(files: Files) -> Vec<FileView> {
    let view = |((name, layer, is_pool), flow): ((_, _, bool), _)| FileView {
        name,
        count: (!is_pool).then_some(1),
        layer,
        flow,
    };
    let mut files: Vec<_> = files.into_iter().map(view).collect();
    files.sort_by_key(|file| Reverse(file.flow.activity()));
    let mut names = BTreeSet::new();
    files.retain(|file| names.insert(file.name.clone()));
    // A data set often has a folder for each class, with few of its files in use at a time.
    let mut files = group(group(files, 1), 2);
    files.truncate(ROWS);
    files
}

/// Joins the rows that are alike and have one folder so many `levels` up. They come and go with the
/// busiest first.
fn group(files: Vec<FileView>, levels: usize) -> Vec<FileView> {
    let (mut rows, mut likes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for file in files {
        let folder = file.name.rsplitn(levels + 1, |&byte| byte == b'/').nth(levels);
        let ways = [file.flow.read, file.flow.written].map(|rate| rate > 0.0);
        match folder.filter(|folder| !folder.is_empty()) {
            Some(folder) => {
                likes.entry((folder.to_vec(), file.layer, ways)).or_default().push(file)
            }
            None => rows.push(file),
        }
    }
    for ((folder, layer, _), mut like) in likes {
        let weight = |file: &FileView| file.flow.activity().0.max(file.flow.activity().1);
        let limit = weight(&like[like.len() / 2]).saturating_mul(UNLIKE);
        rows.extend(like.extract_if(.., |file| weight(file) > limit));
        if like.len() < MANY {
            rows.append(&mut like);
            continue;
        }
        let (name, count) = ([&folder[..], b"/..."].concat(), like.iter().map(|of| of.count).sum());
        let mut flow = Flow::default();
        like.iter().for_each(|file| flow.add(&file.flow));
        rows.push(FileView { name, count, layer, flow });
    }
    rows.sort_by_key(|file| Reverse(file.flow.activity()));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(files: impl Iterator<Item = (String, f64, f64)>) -> Vec<(String, usize, f64)> {
        let entry = |(name, read, written): (String, _, _)| {
            ((name.into(), Layer::POSIX, false), Flow { read, written, ..Flow::default() })
        };
        let row = |of: FileView| {
            (String::from_utf8(of.name).unwrap(), of.count.unwrap(), of.flow.read + of.flow.written)
        };
        busiest(files.map(entry).collect()).into_iter().map(row).collect()
    }

    #[test]
    fn like_files_are_one_row_and_unlike_ones_keep_theirs() {
        let samples = (0..100).map(|n| (format!("/d/set/{n}"), 10.0, 0.0));
        let others = [("/d/set/index".into(), 5000.0, 0.0), ("/d/set/out".into(), 0.0, 9.0)];
        let expected =
            [("/d/set/index", 1, 5000.0), ("/d/set/...", 100, 1000.0), ("/d/set/out", 1, 9.0)];
        assert_eq!(rows(samples.chain(others)), expected.map(|(a, b, c)| (a.into(), b, c)));
    }

    #[test]
    fn a_folder_for_each_class_is_one_row_too_and_a_few_files_are_not() {
        let classes = (0..60).map(|n| (format!("/d/set/{}/{n}", n % 30), 10.0, 0.0));
        assert_eq!(rows(classes), [("/d/set/...".into(), 60, 600.0)]);
        assert_eq!(rows((0..7).map(|n| (format!("/d/{n}"), 1.0, 0.0))).len(), 7);
    }
}
