//! Bringing records to their files' final names when a log is read.

mod support;

use logfile::*;

fn opened(name: &str, kind: Kind, layer: Layer, rank: u32) -> Record {
    let counters = [(Counter::FirstOpen, 5), (Counter::LastOpen, 5), (Counter::BytesWritten, 10)];
    Record {
        counters: counters.into_iter().collect(),
        ..Record::new(name, kind, layer, Rank(rank))
    }
}

fn rename(profile: &mut Profile, from: &str, to: &str, at: u64) {
    let rename = Rename { kind: RenameKind::RENAMED, from: from.into(), to: to.into() };
    profile.renames.add(rename, WallTime(at));
}

fn names(profile: &Profile) -> Vec<String> {
    let read = Profile::from_untrusted(&profile.to_bytes()).unwrap();
    let layouts = read.layouts.iter().map(|layout| layout.name);
    let all = read.records.iter().map(|record| record.name).chain(layouts);
    all.map(|name| String::from_utf8(name).unwrap()).collect()
}

#[test]
fn a_files_layers_arrays_and_layout_go_with_it_and_its_namesakes_stay() {
    let mut profile = support::profile(
        2,
        vec![
            opened("/t", Kind::FILE, Layer::POSIX, 1),
            opened("/t", Kind::FILE, Layer::MPIIO, 0),
            opened("/t:/grid", Kind::DATASET, Layer::HDF5, 0),
            opened("/t:1", Kind::FILE, Layer::POSIX, 0),
            opened("/t2", Kind::FILE, Layer::POSIX, 0),
        ],
    );
    profile.layouts = [Layout { name: b"/t".into(), components: vec![] }].into_iter().collect();
    rename(&mut profile, "/t", "/a", 6);
    assert_eq!(names(&profile), ["/a", "/a", "/a:/grid", "/t2", "/t:1", "/a"]);
}

#[test]
fn renames_in_a_circle_are_followed_in_the_order_of_their_times() {
    let mut profile = support::profile(1, vec![opened("/a", Kind::FILE, Layer::POSIX, 0)]);
    rename(&mut profile, "/c", "/a", 4);
    rename(&mut profile, "/a", "/b", 6);
    rename(&mut profile, "/b", "/c", 7);
    assert_eq!(names(&profile), ["/c"]);
}

#[test]
fn a_log_of_very_many_renames_with_long_names_still_opens() {
    let mut profile = support::profile(1, vec![opened("/a", Kind::FILE, Layer::POSIX, 0)]);
    let long = "/x".repeat(2000);
    (0..20_000).for_each(|n| rename(&mut profile, &format!("{long}/{n}"), &long, 6));
    rename(&mut profile, "/a", "/b", 6);
    assert_eq!(names(&profile), ["/b"]);
}

#[test]
fn a_small_log_cannot_make_its_reader_search_each_folder_of_a_deep_name_for_each_file() {
    const FILES: usize = 20_000;
    let files = (0..FILES).map(|n| opened(&format!("/a/{n:06}"), Kind::FILE, Layer::POSIX, 0));
    let mut profile = support::profile(1, files.collect());
    (0..1500).for_each(|depth| rename(&mut profile, &("/x".repeat(depth) + "/y"), "/z", 7));
    rename(&mut profile, "/a", &"/x".repeat(1500), 6);
    let names = names(&profile);
    assert_eq!(names.len(), FILES);
    assert!(names.iter().any(|name| name.starts_with("/a/")));
}
