//! Looking a setting up: in the environment, and then in the file, whose last good line counts.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sys::dir::shown;

use super::expand::{Scope, expand};
use super::{Environment, LOG_DIR};

/// A file with more faults than this is likely the wrong file.
const MOST_FAULTS: usize = 5;

pub(super) struct Reader<'a> {
    env: &'a Environment,
    /// The settings that were asked for. The file's other names are mistakes.
    known: Vec<&'static str>,
    of_environment: Vec<String>,
    /// By line.
    of_file: Vec<(usize, String)>,
}

impl<'a> Reader<'a> {
    pub fn new(env: &'a Environment) -> Self {
        Reader { env, known: Vec::new(), of_environment: Vec::new(), of_file: env.1.faults.clone() }
    }

    /// The setting `name`. `wanted` says what `parse` accepts.
    pub fn parse<T>(
        &mut self,
        name: &'static str,
        wanted: &str,
        parse: fn(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let (env, is_free_text) = (self.env, wanted.is_empty());
        let check = |value: &[u8]| {
            parse(if is_free_text { value } else { value.trim_ascii() })
                .ok_or_else(|| format!("{name}={} is not {wanted}", shown(value)))
        };
        self.known.push(name);
        match env.get(name).map(check) {
            Some(Ok(value)) => return Some(value),
            Some(Err(fault)) => self.of_environment.push(fault),
            None => {}
        }
        let (mut earlier, mut found) = (Vec::new(), None);
        for entry in env.1.entries.iter().filter(|entry| entry.name == name) {
            let scope = Scope { entry, env, earlier: &earlier, pattern: name == LOG_DIR };
            let text = expand(&entry.value, &scope).map_err(|fault| format!("{name} {fault}"));
            let read =
                |text: Vec<u8>| Ok(((!text.is_empty()).then(|| check(&text)).transpose()?, text));
            match text.and_then(read) {
                Ok(good) => (found, earlier) = good,
                Err(fault) => self.of_file.push((entry.line, fault)),
            }
        }
        found
    }

    /// What was wrong, once all settings have been asked for.
    pub fn warnings(mut self) -> Vec<String> {
        let file = &self.env.1;
        for entry in file.entries.iter().filter(|entry| !self.known.contains(&&entry.name[..])) {
            let letters = |name: &str| name.replace('_', "");
            let like = self.known.iter().find(|known| letters(known) == letters(&entry.name));
            let hint = like.map(|known| format!(" (is it {known}?)")).unwrap_or_default();
            self.of_file.push((entry.line, format!("{} is not a setting{hint}", entry.typed)));
        }
        self.of_file.sort();
        let untold = self.of_file.len().saturating_sub(MOST_FAULTS);
        let of_file = self.of_file.iter().take(MOST_FAULTS).map(|(line, fault)| match line {
            0 => format!("{} {fault}", shown(&file.path)),
            _ => format!("{}, line {line}: {fault}", shown(&file.path)),
        });
        let more = (untold > 0).then(|| format!("{}: {untold} more wrong", shown(&file.path)));
        let all = self.of_environment.into_iter().chain(of_file).chain(more);
        all.map(|fault| fault + "; ignored").collect()
    }
}
