//! Masked names find their new places in the tables, and those that become equal are joined.

mod support;

use logfile::{Counter, Layout, Profile, Record, Row, TableBuilder};
use secrets::Secrets;
use support::{WORLD, file, profile};

#[test]
fn records_of_many_blocks_are_joined_and_sorted_under_their_masked_names() {
    // Each folder is a secret, and has the same 50 files. Some ordinary names lie between.
    let mut rows: Vec<Record> = (0..20_000)
        .map(|at| match (at / 50, at % 50) {
            (folder, number) if folder % 4 == 0 => format!("/token=Zq{folder:04}.json/{number}"),
            (folder, number) => format!("/token=Zq{folder:04}/{number}"),
        })
        .map(|name| file(&name, 0, 1, 10))
        .collect();
    rows.sort_by(Record::order);
    let mut records = TableBuilder::frugal();
    rows.iter().for_each(|row| records.push(row));
    let layouts = rows.iter().map(|row| Layout { name: row.name.clone(), ..Layout::default() });
    let log = Profile {
        records: records.finish(),
        layouts: layouts.collect(),
        ..profile(WORLD, Vec::new())
    };

    let masked = Profile::from_bytes_masked(&log.to_bytes(), &Secrets::default()).unwrap();
    assert_eq!((masked.records.len(), masked.layouts.len()), (5_000 + 50, 5_000 + 50));
    // Reading checks the order.
    let masked = Profile::from_bytes(&masked.to_bytes()).unwrap();
    for record in masked.records.iter() {
        let files = if record.name.starts_with(b"/token=***/") { 300 } else { 1 };
        assert_eq!(record.counters.bytes(), files * 10);
        assert_eq!(record.counters[Counter::Reads], files);
    }
}

#[test]
fn a_former_name_alone_is_masked() {
    let renamed = Record { renamed_from: b"/a?token=abc".into(), ..file("/b", 0, 1, 10) };
    let log = profile(WORLD, vec![renamed]).to_bytes();
    let masked = Profile::from_bytes_masked(&log, &Secrets::default()).unwrap();
    assert_eq!(masked.records.iter().next().unwrap().renamed_from, b"/a?token=***");
}
