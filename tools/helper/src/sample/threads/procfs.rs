//! What `/proc` says of one thread. Its files stay open, since opening one costs more than reading it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt};

use logfile::{NANOS_PER_SECOND, Nanos};

/// `PF_FORKNOEXEC` among a task's flags.
const FORKED: u64 = 0x40;

/// Some fields of `stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stat {
    /// `R`, `S`, `D` and so on.
    pub state: u8,
    pub parent: u32,
    /// Whether its process has not called `exec` since it was forked.
    pub is_forked: bool,
    pub major_faults: u64,
    /// The minor faults of the children that its process has waited for.
    pub children_faults: u64,
    pub user: Nanos,
    pub system: Nanos,
    /// When it started, since the machine did.
    pub start: Nanos,
}

impl Stat {
    fn parse(line: &[u8]) -> Option<Stat> {
        // The program's name comes first, and may hold any byte.
        let rest = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(rest).ok()?.split_ascii_whitespace().take(20).collect();
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        let tick = NANOS_PER_SECOND / rustix::param::clock_ticks_per_second();
        Some(Stat {
            state: fields.first()?.as_bytes()[0],
            parent: number(1)? as u32,
            is_forked: number(6)? & FORKED != 0,
            major_faults: number(9)?,
            children_faults: number(8)?,
            user: number(11)? * tick,
            system: number(12)? * tick,
            start: number(19)? * tick,
        })
    }
}

/// Why a thread is asleep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It is in no system call.
    Fault,
    /// It is in a call on a file, and storage has yet to answer.
    Storage,
    /// It waits for a child to end.
    Child,
    /// It sleeps for a set time or until a signal, or has been stopped.
    Timer,
    /// It waits for anything else, such as a lock or a pipe.
    Event,
}

impl Cause {
    /// The cause by the thread's state and the line of its `syscall`; none if it is running.
    #[allow(non_upper_case_globals)]
    fn of_system_call(state: u8, line: &str) -> Option<Cause> {
        use libc::*;
        #[cfg(target_arch = "x86_64")]
        const OLD: [c_long; 2] = [SYS_select, SYS_pause];
        #[cfg(not(target_arch = "x86_64"))]
        const OLD: [c_long; 2] = [SYS_pselect6, SYS_nanosleep];
        let mut words = line.split(' ');
        let number: c_long = words.next()?.parse().ok()?;
        let has_no_descriptor = words.next() == Some("0x0");
        Some(match number {
            -1 => Cause::Fault,
            SYS_wait4 | SYS_waitid | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Cause::Child,
            SYS_nanosleep | SYS_clock_nanosleep => Cause::Timer,
            _ if number == OLD[1] => Cause::Timer,
            _ if (number == SYS_pselect6 || number == OLD[0]) && has_no_descriptor => Cause::Timer,
            SYS_read | SYS_pread64 | SYS_readv | SYS_preadv | SYS_write | SYS_pwrite64
            | SYS_writev | SYS_pwritev | SYS_openat | SYS_newfstatat | SYS_statx | SYS_close
            | SYS_getdents64 | SYS_fsync | SYS_fdatasync | SYS_msync | SYS_execve
                if state == b'D' =>
            {
                Cause::Storage
            }
            _ => Cause::Event,
        })
    }

    /// The same by the kernel's function that it sleeps in, which takes fewer rights to read.
    fn of_function(state: u8, name: &str, has_faulted: bool) -> Cause {
        match state {
            b'D' if has_faulted => Cause::Fault,
            b'D' => Cause::Storage,
            _ if name.contains("nanosleep") || name.contains("pause") => Cause::Timer,
            _ if name == "do_wait" || name.contains("sigsuspend") => Cause::Child,
            _ => Cause::Event,
        }
    }
}

/// One thread's files.
pub struct Task {
    folder: String,
    stat: File,
    schedstat: Option<File>,
    syscall: Option<File>,
    wchan: Option<File>,
}

fn read<'a>(file: &File, room: &'a mut [u8]) -> Option<&'a [u8]> {
    file.read_at(room, 0).ok().map(|len| &room[..len])
}

impl Task {
    pub fn open(pid: u32, tid: u32) -> Option<Task> {
        let folder = format!("/proc/{pid}/task/{tid}");
        let open = |name| File::open(format!("{folder}/{name}")).ok();
        let (stat, schedstat) = (open("stat")?, open("schedstat"));
        Some(Task { folder, stat, schedstat, syscall: None, wchan: None })
    }

    /// None once it has ended.
    pub fn stat(&self) -> Option<Stat> {
        Stat::parse(read(&self.stat, &mut [0; 512])?).filter(|it| !b"ZX".contains(&it.state))
    }

