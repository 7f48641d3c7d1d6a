//! The environment that a program is about to get. The kernel answers a bad pointer in it with an
//! error, so one that is not the process's own is read with care.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ops::Range;

use sys::memory::Mapping;
use sys::{peek, seccomp_env};

use crate::process::{self, Context};

/// A null-terminated array of C strings.
pub type Strings = *const *const c_char;

const PAGE: usize = 4096;

/// What an environment has.
pub struct Variables {
    entries: Strings,
    count: usize,
    has_library: bool,
    has_job: bool,
    reader: Reader,
}

/// Reads strings, and asks the kernel once about each page that they lie in.
#[derive(Clone)]
struct Reader {
    /// The addresses that need no asking.
    trusted: Range<usize>,
    readable: [usize; 16],
}

impl Reader {
    /// One for the strings of `entries`. Most are still those that the kernel put on the stack,
    /// between its random bytes and the program's name.
    fn of(entries: Strings) -> Reader {
        // SAFETY: it only reads the kernel's list.
        let address = |kind| sys::keeping_errno(|| unsafe { libc::getauxval(kind) } as usize);
        let trusted = if entries == super::current_environment() {
            0..usize::MAX
        } else {
            Some(address(libc::AT_RANDOM)).filter(|&start| start != 0).unwrap_or(usize::MAX)
                ..address(libc::AT_EXECFN)
        };
        Reader { trusted, readable: [0; _] }
    }

    fn can_read(&mut self, address: usize) -> bool {
        let (page, slots) = (address / PAGE + 1, self.readable.len());
        let known = &mut self.readable[page % slots];
        if *known != page && (self.trusted.contains(&address) || peek::is_readable(address)) {
            *known = page;
        }
        *known == page
    }

    /// The pointer at `at`.
    fn pointer(&mut self, at: Strings) -> Option<*const c_char> {
        // SAFETY: it is aligned, and so lies in one page, which is readable.
        (at.is_aligned() && self.can_read(at.addr())).then(|| unsafe { at.read() })
    }

    /// The bytes of the string at `text`, as far as they can be read.
    fn bytes(&mut self, text: *const c_char) -> impl Iterator<Item = u8> {
        (0..).map_while(move |index| {
            let at = text.wrapping_add(index).cast::<u8>();
            // SAFETY: its page is readable.
            self.can_read(at.addr()).then(|| unsafe { at.read() }).filter(|&byte| byte != 0)
        })
    }

    /// The same as a slice; none if there are none.
    fn text<'a>(&mut self, text: *const c_char) -> Option<&'a [u8]> {
        let len = self.bytes(text).count();
        // SAFETY: so many bytes have just been read, and the program is about to pass them on.
        (len > 0).then(|| unsafe { core::slice::from_raw_parts(text.cast(), len) })
    }

    fn starts_with(&mut self, text: *const c_char, prefix: &[u8]) -> bool {
        let mut bytes = self.bytes(text);
        prefix.iter().all(|&byte| bytes.next() == Some(byte))
    }
}

impl Variables {
    /// Those of `entries`; none if the array cannot be read.
    pub fn at(entries: Strings) -> Option<Variables> {
        let reader = Reader::of(entries);
        let mut found = Variables { entries, count: 0, has_library: false, has_job: false, reader };
        if entries.is_null() {
            return Some(found);
        }
        loop {
            let reader = &mut found.reader;
            let entry = reader.pointer(entries.wrapping_add(found.count))?;
            if entry.is_null() {
                return Some(found);
            }
            found.count += 1;
            found.has_job |= reader.starts_with(entry, job::JOB_PREFIX);
            // The loader goes by the last.
            if reader.starts_with(entry, b"LD_PRELOAD=") {
                found.has_library = reader.text(entry).is_some_and(job::names_library);
            }
        }
    }

    /// Tells the job of the secrets among them. A shell keeps what it exports out of its own
    /// environment, so this is where it first shows.
    pub fn note_secrets(&self) {
        for (name, value) in self.iter().map(secrets::split_variable) {
            process::note_variable(name, value);
        }
    }

    /// A copy of `entries`. For the isolated stack.
    pub fn copy_of(entries: Strings) -> Vec<Vec<u8>> {
        Variables::at(entries).iter().flat_map(Variables::iter).map(<[u8]>::to_vec).collect()
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut reader = self.reader.clone();
        (0..self.count).filter_map(move |index| {
            let entry = reader.pointer(self.entries.wrapping_add(index))?;
            reader.text(entry)
        })
    }

    /// Whether they lack the `LD_PRELOAD` by which this process got the library.
    pub fn drop_library(&self, context: &Context) -> bool {
        context.is_preloaded && !self.has_library
    }

    /// Calls `start` with them. Where they keep the library but not its job, the program would make
    /// a log of its own, and set the job's variable for that. So it is given this job's instead.
    pub fn passing<R>(&self, context: &'static Context, start: impl FnOnce(Strings) -> R) -> R {
        let wants_job = self.has_library && !self.has_job;
        match wants_job.then(|| context.handed_job()).flatten() {
            Some(entry) => self.with(entry, start),
            None => start(self.entries),
        }
    }

    /// Calls `start` with `entry` in place of any of its name. The array is too large for the
    /// job's stack.
    #[cold]
    #[inline(never)]
    fn with<R>(&self, entry: &CStr, start: impl FnOnce(Strings) -> R) -> R {
        let Some(mapping) = Mapping::new((self.count + 2) * size_of::<usize>()) else {
            return start(self.entries);
        };
        let (array, mut reader) = (mapping.start().cast::<*const c_char>(), self.reader.clone());
        let name =
            entry.to_bytes().split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
        // SAFETY: `at` has read so many pointers there. The mapping has room for one more, and for
        // the null, which is there already.
        unsafe {
            let given = core::slice::from_raw_parts(self.entries, self.count).iter().copied();
            let kept = given.filter(|&other| !reader.starts_with(other, name));
            kept.chain([entry.as_ptr()]).enumerate().for_each(|(at, it)| array.add(at).write(it));
        }
        // An earlier one that this replaces is at most the array that was just copied.
        if process::is_guest() {
            Mapping::set_left_by_guest(Some(mapping));
        }
        start(array)
    }

    /// Whether `entry` is the only one of the variable `name`.
    fn have_only(&self, name: &str, entry: &CStr) -> bool {
        let is_named = |it: &&[u8]| secrets::split_variable(it).0 == name.as_bytes();
        self.iter().filter(is_named).eq([entry.to_bytes()])
    }
}

/// Calls `start` with `entries`, and with this thread's seccomp filters among them if they keep
/// the library. That would otherwise be killed by filters that it does not know.
#[inline]
pub fn passing_filters<R>(entries: Strings, start: impl FnOnce(Strings) -> R) -> R {
    let lacking = seccomp_env::entry().and_then(|filters| {
        let variables = Variables::at(entries).filter(|variables| variables.has_library)?;
        (!variables.have_only(seccomp_env::VARIABLE, filters)).then_some((filters, variables))
    });
    match lacking {
        Some((filters, variables)) => variables.with(filters, start),
        None => start(entries),
    }
}
