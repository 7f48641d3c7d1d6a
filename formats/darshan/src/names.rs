//! Records' names as Darshan's readers can take them, and the ids that stand for them.

use logfile::Record;

use super::layout::{FileModule, NAME_LIMIT};

const POOL: &str = "<pooled files>";

/// The name of a record. A pool passes for a file in its folder.
pub fn of_record(record: &Record) -> String {
    if !record.kind.is_pooled() {
        return of_file(&record.name);
    }
    bounded(format!("{}/{POOL}", text::escape(&record.name).trim_end_matches('/')))
}

/// The name of a file. PyDarshan needs UTF-8, and `darshan-parser` prints lines of tabbed fields.
pub fn of_file(path: &[u8]) -> String {
    let name = text::escape(path);
    bounded(match name.strip_suffix(POOL) {
        Some(folder) => format!("{folder}\\x3c{}", &POOL[1..]),
        None => name,
    })
}

/// The name of a module's heat map.
pub fn of_heatmap(module: &FileModule) -> String {
    format!("heatmap:{}", module.prefix)
}

fn bounded(name: String) -> String {
    if name.len() <= NAME_LIMIT {
        return name;
    }
    text::shorten(&name, NAME_LIMIT, &format!("...{:016x}...", record_id(&name)))
}

/// Darshan's id for a name: Bob Jenkins' `lookup8` hash, with seed 0.
pub fn record_id(name: &str) -> u64 {
    let mut state = [0, 0, 0x9e37_79b9_7f4a_7c13];
    let (blocks, rest) = name.as_bytes().as_chunks::<24>();
    for block in blocks {
        absorb(&mut state, block);
    }
    // The last block's third word starts a byte late, where the length is added.
    let mut last = [0; 24];
    for (at, &byte) in rest.iter().enumerate() {
        last[at + usize::from(at >= 16)] = byte;
    }
    state[2] = state[2].wrapping_add(name.len() as u64);
    absorb(&mut state, &last);
    state[2]
}

fn absorb(state: &mut [u64; 3], block: &[u8; 24]) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(u64::from_le_bytes(*bytes));
    }
    let [a, b, c] = state;
    for [first, second, third] in [[43, 9, 8], [38, 23, 5], [35, 49, 11], [12, 18, 22]] {
        *a = a.wrapping_sub(*b).wrapping_sub(*c) ^ (*c >> first);
        *b = b.wrapping_sub(*c).wrapping_sub(*a) ^ (*a << second);
        *c = c.wrapping_sub(*a).wrapping_sub(*b) ^ (*b >> third);
    }
}

#[cfg(test)]
mod tests {
    use logfile::{Kind, Layer, Rank};

    use super::*;

    #[test]
    fn ids_are_those_of_logs_that_darshan_wrote() {
        for (name, id) in [
            ("<STDOUT>", 15920181672442173319),
            ("heatmap:POSIX", 16592106915301738621),
            ("/tmp/test/macsio-log.log", 12580831639222665179),
            ("/tmp/test/macsio-timings.log", 326674217917622578),
            ("/scratch/.com_ibm_tools_attach/_notifier", 13686924823038698006),
            (
                "/home/luettgau/tmp/COMPSsWorker/84894e8e-755b-43b1-b019-c8f9312f2d95/localhost/\
                 pipe_-1638724884",
                18379878333929115688,
            ),
        ] {
            assert_eq!(record_id(name), id, "{name}");
        }
    }

    #[test]
    fn pool_and_file_never_share_a_name() {
        let pool =
            |folder: &str| of_record(&Record::new(folder, Kind::POOL, Layer::POSIX, Rank(0)));
        assert_eq!([pool("/"), pool("/data")], ["/<pooled files>", "/data/<pooled files>"]);
        assert_eq!(of_file(b"/data/<pooled files>"), r"/data/\x3cpooled files>");
    }

    #[test]
    fn long_names_that_differ_only_in_the_middle_stay_distinct() {
        let long = |middle| of_file(format!("/{0}{middle}{0}.dat", "é".repeat(3000)).as_bytes());
        assert_ne!(long('a'), long('b'));
        assert!(long('a').len() <= NAME_LIMIT && long('a').ends_with("é.dat"));
    }
}
