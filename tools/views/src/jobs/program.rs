//! What a command line runs: for an interpreter, that is its script.

/// Interpreters, less their versions, each with those of its options that take the next argument.
const INTERPRETERS: [(&[&str], &[&str]); 6] = [
    (&["python", "pypy", "ipython"], &["-W", "-X"]),
    (&["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"], &["-o", "-O"]),
    (&["julia"], &["-t", "-p", "-J", "--threads", "--procs"]),
    (&["java"], &["-cp", "-classpath", "--class-path"]),
    (&["perl", "ruby"], &["-I", "-r"]),
    (&["Rscript", "R", "node", "lua", "octave"], &[]),
];

/// The program without its folder, such as `lmp`, `python train.py` or `python -m pkg.train`. For
/// code on the command line, it is the interpreter and that code.
pub fn program(arguments: &[Vec<u8>]) -> Vec<u8> {
    let mut words = arguments.iter().map(Vec::as_slice);
    let mut first = text::base_name(words.next().unwrap_or_default());
    if first == b"env" {
        let is_program = |word: &&[u8]| !word.starts_with(b"-") && !word.contains(&b'=');
        first = words.find(is_program).map_or(first, text::base_name);
    }
    let family = String::from_utf8_lossy(first);
    let family = family.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let Some((_, with_value)) = INTERPRETERS.iter().find(|(names, _)| names.contains(&family))
    else {
        return first.into();
    };
    let is_shell = family.ends_with("sh");
    let mut program = vec![family.as_bytes()];
    while let Some(word) = words.next() {
        let takes_code = match word {
            [b'-', b'-', ..] => false,
            [b'-', .., b'c'] if is_shell => true,
            b"-c" | b"-m" | b"-e" => !is_shell,
            _ => false,
        };
        if with_value.iter().any(|option| option.as_bytes() == word) {
            words.next();
        } else if takes_code {
            program.extend([word].into_iter().chain(words.next()));
            break;
        } else if !word.starts_with(b"-") {
            program.push(text::base_name(word));
            break;
        }
    }
    program.join(&b' ')
}
