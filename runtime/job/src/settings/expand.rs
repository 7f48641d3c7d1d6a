//! `~` and variables in the values of the settings file, which no shell has seen.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sys::dir::shown;

use super::Environment;
use super::file::Entry;

/// What a line's value is expanded with.
pub(super) struct Scope<'a> {
    pub entry: &'a Entry,
    pub env: &'a Environment,
    /// The setting's value so far, for `IOLENS_SKIP=$IOLENS_SKIP,ls`.
    pub earlier: &'a [u8],
    /// Whether it is the log folder, in which a `%` that comes out of a variable stays a `%`.
    pub pattern: bool,
}

/// `text` without `~` and variables, or what is wrong with it.
pub(super) fn expand(text: &[u8], scope: &Scope<'_>) -> Result<Vec<u8>, String> {
    let Scope { entry, env, pattern, .. } = *scope;
    let (mut value, mut rest) = (Vec::new(), text);
    loop {
        let starts_path = value.last().is_none_or(|byte| b":, ".contains(byte));
        let (piece, after) = match rest {
            [] => return Ok(value),
            [b'~', after @ ..] if starts_path => match after {
                [] | [b'/' | b':' | b',', ..] => {
                    (super::escaped(&super::home(env), pattern), after)
                }
                _ => return Err("has a `~` with a user's name; write the folder out".into()),
            },
            _ if entry.literal => (rest[..1].to_vec(), &rest[1..]),
            [b'\\', b'$', after @ ..] => (b"$".to_vec(), after),
            [b'`', ..] | [b'$', b'(', ..] => {
                return Err("has a command, which is not run; use %Y, %m, %d, %u or %j".into());
            }
            [b'$', b'{', inside @ ..] => {
                let end = closing_brace(inside).ok_or("has a `${` that is not closed")?;
                let (name, fallback) = name_in(&inside[..end]);
                let piece = match (variable(name, scope), fallback) {
                    (found, []) => found?,
                    (Ok(found), [b':', b'-', ..]) if !found.is_empty() => found,
                    (_, [b':', b'-', fallback @ ..]) => expand(fallback, scope)?,
                    _ => return Err("has a `${…}` other than ${NAME} or ${NAME:-default}".into()),
                };
                (piece, &inside[end + 1..])
            }
            [b'$', after @ ..] if !name_in(after).0.is_empty() => {
                let (name, after) = name_in(after);
                (variable(name, scope)?, after)
            }
            [byte, after @ ..] => ([*byte].into(), after),
        };
        value.extend(piece);
        rest = after;
        if value.len() > LIMIT {
            return Err("is too long".into());
        }
    }
}

/// The most that a value may grow to.
const LIMIT: usize = 64 << 10;
/// How deep `${A:-${B}}` may go. The library's stack is small.
const DEPTH: usize = 4;

fn closing_brace(text: &[u8]) -> Option<usize> {
    let mut depth = 1;
    let end = text.iter().position(|&byte| {
        depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
        depth == 0 || depth > DEPTH
    });
    end.filter(|_| depth == 0)
}

fn name_in(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_').count())
}

/// A variable that is not set is a fault: `$SCRATCH/logs` must not become `/logs`.
fn variable(name: &[u8], scope: &Scope<'_>) -> Result<Vec<u8>, String> {
    let Scope { entry, env, earlier, pattern } = *scope;
    let name = shown(name);
    let value = match (&name[..], env.get(&name)) {
        _ if name == entry.name => return Ok(earlier.to_vec()),
        (_, Some(value)) => value.to_vec(),
        ("HOME", None) => super::home(env),
        ("USER" | "LOGNAME", None) => super::words::user(env).into_bytes(),
        _ => return Err(format!("has ${name}, which is not set")),
    };
    Ok(super::escaped(&value, pattern))
}
