//! The file: it gives back what was written, refuses what was harmed, and passes over what later
//! releases add. Sections made by hand follow `docs/format.md`.

mod support;

use logfile::container::{self, Block};
use logfile::{Counter, Error, Kind, Layer, Profile, Rank, Record};
use proptest::collection::vec;
use proptest::prelude::*;
use support::{file, log, profile, seeded};

/// A file with these sections, put together without the crate's writer.
fn by_hand(version: u32, sections: &[(&[u8; 4], &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for (tag, contents) in sections {
        let mut packed = vec![0; zstd_safe::compress_bound(contents.len())];
        let len = zstd_safe::compress(&mut packed[..], contents, 3).unwrap();
        let head =
            [**tag, (len as u32).to_le_bytes(), (contents.len() as u32).to_le_bytes()].concat();
        let checksum = crc32fast::hash(&[&head, &packed[..len]].concat());
        body.extend([&head[..], &checksum.to_le_bytes(), &packed[..len]].concat());
    }
    let length = 24 + body.len() as u64;
    let head = [&b"\x89IOLENS\n"[..], &version.to_le_bytes(), &length.to_le_bytes()].concat();
    [&head[..], &crc32fast::hash(&head).to_le_bytes(), &body].concat()
}

/// User `u` (7) ran `a` as process 9, on 2 ranks, from 5 to 6 ns after the epoch.
const JOB: &[u8] = &[1, 0, 1, b'u', 7, 0, 0, 0, 5, 9, 1, 1, b'a', 2, 5, 6, 0];

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn log_reads_back_as_it_was(log in log()) {
        let bytes = log.to_bytes();
        prop_assert_eq!(Profile::job_from_bytes(&bytes[..200]), Ok(log.job.clone()));
        prop_assert_eq!(Profile::from_bytes(&bytes), Ok(log));
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn every_cut_and_every_changed_byte_is_an_error(log in log(), flip in 1..=255u8) {
        let mut bytes = log.to_bytes();
        let want = bytes.len() as u64;
        for at in 0..bytes.len() {
            let expected = match at as u64 {
                0 => Error::Empty,
                have @ 1..24 => Error::CutInHeader(have),
                have => Error::Cut { have, want },
            };
            prop_assert_eq!(Profile::from_bytes(&bytes[..at]), Err(expected));
            bytes[at] ^= flip;
            let error = Profile::from_bytes(&bytes).unwrap_err();
            let cause = if at < 8 { "is not an iolens log" } else { "is damaged" };
            prop_assert!(error.to_string().starts_with(cause));
            bytes[at] ^= flip;
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn nonsense_under_good_checksums_is_refused_or_usable(
        tag in prop::sample::select(&[b"JOB ", b"PART", b"LOSS", b"TIME", b"RANK", b"FILE", b"DEVS", b"GPUS", b"LOVS", b"TRCE"][..]),
        contents in vec(prop_oneof![6 => 0..3u8, 1 => any::<u8>()], 0..24),
    ) {
        if let Ok(mut log) = Profile::from_bytes(&by_hand(1, &[(b"JOB ", JOB), (tag, &contents)])) {
            log.merge(log.clone());
            log.settle();
            prop_assert_eq!(Profile::from_bytes(&log.to_bytes()), Ok(log));
        }
    }
}

#[test]
fn later_releases_sections_fields_counters_and_layers_are_passed_over() {
    #[rustfmt::skip]
    let rows = [
        0, 2, b'/', b'f', 4, 0, 2, // "/f", a file, POSIX, rank 1
        4, 3, 15, 20, // 3 reads; first open at 10
        0xd0, 0x0f, 9, 3, 8, 0, // unknown: a count, and a moment at 14
        1, 8, 3, 0, 0, 0, 0, // three sizes of 8; no strides; not renamed
        2, 0, 77, 40, 1, // the same name, of an unknown kind in an unknown layer, rank 0
        19, 1, 0, 0, 0, 0, 0, 0, // first open at 13
    ];
    let job = [JOB, b"more"].concat();
    let bytes = by_hand(1, &[(b"JOB ", &job), (b"NEW!", b"anything"), (b"FILE", &rows)]);
    let log = Profile::from_bytes(&bytes).unwrap();
    assert_eq!((log.job.id(), log.job.ranks, log.job.identity.uid), ("9".into(), 2, 7));
    let mut known = Record::new("/f", Kind::FILE, Layer::POSIX, Rank(1));
    known.counters = [(Counter::Reads, 3), (Counter::FirstOpen, 10)].into_iter().collect();
    known.sizes = logfile::CommonValues::new([(8, 3)], false);
    let mut unknown = Record::new("/f", Kind(77), Layer(40), Rank(0));
    unknown.counters[Counter::FirstOpen] = 13;
    assert_eq!(Vec::from_iter(log.records.iter()), [known, unknown]);
}

#[test]
fn extra_section_can_be_read_back() {
    let (log, mut bytes) = (profile(1, vec![]), Vec::new());
    let sink = |piece: &[u8]| std::io::Write::write_all(&mut bytes, piece);
    log.write(&[(*b"XTRA", &Block::of(&42u64))], sink).unwrap();
    let (tag, block) = container::read(&bytes).unwrap().last().unwrap().unwrap();
    assert_eq!((&tag, block.value()), (b"XTRA", Ok(42u64)));
    assert_eq!(Profile::from_bytes(&bytes), Ok(log));
}

#[test]
fn newer_version_missing_job_and_disorder_are_named() {
    let read =
        |version, sections: &[_]| Profile::from_bytes(&by_hand(version, sections)).unwrap_err();
    assert_eq!(read(3, &[(b"JOB ", JOB)]), Error::Newer(3));
    assert!(read(1, &[]).to_string().contains("no job section"));
    let row = [0, 1, b'/', 4, 0, 1, 0, 0, 0, 0, 0, 0];
    let twice = read(1, &[(b"JOB ", JOB), (b"FILE", &row), (b"FILE", &row)]);
    assert!(twice.to_string().contains("out of order"));
}

#[test]
fn table_of_many_sections_reads_back() {
    let record = |n| {
        let mut record = file(&format!("/data/{n:05}"), 0, n, 1);
        record.counters[Counter::FirstOpen] = u64::MAX - n;
        record
    };
    let log = profile(1, (0..30_000).map(record).collect());
    let bytes = log.to_bytes();
    let sections = container::read(&bytes).unwrap().map(|section| section.unwrap().0);
    assert!(sections.filter(|tag| tag == b"FILE").count() > 1);
    assert!(Profile::from_bytes(&bytes).unwrap().records.iter().eq((0..30_000).map(record)));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn nonsense_in_dense_rows_is_refused_or_usable(word in vec(any::<u8>(), 1..60), zeros in 0..9) {
        let word = [vec![0xff; zeros as usize], word].concat();
        let rows = [&[0x80, 0, word.len() as u8], &word[..]].concat();
        if let Ok(mut log) = Profile::from_bytes(&by_hand(2, &[(b"JOB ", JOB), (b"RANK", &rows)])) {
            log.job.ranks = 64;
            log.settle();
            prop_assert_eq!(Profile::from_bytes(&log.to_bytes()), Ok(log));
        }
    }
}
