//! The bytes of a converted log, taken apart by the offsets in Darshan's headers. The end-to-end
//! tests read real jobs' logs with Darshan's own reader.

mod support;

use std::collections::HashMap;
use std::fs;
use std::io::{Cursor, Read};
use std::os::unix::fs::PermissionsExt;

use darshan::layout::{FileModule, MPIIO, POSIX, STDIO};
use darshan::record_id;
use logfile::{Counter, Direction, Kind, Layer, Mount, Owner, Profile, Spread};

use support::{Desk, MILLI, access, bare, job, mixed, set_process_counters};

struct Converted(Vec<u8>);

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

impl Converted {
    fn of(profile: &Profile) -> Self {
        let mut file = Cursor::new(Vec::new());
        darshan::write(profile, &mut file).unwrap();
        Converted(file.into_inner())
    }

    fn inflate(&self, offset: u64, length: u64) -> Vec<u8> {
        let (packed, mut bytes) = (&self.0[offset as usize..][..length as usize], Vec::new());
        if length > 0 {
            flate2::read::ZlibDecoder::new(packed).read_to_end(&mut bytes).unwrap();
        }
        bytes
    }

    fn job(&self) -> Vec<u8> {
        self.inflate(1328, words(&self.0)[4] - 1328)
    }

    fn module(&self, id: usize) -> Vec<u64> {
        let header = words(&self.0);
        words(&self.inflate(header[6 + 2 * id], header[7 + 2 * id]))
    }

    fn names(&self) -> Vec<String> {
        let header = words(&self.0);
        let (region, mut names) = (self.inflate(header[4], header[5]), Vec::new());
        let mut rest = &region[..];
        while let Some((id, tail)) = rest.split_first_chunk() {
            let name = std::ffi::CStr::from_bytes_until_nul(tail).unwrap().to_str().unwrap();
            assert_eq!(u64::from_le_bytes(*id), record_id(name));
            names.push(name.into());
            rest = &tail[name.len() + 1..];
        }
        names
    }

    fn records(&self, of: &FileModule) -> Vec<HashMap<&'static str, u64>> {
        let fields = [&["id", "rank"], of.integers, of.floats].concat();
        let record = |values: &[u64]| fields.iter().copied().zip(values.iter().copied()).collect();
        self.module(of.module.id).chunks(fields.len()).map(record).collect()
    }
}

const SHARED: u64 = u64::MAX;

#[test]
fn records_have_the_sizes_of_darshans_structures() {
    let size = |of: &FileModule| 16 + 8 * (of.integers.len() + of.floats.len());
    assert_eq!([&POSIX, &MPIIO, &STDIO].map(size), [704, 560, 248]);
}

#[test]
fn counters_arrive_under_darshans_names() {
    let log = Converted::of(&mixed());
    let files = [r"/data/in\xff\x0a\x1b", "/tmp/test/macsio-log.log", "/data/log", "/data/shared"];
    let heatmaps = ["heatmap:POSIX", "heatmap:MPIIO", "heatmap:STDIO"];
    assert_eq!(log.names(), [&files[..], &heatmaps].concat());
    let (posix, mpiio, stdio) = (log.records(&POSIX), log.records(&MPIIO), log.records(&STDIO));
    assert_eq!([posix.len(), mpiio.len(), stdio.len()], [2, 1, 1]);
    for (record, name, value) in [
        (&posix[0], "id", record_id(files[0])),
        (&posix[0], "rank", 1),
        (&posix[0], "MAX_BYTE_READ", 81919),
        (&posix[0], "MAX_BYTE_WRITTEN", 0),
        (&posix[0], "SIZE_READ_1K_10K", 20),
        (&posix[0], "ACCESS1_ACCESS", 4096),
        (&posix[0], "ACCESS1_COUNT", 20),
        (&posix[0], "STRIDE2_STRIDE", 512),
        (&posix[0], "STRIDE3_COUNT", 0),
        (&posix[0], "RENAMED_FROM", 12580831639222665179),
        (&posix[0], "SLOWEST_RANK_BYTES", 0),
        (&posix[0], "F_OPEN_START_TIMESTAMP", 1e-6f64.to_bits()),
        (&posix[0], "F_READ_END_TIMESTAMP", 0.02f64.to_bits()),
        (&posix[0], "F_CLOSE_END_TIMESTAMP", 0),
        (&mpiio[0], "rank", SHARED),
        (&mpiio[0], "SIZE_WRITE_AGG_100K_1M", 10),
        (&mpiio[0], "SLOWEST_RANK", 3),
        (&mpiio[0], "FASTEST_RANK_BYTES", 1 << 20),
        (&mpiio[0], "F_SLOWEST_RANK_TIME", 0.004f64.to_bits()),
        (&mpiio[0], "F_VARIANCE_RANK_BYTES", (1.25 * 2f64.powi(40)).to_bits()),
        (&stdio[0], "BYTES_WRITTEN", 30),
        (&stdio[0], "F_WRITE_TIME", 0.003f64.to_bits()),
    ] {
        assert_eq!(record[name], value, "{name}");
    }
    let numbers = [1000, 1_700_000_000, 30 * MILLI, 1_700_000_002, 30 * MILLI, 4, 4711];
    assert_eq!(words(&log.job())[..7], numbers);
}

