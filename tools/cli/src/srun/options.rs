//! srun's command line, read as srun reads it, as far as iolens must change it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The long options of Slurm 22.05 to 25.11 and of pyxis that must have a value.
const VALUED: &str = "accel-bind account acctg-freq autocomplete bb bbf bcast-exclude begin chdir \
    cluster cluster-constraint clusters comment constraint container container-id context core-spec \
    cores-per-socket cpu-bind cpu_bind cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot \
    dependency distribution epilog error exclude export extra extra-node-info gid gpu-bind gpu-freq \
    gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint ignore-signals \
    input job-name jobid licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu \
    mem-per-gpu mem-update mincpus mpi msg-timeout network nodefile nodelist nodes ntasks \
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode \
    output pack-group partition power prefer priority profile prolog qos relative reservation \
    resources runtime segment signal slurmd-debug sockets-per-node switches task-epilog task-prolog \
    tasks-per-node thread-spec threads threads-per-core time time-min tmp treewidth tres-bind \
    tres-per-task uid wait wckey container-env container-image container-mounts container-name \
    container-save container-unshare container-workdir";
/// Those that have none, or one only after `=`.
const FLAGS: &str = "async bcast compress consolidate-segments contiguous debugger-test \
    disable-status exact exclusive external-launcher help hold immediate interactive \
    kill-on-bad-exit label multi-prog nice no-allocate no-kill oom-kill-step overcommit overlap \
    oversubscribe parsable preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports \
    send-libs spread-job spread-segments stepmgr test-only unbuffered usage use-min-nodes verbose \
    version wait-for-children whole x11 container-entrypoint container-entrypoint-log \
    container-mount-home container-readonly container-remap-root container-writable \
    no-container-entrypoint no-container-mount-home no-container-remap-root dry-run";
/// The short options that must have a value, and those that take the rest of their word for one.
const SHORT_VALUED: &[u8] = b"AbBcCdDeFGiJLmMnNopqrStTwWx";
const SHORT_OPTIONAL: &[u8] = b"IkK";

/// One option as it was typed.
struct Typed {
    /// The full name of a known long option.
    name: Option<&'static str>,
    value: Option<OsString>,
    words: Vec<OsString>,
}

/// The options and the command of one component. Only a heterogeneous job has several.
#[derive(Default)]
pub struct Component {
    options: Vec<Typed>,
    command: Vec<OsString>,
}

/// Splits srun's arguments. `takes_value` is asked about options that other plugins add.
pub fn parse(arguments: &[OsString], mut takes_value: impl FnMut(&[u8]) -> bool) -> Vec<Component> {
    let (mut components, mut rest) = (Vec::new(), arguments);
    loop {
        let mut component = Component::default();
        while let [word, after @ ..] = rest {
            let (name, joined, takes_next) = match word.as_bytes() {
                [b'-', b'-', long @ ..] if !long.is_empty() => long_option(long, &mut takes_value),
                [b'-', short @ ..] if !matches!(short, b"" | b"-") => {
                    (None, None, ends_open(short))
                }
                _ => break,
            };
            let next = after.first().filter(|_| takes_next);
            let words = [word].into_iter().chain(next).cloned().collect::<Vec<_>>();
            rest = &rest[words.len()..];
            // One that lacks its value stays where it is, for srun to refuse.
            let name = name.filter(|_| takes_next == next.is_some());
            component.options.push(Typed { name, value: joined.or(next.cloned()), words });
        }
        component.command = rest.iter().take_while(|&word| word != ":").cloned().collect();
        let after = rest.get(component.command.len() + 1..);
        components.push(component);
        match after {
            Some(after) => rest = after,
            None => return components,
        }
    }
}

/// Its full name, the value that is joined to it, and whether the next word is its value.
fn long_option(
    word: &[u8],
    takes_value: impl FnOnce(&[u8]) -> bool,
) -> (Option<&'static str>, Option<OsString>, bool) {
    let mut parts = word.splitn(2, |&byte| byte == b'=');
    let (typed, joined) = (parts.next().unwrap_or_default(), parts.next());
    let known = [(VALUED, true), (FLAGS, false)].into_iter();
    let known = known.flat_map(|(names, valued)| names.split(' ').map(move |name| (name, valued)));
    // `--d` is srun's to refuse, and no short form of our own option.
    let is_meant = |name: &str| name.as_bytes().starts_with(typed) && name != "dry-run";
    let mut meant: Vec<_> = known.clone().filter(|(name, _)| name.as_bytes() == typed).collect();
    if meant.is_empty() {
        meant.extend(known.filter(|(name, _)| is_meant(name)));
    }
    let takes_next = joined.is_none()
        && match &meant[..] {
            [(_, first), rest @ ..] if rest.iter().all(|(_, valued)| valued == first) => *first,
            _ => takes_value(typed),
        };
    let name = if let [(name, _)] = meant[..] { Some(name) } else { None };
    (name, joined.map(|value| OsStr::from_bytes(value).into()), takes_next)
}

/// Whether a run of short options ends in one whose value is the next word.
fn ends_open(letters: &[u8]) -> bool {
    let has_value = |letter| SHORT_VALUED.contains(letter) || SHORT_OPTIONAL.contains(letter);
    let first = letters.iter().position(has_value);
    first.is_some_and(|at| at + 1 == letters.len() && SHORT_VALUED.contains(&letters[at]))
}

impl Component {
    /// An option's value. The last one counts.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.options.iter().rfind(|option| option.name == Some(name))?.value.as_deref()
    }

    /// Removes an option, and tells whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        self.options.extract_if(.., |option| option.name == Some(name)).count() > 0
    }

    /// Gives an option this value alone. It goes first, where no other can take it for its value.
    pub fn set(&mut self, name: &'static str, value: &OsStr) {
        self.remove(name);
        let word = [OsStr::new(&format!("--{name}")), value].join(OsStr::new("="));
        self.options
            .insert(0, Typed { name: Some(name), value: Some(value.into()), words: vec![word] });
    }
}

/// The components as srun's arguments.
pub fn words(components: &[Component]) -> Vec<OsString> {
    let of = |component: &Component| {
        let options = component.options.iter().flat_map(|option| &option.words);
        options.chain(&component.command).cloned().collect::<Vec<_>>()
    };
    components.iter().map(of).collect::<Vec<_>>().join(&OsString::from(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line with `--export=X` in each component.
    fn changed(line: &str) -> String {
        let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
        let mut components = parse(&arguments, |name| name == b"plugin");
        assert_eq!(words(&components), arguments);
        components.iter_mut().for_each(|component| component.set("export", OsStr::new("X")));
        words(&components).join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn only_sruns_own_options_are_changed() {
        for (line, expected) in [
            ("-n 2 --export A app --export=B", "-n 2 app --export=B"),
            ("--expo=A -lN2 -ln 2 --exp B app", "-lN2 -ln 2 app"),
            ("-J --export=A --job-n --export app", "-J --export=A --job-n --export app"),
            ("-K --exclusive -In --export=A app", "-K --exclusive -In app"),
            ("--plugin a --novel --export=A app", "--plugin a --novel app"),
            ("--mem 1G --wait 3 --export=A -- --export=B", "--mem 1G --wait 3 -- --export=B"),
            ("--multi-prog --export=A file", "--multi-prog file"),
            ("-n1 --export", "-n1 --export"),
            ("-J : a : -n2 --export=A : b", "-J : a : --export=X -n2 : --export=X b"),
        ] {
            assert_eq!(changed(line), format!("--export=X {expected}"), "{line}");
        }
    }
}
