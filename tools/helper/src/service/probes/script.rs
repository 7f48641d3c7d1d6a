//! The program for `bpftrace`, and the reading of what it prints.
//!
//! It only observes. Each thread adds to its own entries, in the map of the odd or of the even
//! seconds. A map is printed and cleared while the other is in use, so no count is lost in between.

use serde_json::Value;

use crate::messages::Event;

/// The most entries of a map, each for one thread, file system and direction.
pub const ENTRIES: usize = 1 << 15;

/// System calls, with their arguments that are the descriptor read from and the one written to.
const CALLS: [(&str, Option<&str>, Option<&str>); 4] = [
    ("read pread64 readv preadv preadv2", Some("fd"), None),
    ("write pwrite64 writev pwritev pwritev2", None, Some("fd")),
    ("copy_file_range splice", Some("fd_in"), Some("fd_out")),
    ("sendfile64", Some("in_fd"), Some("out_fd")),
];

/// Sets `$WAY` to the device of the regular file behind the descriptor `FD`.
const DEVICE: &str = "
    if ((uint32)args->FD < $table->max_fds) {
        $inode = (*($table->fd + (uint32)args->FD))->f_inode;
        if (($inode->i_mode & 0xf000) == 0x8000) { $WAY = (uint64)$inode->i_sb->s_dev; }
    }";

const ENTER: &str = "PROBES {
    $table = curtask->files->fdt;
    $from = (uint64)0;
    $to = (uint64)0;
    DEVICES
    if ($from != 0 || $to != 0) { @call[tid] = (nsecs, $from, $to); }
}
";

const ADD: &str = "
            $NAME = @NAME[uid, pid, tid, $call.1, $call.2];
            @NAME[uid, pid, tid, $call.1, $call.2] =
                ($NAME.0 + 1, $NAME.1 + (uint64)args->ret, $NAME.2 + $now - $call.0);";

const REST: &str = r#"PROBES {
    $call = @call[tid];
    if ($call.0 != 0) {
        delete(@call[tid]);
        $now = nsecs;
        if (args->ret >= 0) {
            if ($now / 1000000000 % 2 == 0) { EVEN } else { ODD }
        }
    }
}
tracepoint:task:task_newtask /(args->clone_flags & 0x10000) == 0/ {
    printf("fork %llu %d %llu", uid, args->pid, pid);
}
tracepoint:sched:sched_process_exec { printf("exec %llu %llu", uid, pid); }
tracepoint:sched:sched_process_exit /curtask->signal->live.counter == 0/ {
    printf("exit %llu %llu", uid, pid);
}
interval:ms:100 {
    $second = nsecs / 1000000000;
    if ($second != @second && nsecs % 1000000000 > 10000000) {
        @second = $second;
        if ($second % 2 == 0) { print(@odd); clear(@odd); } else { print(@even); clear(@even); }
        printf("tick %llu", $second);
    }
}
"#;

pub fn text() -> String {
    let probes = |side: &str, names: &str| {
        let probes = names.split(' ').map(|name| format!("tracepoint:syscalls:sys_{side}_{name}"));
        probes.collect::<Vec<_>>().join(", ")
    };
    let enter = |(names, from, to): (&str, Option<&str>, Option<&str>)| {
        let device =
            |(way, fd): (_, Option<_>)| Some(DEVICE.replace("WAY", way).replace("FD", fd?));
        let devices: String = [("from", from), ("to", to)].into_iter().filter_map(device).collect();
        ENTER.replace("PROBES", &probes("enter", names)).replace("DEVICES", &devices)
    };
    let rest = REST.replace("PROBES", &probes("exit", &CALLS.map(|call| call.0).join(" ")));
    let rest = rest.replace("EVEN", &ADD.replace("NAME", "even"));
    CALLS.map(enter).concat() + &rest.replace("ODD", &ADD.replace("NAME", "odd"))
}

/// The events in a line of its JSON, each with its user unless it is for all. `second` is that of
/// the clock since boot.
pub fn events(line: &Value, second: u64) -> Vec<(Option<u32>, Event)> {
    let numbers = |text: &str, between| -> Vec<u64> {
        text.split(between).filter_map(|word: &str| word.trim().parse().ok()).collect()
    };
    let mut events = Vec::new();
    match (line["type"].as_str(), &line["data"]) {
        (Some("printf"), Value::String(text)) => {
            let mut of = |uid: u64, event| events.push((Some(uid as u32), event));
            match (text.split(' ').next(), &numbers(text, ' ')[..]) {
                (Some("fork"), &[uid, pid, parent]) => {
                    of(uid, Event::Forked { pid: pid as u32, parent: parent as u32 });
                }
                (Some("exec"), &[uid, pid]) => of(uid, Event::Executed { pid: pid as u32 }),
                (Some("exit"), &[uid, pid]) => of(uid, Event::Ended { pid: pid as u32 }),
                (Some("tick"), &[then]) => {
                    // The map may have been back in use before it was cleared.
                    events.extend((second > then).then_some((None, Event::Lost)));
                    events.push((None, Event::Tick));
                }
                _ => {}
            }
        }
        (Some("map"), maps) => {
            for map in ["@even", "@odd"].into_iter().filter_map(|name| maps[name].as_object()) {
                events.extend((map.len() >= ENTRIES).then_some((None, Event::Lost)));
                for (key, sums) in map {
                    let [uid, pid, _, from, to] = numbers(key, ',')[..] else { continue };
                    let [calls, bytes, time] = [0, 1, 2].map(|at| sums[at].as_u64().unwrap_or(0));
                    // A copy from file to file is a read and a write, which share its time.
                    let (pid, time) =
                        (pid as u32, if from != 0 && to != 0 { time / 2 } else { time });
                    let ways = [(from, false), (to, true)].into_iter().filter(|way| way.0 != 0);
                    events.extend(ways.map(|(device, is_write)| {
                        (
                            Some(uid as u32),
                            Event::Moved { pid, device, is_write, calls, bytes, time },
                        )
                    }));
                }
            }
        }
        (Some("lost_events"), _) => events.push((None, Event::Lost)),
        _ => {}
    }
    events
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_is_a_read_and_a_write_that_share_its_time() {
        let line = json!({"type": "map", "data": {"@odd": {"1000,7,8,20,21": [2, 300, 50]}}});
        let moved = |device, is_write| {
            (Some(1000), Event::Moved { pid: 7, device, is_write, calls: 2, bytes: 300, time: 25 })
        };
        assert_eq!(events(&line, 0), [moved(20, false), moved(21, true)]);
    }

    #[test]
    fn a_tick_that_is_read_late_may_have_lost_counts() {
        let line = json!({"type": "printf", "data": "tick 5"});
        assert_eq!(events(&line, 5), [(None, Event::Tick)]);
        assert_eq!(events(&line, 6), [(None, Event::Lost), (None, Event::Tick)]);
    }
}
