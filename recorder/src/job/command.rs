//! A process's command line: what is kept of it, and what it says the process is.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys::dir;

/// The most of a command line that is kept.
const LIMIT: usize = 8192;
const MASK: &[u8] = b"***";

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
fn line() -> Vec<u8> {
    let (mut next, mut line) = (VECTOR.swap(core::ptr::null_mut(), Relaxed), Vec::new());
    if next.is_null() {
        return dir::read_system_file("/proc/self/cmdline", LIMIT);
    }
    // SAFETY: `argv` is a null-terminated array of C strings.
    unsafe {
        while !(*next).is_null() && line.len() < LIMIT {
            line.extend(CStr::from_ptr(*next).to_bytes_with_nul().iter().take(LIMIT - line.len()));
            next = next.add(1);
        }
    }
    line
}

/// This process's arguments, with secrets masked.
pub fn arguments() -> Vec<Vec<u8>> {
    let line = line();
    mask(line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0))
}

/// The last component of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// What the process with these arguments is.
pub fn role(arguments: &[Vec<u8>]) -> Role {
    let word = |index: usize| arguments.get(index).map_or(&b""[..], |word| base_name(word));
    // Debian and Intel add a suffix, as in `mpirun.openmpi` and `mpiexec.hydra`.
    match word(0).split(|&byte| byte == b'.').next().unwrap_or_default() {
        b"mpirun" | b"mpiexec" | b"orterun" | b"prterun" | b"prun" => Role::Mpiexec,
        b"srun" | b"orted" | b"prte" | b"prted" | b"hydra_pmi_proxy" | b"hydra_bstrap_proxy" => {
            Role::Launcher
        }
        b"iolens" => Role::Iolens,
        name if name.starts_with(b"python") => {
            let is_flag = |&index: &usize| word(index).starts_with(b"-") && word(index) != b"-m";
            let first = 1 + (1..).take_while(is_flag).count();
            match (word(first), word(first + 1)) {
                (b"torchrun", _)
                | (b"-m", b"torch.distributed.run" | b"torch.distributed.launch") => Role::Launcher,
                _ => Role::Program,
            }
        }
        _ => Role::Program,
    }
}

/// Whether this process has loaded an MPI library.
pub fn links_mpi() -> bool {
    let maps = dir::read_system_file("/proc/self/maps", 1 << 20);
    maps.split(|&byte| byte == b'\n').any(|line| base_name(line).starts_with(b"libmpi"))
}

/// Masks the values of arguments that are named like a secret, also inside a `sh -c` script.
fn mask<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let mut next_is_secret = false;
    let mask_argument = |argument: &[u8]| {
        if core::mem::take(&mut next_is_secret) && !argument.starts_with(b"--") {
            return MASK.to_vec();
        }
        let mut masked = Vec::new();
        let mut rest = argument;
        while !rest.is_empty() {
            let starts_argument = rest.len() == argument.len();
            let end = rest.iter().position(|&byte| byte == b'=' || byte.is_ascii_whitespace());
            let (word, after) = rest.split_at(end.map_or(rest.len(), |end| end + 1));
            masked.extend(word);
            rest = after;
            let assigns = word.ends_with(b"=");
            if !(assigns || word.starts_with(b"-")) || !names_secret(word) {
                continue;
            }
            if end.is_none() {
                next_is_secret = starts_argument;
            } else {
                masked.extend(MASK);
                let is_option = starts_argument && assigns && word.starts_with(b"-");
                rest = if is_option { &[] } else { after_value(rest) };
            }
        }
        masked
    };
    arguments.map(mask_argument).collect()
}

/// What follows the shell word that `text` starts with.
fn after_value(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii_start();
    let mut quote = None;
    let end = text.iter().position(|&byte| {
        match quote {
            Some(open) if byte == open => quote = None,
            None if byte == b'"' || byte == b'\'' => quote = Some(byte),
            _ => {}
        }
        quote.is_none() && byte.is_ascii_whitespace()
    });
    &text[end.unwrap_or(text.len())..]
}

/// Whether a part of the name ends in a secret's word: `--hf_token` does, `--tokenizer` does not.
fn names_secret(name: &[u8]) -> bool {
    const WORDS: [&[u8]; 7] =
        [b"token", b"key", b"password", b"passwd", b"passphrase", b"secret", b"credentials"];
    let name = name.to_ascii_lowercase();
    let mut parts = name.split(|byte| !byte.is_ascii_alphabetic());
    parts.any(|part| WORDS.iter().any(|word| part.ends_with(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(arguments: &[&str]) -> Vec<std::string::String> {
        let masked = mask(arguments.iter().map(|argument| argument.as_bytes()));
        masked.into_iter().map(|argument| argument.try_into().unwrap()).collect()
    }

    #[test]
    fn values_of_secret_arguments_are_masked() {
        assert_eq!(
            masked(&["a", "--api-key=x y", "--hf_token", "t", "DB_PASSWORD=p", "--apiKey", "-k"]),
            ["a", "--api-key=***", "--hf_token", "***", "DB_PASSWORD=***", "--apiKey", "***"]
        );
        assert_eq!(
            masked(&["-c", "TOKEN='a b' train --secret s --epochs 3"]),
            ["-c", "TOKEN=*** train --secret *** --epochs 3"]
        );
    }

    #[test]
    fn other_arguments_are_kept() {
        let line = ["key", "file", "--tokenizer", "bert", "--max_tokens=5", "--use-key", "--x", ""];
        assert_eq!(masked(&line), line);
    }
}