#[test]
fn heat_maps_hold_each_ranks_bytes() {
    let heatmaps = Converted::of(&mixed()).module(15);
    assert_eq!(heatmaps.len(), 9 * 46);
    let posix = heatmaps.chunks(46).filter(|map| map[0] == record_id("heatmap:POSIX"));
    for (rank, map) in (0..).zip(posix) {
        assert_eq!(map[1..4], [rank, 0.1f64.to_bits(), 20]);
        assert_eq!(map[6..26].iter().sum::<u64>(), (rank + 1) << 20);
        assert_eq!(map[26..].iter().sum::<u64>(), if rank == 1 { 81920 } else { 0 });
    }
}

#[test]
fn only_rank_is_all_ranks_only_with_mpi() {
    let mut profile = job(1, MILLI, vec![access("/f", Layer::POSIX, 0, Direction::Read, 1, 9)]);
    for (without_mpi, rank, bytes) in [(false, SHARED, 9), (true, 0, 0)] {
        profile.job.command.without_mpi = without_mpi;
        let record = &Converted::of(&profile).records(&POSIX)[0];
        assert_eq!((record["rank"], record["SLOWEST_RANK_BYTES"]), (rank, bytes));
    }
}

#[test]
fn pool_keeps_its_bytes_and_claims_no_slowest_rank() {
    let mut pool = bare("/data", Kind::POOL, &[(Counter::BytesRead, 77)]);
    pool.owner = Owner::Many(Spread::unknown());
    let log = Converted::of(&job(2, MILLI, vec![pool]));
    let record = &log.records(&POSIX)[0];
    assert_eq!(log.names()[0], "/data/<pooled files>");
    assert_eq!((record["BYTES_READ"], record["SLOWEST_RANK"] as i64), (77, -1));
}

#[test]
fn mount_of_the_jobs_files_is_kept_among_too_many() {
    let mut profile = mixed();
    let mount = |path: String| Mount { path: path.into(), fs_type: "lustre".into() };
    profile.job.mounts =
        (0..900).map(|n| format!("/a/{n}")).chain(["/data".into()]).map(mount).collect();
    assert!(String::from_utf8_lossy(&Converted::of(&profile).job()).contains("\nlustre\t/data\n"));
}

#[test]
fn kill_marks_the_job_and_only_lost_calls_mark_the_modules() {
    let all = 1 << 1 | 1 << 2 | 1 << 9 | 1 << 15;
    for (counter, flags) in [(Counter::KilledProcesses, 0), (Counter::LostCalls, all)] {
        let mut profile = mixed();
        set_process_counters(&mut profile, &[(counter, 1)]);
        let desk = Desk::with(&profile);
        assert!(desk.run(&["darshan"], 0).1.contains("job.iolens is incomplete"));
        let log = Converted(fs::read(desk.path("job.darshan")).unwrap());
        assert_eq!(words(&log.0)[3], flags);
        assert!(String::from_utf8_lossy(&log.job()).contains("\niolens_complete=false\n"));
    }
}

#[test]
fn output_is_replaced_by_a_private_file_and_never_the_input() {
    let desk = Desk::with(&mixed());
    desk.put("job.darshan", b"old", 0);
    assert_eq!(desk.run(&["darshan"], 0), ("job.darshan\n".into(), String::new()));
    assert_eq!(fs::read(desk.path("job.darshan")).unwrap(), Converted::of(&mixed()).0);
    assert_eq!(fs::metadata(desk.path("job.darshan")).unwrap().permissions().mode() & 0o777, 0o600);
    std::os::unix::fs::symlink("logs/job.iolens", desk.path("link")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(desk.path("socket")).unwrap();
    for (output, cause) in [
        ("logs/../logs/job.iolens", "is the log itself"),
        ("link", "is the log itself"),
        ("logs", "is a folder"),
        ("socket", "is not a regular file"),
        ("absent/out", "cannot write absent/out: No such file"),
    ] {
        let (_, stderr) = desk.run(&["darshan", "-o", output], 1);
        assert!(stderr.contains(cause), "{stderr}");
    }
    assert_eq!(fs::read(desk.path("logs/job.iolens")).unwrap(), mixed().to_bytes());
    assert_eq!(fs::read_dir(desk.path(".")).unwrap().count(), 4);
}
