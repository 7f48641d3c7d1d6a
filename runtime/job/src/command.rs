//! A process's command line: what is kept of it, and what it says the process is.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use secrets::Secrets;
use sys::dir;

/// The most of a command line that is kept.
const LIMIT: usize = 8192;
/// The most of it that is read.
const READ: usize = LIMIT + secrets::LOOKAHEAD;

/// What a process is to iolens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A program of the job.
    Program,
    /// The command that starts a launch, and passes its environment to the ranks.
    Mpiexec,
    /// Any other launcher, or a launcher's daemon.
    Launcher,
    /// The `iolens` command.
    Iolens,
}

/// The program's `argv`, where libc has told it.
static VECTOR: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());

/// Spares this process the reading of its arguments from `/proc`.
///
/// # Safety
/// `vector` must be the program's `argv`, before `main` has begun.
pub unsafe fn keep_arguments(vector: *const *const c_char) {
    VECTOR.store(vector.cast_mut(), Relaxed);
}

/// The arguments, each ending in a NUL.
pub fn line() -> Vec<u8> {
    let (mut next, mut line) = (VECTOR.swap(core::ptr::null_mut(), Relaxed), Vec::new());
    if next.is_null() {
        return dir::read_system_file("/proc/self/cmdline", READ);
    }
    // SAFETY: `argv` is a null-terminated array of C strings.
    unsafe {
        while !(*next).is_null() && line.len() < READ {
            line.extend(CStr::from_ptr(*next).to_bytes_with_nul().iter().take(READ - line.len()));
            next = next.add(1);
        }
    }
    line
}

/// The arguments in a `line`, with secrets masked. `secrets` learns those that it did not know.
pub fn arguments(line: &[u8], secrets: &mut Secrets) -> Vec<Vec<u8>> {
    let masked = secrets.mask_command(line.strip_suffix(b"\0").unwrap_or(line), LIMIT);
    masked.split(|&byte| byte == 0).map(Vec::from).collect()
}

/// The last component of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Whether a program of this name is a shell.
pub fn is_shell(name: &[u8]) -> bool {
    matches!(name.strip_prefix(b"-").unwrap_or(name), b"sh" | b"bash" | b"dash" | b"ksh" | b"zsh")
}

/// What the process with these arguments is.
pub fn role(arguments: &[Vec<u8>]) -> Role {
    let word = |index: usize| arguments.get(index).map_or(&b""[..], |word| base_name(word));
    // Debian and Intel add a suffix, as in `mpirun.openmpi` and `mpiexec.hydra`.
    let stem = |index| word(index).split(|&byte| byte == b'.').next().unwrap_or_default();
    let is_flag =
        |&index: &usize| word(index).starts_with(b"-") && !matches!(word(index), b"-m" | b"-c");
    let script = || 1 + (1..).take_while(is_flag).count();
    let named = |stem: &[u8]| match stem {
        b"mpirun" | b"mpiexec" | b"orterun" | b"prterun" | b"prun" => Role::Mpiexec,
        b"srun" | b"orted" | b"prte" | b"prted" | b"hydra_pmi_proxy" | b"hydra_bstrap_proxy" => {
            Role::Launcher
        }
        b"torchrun" | b"deepspeed" => Role::Launcher,
        _ => Role::Program,
    };
    match stem(0) {
        b"iolens" => Role::Iolens,
        // Intel's `mpirun` and conda's `torchrun` are scripts.
        name if is_shell(name) => named(word(script())),
        name if name.starts_with(b"python") => match (word(script()), word(script() + 1)) {
            (b"-m", b"torch.distributed.run" | b"torch.distributed.launch") => Role::Launcher,
            (b"-m", b"deepspeed.launcher.runner" | b"deepspeed.launcher.launch") => Role::Launcher,
            (script, _) => named(script),
        },
        name => named(name),
    }
}

/// Whether the process with these arguments is a worker of a pool that starts a new Python for each.
pub fn is_worker(arguments: &[Vec<u8>]) -> bool {
    const STARTS: [&[u8]; 4] = [
        b"from multiprocessing.",
        b"from multiprocess.",
        b"import sys; from multiprocess",
        b"joblib.externals.loky.",
    ];
    arguments.iter().skip(2).take(8).any(|word| STARTS.iter().any(|start| word.starts_with(start)))
}

/// Whether this process has loaded an MPI library.
pub fn links_mpi() -> bool {
    let maps = dir::read_system_file("/proc/self/maps", 1 << 20);
    maps.split(|&byte| byte == b'\n').any(|line| base_name(line).starts_with(b"libmpi"))
}