    /// Its time on a core, and in the queue for one. A kernel may keep neither.
    pub fn scheduled(&self) -> Option<[Nanos; 2]> {
        let room = &mut [0; 64];
        let mut words = str::from_utf8(read(self.schedstat.as_ref()?, room)?).ok()?.split(' ');
        let mut next = || words.next()?.parse().ok();
        Some([next()?, next()?]).filter(|&times| times != [0; 2])
    }

    /// Why it sleeps in `state`; none if it is running. It `has_faulted` if it has lately taken a
    /// major fault.
    pub fn cause(&mut self, state: u8, has_faulted: bool) -> Option<Cause> {
        let room = &mut [0; 256];
        let mut line = |file: &mut Option<File>, name| {
            if file.is_none() {
                *file = File::open(format!("{}/{name}", self.folder)).ok();
            }
            Some(String::from_utf8_lossy(read(file.as_ref()?, room)?).into_owned())
        };
        match state {
            b'R' => None,
            b'T' | b't' => Some(Cause::Timer),
            _ => match line(&mut self.syscall, "syscall") {
                Some(line) => Cause::of_system_call(state, &line),
                None => {
                    let name = line(&mut self.wchan, "wchan").unwrap_or_default();
                    Some(Cause::of_function(state, &name, has_faulted))
                }
            },
        }
    }

    /// Whether it sleeps in a read of a pipe. [`Task::cause`] must have been asked before.
    pub fn reads_pipe(&self) -> bool {
        let descriptor = || {
            let room = &mut [0; 256];
            let mut words = str::from_utf8(read(self.syscall.as_ref()?, room)?).ok()?.split(' ');
            words.next()?.parse().ok().filter(|&number: &libc::c_long| number == libc::SYS_read)?;
            u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()
        };
        let status =
            descriptor().and_then(|fd| fs::metadata(format!("{}/fd/{fd}", self.folder)).ok());
        status.is_some_and(|status| status.file_type().is_fifo())
    }

    /// The processes that it has started.
    pub fn children(&self) -> Vec<u32> {
        let list = fs::read_to_string(format!("{}/children", self.folder)).unwrap_or_default();
        list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }
}

/// The numbers that a folder of `/proc` lists.
fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The ids of a process's threads.
pub fn threads_of(pid: u32) -> impl Iterator<Item = u32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// The sums over all threads that a process has had.
pub fn stat_of(pid: u32) -> Option<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// The bytes that a process has fetched from storage and dirtied, with the children that it waited for.
pub fn storage_bytes_of(pid: u32) -> Option<[u64; 2]> {
    let text = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
    Some([field("read_bytes: ")?, field("write_bytes: ")?])
}

/// The time on a core of all threads that a process has had; none once it is gone.
pub fn cpu_time_of(pid: u32) -> Option<Nanos> {
    /// `CPUCLOCK_SCHED`, beside which a clock's id holds the process's, inverted.
    const SCHEDULED: i32 = 2;
    sys::time::of_clock(!(pid as i32) << 3 | SCHEDULED)
}

/// Whether the process `pid` has the segment with this inode mapped. In another PID namespace, the
/// id in a segment is not the one that the helper sees.
pub fn maps_inode(pid: u32, inode: u64) -> bool {
    let (maps, inode) =
        (fs::read(format!("/proc/{pid}/maps")).unwrap_or_default(), inode.to_string());
    let is_segment = |line: &&[u8]| line.windows(8).any(|word| word == b".segment");
    let lines = maps.split(|&byte| byte == b'\n').filter(is_segment);
    lines.into_iter().any(|line| line.split(|&byte| byte == b' ').nth(4) == Some(inode.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_shifts_no_field() {
        let line = b"7 (a) S (b) D 3 7 7 0 -1 4194368 11 0 5 0 200 100 0 0 20 0 1 0 900 1 2";
        let tick = NANOS_PER_SECOND / rustix::param::clock_ticks_per_second();
        let [user, system, start] = [200, 100, 900].map(|ticks| ticks * tick);
        let (state, is_forked) = (b'D', true);
        let expected = Stat {
            state,
            parent: 3,
            is_forked,
            major_faults: 5,
            children_faults: 0,
            user,
            system,
            start,
        };
        assert_eq!(Stat::parse(line), Some(expected));
    }

    #[test]
    fn the_system_call_tells_why_a_thread_sleeps() {
        let cause =
            |state, number, first| Cause::of_system_call(state, &format!("{number} {first} 0x0"));
        assert_eq!(cause(b'D', -1, "0x7ffc"), Some(Cause::Fault));
        assert_eq!(cause(b'D', libc::SYS_read, "0x3"), Some(Cause::Storage));
        assert_eq!(cause(b'S', libc::SYS_read, "0x3"), Some(Cause::Event));
        assert_eq!(cause(b'S', libc::SYS_pselect6, "0x0"), Some(Cause::Timer));
        assert_eq!(cause(b'S', libc::SYS_pselect6, "0x4"), Some(Cause::Event));
        assert_eq!(Cause::of_system_call(b'S', "running\n"), None);
    }
}
