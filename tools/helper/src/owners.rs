//! The node's other users: who has a spool, what the system knows of them, and becoming one.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io, ptr};

use delivery::spool::Spool;

/// Changes whenever a job comes into a spool or leaves it.
pub type Stamp = (u64, i64, i64);

/// The users, apart from this one, who have a spool beside `spool`. No link is followed, and
/// nothing is opened but the folder that holds them all.
pub fn others(spool: &Spool) -> BTreeMap<u32, Stamp> {
    let entries = fs::read_dir(OsStr::from_bytes(&spool.base)).into_iter().flatten().flatten();
    let owner = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let uid: u32 = name.to_str()?.strip_prefix(Spool::PREFIX)?.parse().ok()?;
        let is_plain = name == *format!("{}{uid}", Spool::PREFIX);
        let status = (is_plain && uid != sys::uid()).then(|| entry.metadata().ok())??;
        let stamp = (status.ino(), status.mtime(), status.mtime_nsec());
        (status.is_dir() && status.uid() == uid).then_some((uid, stamp))
    };
    entries.filter_map(owner).collect()
}

/// A user's entry in the system's database.
pub struct Account {
    pub name: CString,
    pub home: CString,
    group: libc::gid_t,
}

impl Account {
    /// None if this node does not know the user. It may wait for the directory service.
    pub fn of(uid: u32) -> Option<Account> {
        let (mut room, mut found) = (vec![0; 16 << 10], ptr::null_mut());
        // SAFETY: zeros are an entry, and a found one points at C strings in `room`.
        unsafe {
            let mut entry: libc::passwd = std::mem::zeroed();
            libc::getpwuid_r(uid, &mut entry, room.as_mut_ptr(), room.len(), &mut found);
            (!found.is_null()).then(|| Account {
                name: CStr::from_ptr(entry.pw_name).into(),
                home: CStr::from_ptr(entry.pw_dir).into(),
                group: entry.pw_gid,
            })
        }
    }

    /// Its groups, the primary one first. A project's log folder is often open to a group only.
    fn groups(&self) -> Vec<libc::gid_t> {
        let mut groups = vec![0; 65536];
        let mut count = groups.len() as libc::c_int;
        // SAFETY: the name is a C string, and `count` is the list's length.
        unsafe {
            libc::getgrouplist(self.name.as_ptr(), self.group, groups.as_mut_ptr(), &mut count)
        };
        groups.truncate(count as usize);
        groups.sort_by_key(|&group| group != self.group);
        groups
    }
}

/// The group in which a user's processes run, by preference those with the library. Only a process
/// in the same group may read their state.
///
/// It is one of the user's own groups, if this node knows those, and is otherwise not root's. A
/// container often runs in root's group, and in a user namespace any process can seem to.
pub fn running_group(uid: u32) -> Option<libc::gid_t> {
    let own = Account::of(uid).map(|account| account.groups());
    let may_use = |group| own.as_ref().map_or(group != 0, |own| own.contains(&group));
    let of_process = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let path = entry.path().join("environ");
        // That of a set-group-id program is root's.
        let status = fs::metadata(&path).ok().filter(|it| it.uid() == uid && may_use(it.gid()))?;
        Some((job::names_library(&fs::read(path).ok()?), pid, status.gid()))
    };
    fs::read_dir("/proc").ok()?.flatten().filter_map(of_process).max().map(|(.., group)| group)
}

/// Has `command` run as a user, in a `group` or else the user's primary one. It gets no terminal,
/// and no descriptor of root's but its three streams.
pub fn become_user(command: &mut Command, uid: u32, group: Option<libc::gid_t>) {
    /// The group of a user whom this node does not know.
    const NOGROUP: libc::gid_t = 65534;
    let groups = Account::of(uid).map_or(vec![NOGROUP], |account| account.groups());
    // SAFETY: the child makes only calls that are safe after a fork, on a list that it owns.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            let changed = libc::setgroups(groups.len(), groups.as_ptr()) == 0
                && libc::setgid(group.unwrap_or(groups[0])) == 0
                && libc::setuid(uid) == 0;
            if changed { Ok(()) } else { Err(io::Error::last_os_error()) }
        });
    }
}
