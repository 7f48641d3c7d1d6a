//! Secrets that are words of a command of their own: `--password X`, `-u user:X`, `sshpass -p X`.
//!
//! A short option means what its program says, and the program may follow any wrapper, or stand in
//! a script. So each word that names a known program counts as the start of its command.

use core::ops::Range;

use crate::labels::{self, Label};
use crate::scan::Scan;
use crate::text::{has, is_blank, is_gap, is_of_label, is_quote, position};
use crate::values::is_number;

/// What a program has that others do not.
#[derive(Clone, Copy, Default, PartialEq)]
enum Program {
    #[default]
    Unknown,
    /// It has no short option for a secret, whatever its `-u` and `-p` look like.
    Harmless,
    /// These short options take a secret.
    Takes([u8; 2]),
    /// `-p` takes one only if that is joined to it.
    JoinedOnly,
    /// It becomes the next at its subcommand `login`.
    LogsIn,
    /// `-p` takes one, and a word that is no option's may be one.
    LoggingIn,
    Curl,
    /// `-a user:password`.
    Httpie,
    /// `-u user,password`.
    Lftp,
    /// `user/password`.
    Oracle,
    /// Its last word is one, if it has an option `-b`.
    Htpasswd,
    /// `alias set NAME URL ID KEY`.
    Minio,
}

fn program(name: &[u8]) -> Option<Program> {
    use Program::*;
    Some(match name {
        [b'm', b'y', b's', b'q', b'l', ..] | [b'm', b'a', b'r', b'i', b'a', b'd', b'b', ..] => {
            JoinedOnly
        }
        b"7z" | b"7za" | b"7zz" | b"rar" | b"unrar" => JoinedOnly,
        [b'm', b'o', b'n', b'g', b'o', ..]
        | b"sshpass"
        | b"cqlsh"
        | b"beeline"
        | b"cypher-shell" => Takes(*b"pp"),
        b"redis-cli" | b"valkey-cli" | b"redis-benchmark" => Takes(*b"aa"),
        b"sqlcmd" | b"bcp" | b"tsql" | b"ipmitool" | b"zip" | b"unzip" | b"mosquitto_pub"
        | b"mosquitto_sub" => Takes(*b"PP"),
        [b'l', b'd', b'a', b'p', ..] => Takes(*b"ww"),
        b"ssh-keygen" => Takes(*b"NP"),
        b"openssl" => Takes(*b"kK"),
        b"swift" => Takes(*b"KK"),
        b"docker" | b"podman" | b"buildah" | b"skopeo" | b"nerdctl" | b"crane" | b"oras"
        | b"helm" | b"singularity" | b"apptainer" | b"az" | b"oc" | b"cf" | b"wandb" | b"vault"
        | b"hf" | b"huggingface-cli" | b"cargo" | b"npm" | b"anaconda" | b"swanlab" | b"comet"
        | b"argocd" => LogsIn,
        b"twine" => LoggingIn,
        b"curl" => Curl,
        b"http" | b"https" | b"xh" => Httpie,
        b"lftp" => Lftp,
        b"sqlplus" | b"sqlldr" | b"expdp" | b"impdp" => Oracle,
        b"htpasswd" => Htpasswd,
        b"mc" => Minio,
        b"ssh" | b"scp" | b"sftp" | b"rsync" | b"srun" | b"sbatch" | b"salloc" | b"squeue"
        | b"sacct" | b"scancel" | b"mkdir" | b"ps" | b"sudo" | b"psql" => Harmless,
        _ => return None,
    })
}

/// What is known of the command that a word is in.
#[derive(Default)]
struct Command {
    program: Program,
    /// How many words have followed the program's name.
    words: usize,
    /// Whether it has named a user.
    has_user: bool,
    /// Whether its words are pairs of a setting and a value, as after `aws configure set`.
    sets: bool,
    follows_option: bool,
    /// Whether it deals in secrets, so that any word which looks random is one.
    is_sensitive: bool,
}

/// Marks the secrets among the words of a command line.
pub fn find(scan: &mut Scan) {
    let (mut at, mut command) = (0, Command::default());
    let is_between = |byte| is_gap(byte) || is_quote(byte) || b";|&()`".contains(&byte);
    while at < scan.text.len() {
        let start = scan.skip(at, is_between);
        if scan.text[at..start].iter().any(|byte| b";|&\n".contains(byte)) {
            command = Command::default();
        }
        at = scan.skip(start, |byte| !is_between(byte));
        command.words += 1;
        let is_option = scan.byte(start) == b'-';
        if is_option {
            command.option(scan, start..at);
            // As in `--wrap=sshpass`.
            let sign = scan.skip_back(at, |byte| byte != b'=' && !is_between(byte));
            if sign > start && is_blank(scan.byte(at)) {
                command.operand(scan, sign..at);
            }
        } else {
            command.operand(scan, start..at);
        }
        command.follows_option = is_option && !scan.text[start..at].contains(&b'=');
    }
}

/// The word that follows the one that ends at a place: a whole argument, or a word of a script.
fn next(scan: &Scan, end: usize) -> Option<Range<usize>> {
    match scan.text.get(end)? {
        0 => Some(end + 1..scan.argument_end(end + 1)),
        b' ' | b'\t' => {
            let mut start = scan.skip(end, is_blank);
            if scan.text[start..].starts_with(b"\\\n") {
                start = scan.skip(start + 2, is_blank);
            }
            let is_operator = b";|&<>".contains(&scan.byte(start));
            (!is_operator).then(|| scan.value(start))
        }
        _ => None,
    }
}

/// The same where the word before may have been in quotes.
fn next_after(scan: &Scan, value: &Range<usize>) -> Option<Range<usize>> {
    next(scan, value.end + usize::from(is_quote(scan.byte(value.end))))
}

/// The rest of an option's word, from a place on.
fn joined(scan: &Scan, word: &Range<usize>, at: usize) -> Range<usize> {
    if scan.before(word.start) == 0 { at..scan.argument_end(at) } else { scan.value(at) }
}

impl Command {
    fn option(&mut self, scan: &mut Scan, word: Range<usize>) {
        let text = &scan.text[word.clone()];
        if let [b'-', letter, rest @ ..] = text
            && letter.is_ascii_alphabetic()
        {
            let is_alone = rest.is_empty() && !is_quote(scan.byte(word.end));
            self.short_option(scan, &word, *letter, is_alone);
        }
        let name = text.split(|&byte| byte == b'=').next().unwrap_or_default();
        let is_assigned = name.len() < text.len();
        let value = |scan: &Scan| match is_assigned {
            true => Some(joined(scan, &word, word.start + name.len() + 1)),
            false => next(scan, word.end),
        };
        if let b"--user" | b"--username" | b"--proxy-user" | b"--userpwd" | b"--login" = name {
            self.has_user = true;
            value(scan).inspect(|value| self.login(scan, value.clone()));
        } else if let b"-env" | b"-genv" = name {
            if let Some(variable) = next(scan, word.end)
                && let Some(value) = next(scan, variable.end)
            {
                scan.judge(value, labels::rate(&scan.text[variable]));
            }
        } else if !is_assigned && name.len() > 2 {
            let label = match name {
                b"-passin" | b"-passout" => Label::Secret,
                _ => labels::rate(name),
            };
            if label != Label::Ordinary
                && let Some(value) = value(scan)
            {
                // The option may be a switch, and this the next one.
                let limit = match scan.text[value.clone()] {
                    [b'-', first, _, ..] if first != b'-' && name.starts_with(b"--") => label,
                    [b'-', ..] => Label::Unlikely,
                    _ => Label::Secret,
                };
                scan.judge(value, label.min(limit));
            }
        }
    }

    fn short_option(&mut self, scan: &mut Scan, word: &Range<usize>, letter: u8, is_alone: bool) {
        let rest = &scan.text[word.start + 1..word.end];
        // In `curl -sSu X` and `unzip -qP X`, the last letter takes the next word.
        let is_cluster = rest.len() <= 5 && rest.iter().all(u8::is_ascii_alphabetic);
        let last = if is_cluster { rest[rest.len() - 1] } else { letter };
        let value_of = |scan: &Scan, letters: &[u8]| match letters.contains(&letter) {
            true if !is_alone => Some(joined(scan, word, word.start + 2)),
            _ => next(scan, word.end).filter(|_| letters.contains(&last)),
        };
        let secret = match self.program {
            // Its other options are words, such as `-key`.
            Program::Takes([b'k', _]) if !is_alone => None,
            Program::Takes(letters) => value_of(scan, &letters),
            Program::JoinedOnly if !is_alone && letter == b'p' => value_of(scan, b"p"),
            Program::LoggingIn => value_of(scan, b"p"),
            Program::Curl => {
                value_of(scan, b"b").filter(|it| scan.text[it.clone()].contains(&b'='))
            }
            Program::Htpasswd if rest.contains(&b'b') => {
                let word = next(scan, word.end);
                core::iter::successors(word, |word| next_after(scan, word)).take(6).last()
            }
            _ => None,
        };
        if let Some(value) = secret {
            // A container may be named after its program, and its `-p` maps ports.
            let text = &scan.text[value.clone()];
            let maps_ports = is_number(text) && text.contains(&b':');
            if !maps_ports && !text.starts_with(b"--") {
                scan.judge(value, Label::Secret);
            }
            // What follows is the command that `sshpass` runs.
            if self.program == Program::Takes(*b"pp") {
                self.program = Program::Harmless;
            }
        } else if self.program != Program::Harmless && is_alone && b"pPkt".contains(&letter) {
            let is_of_user = self.program == Program::Unknown && self.has_user && letter == b'p';
            let label = if is_of_user { Label::Doubtful } else { Label::Unlikely };
            next(scan, word.end).inspect(|value| scan.judge(value.clone(), label));
        } else if is_alone || self.program == Program::Curl || letter == b'U' {
            let letters: &[u8] = if self.program == Program::Httpie { b"a" } else { b"uU" };
            if let Some(value) = value_of(scan, letters) {
                let is_name =
                    scan.text[value.clone()].iter().all(|&it| is_of_label(it) && it != b'.');
                self.has_user |= is_name && scan.byte(value.start).is_ascii_alphabetic();
                self.login(scan, value);
            }
        }
    }

    /// Marks the password in `user:password`, or in Samba's `user%password`.
    fn login(&self, scan: &mut Scan, value: Range<usize>) {
        let text = &scan.text[value.clone()];
        let signs: &[u8] = if self.program == Program::Lftp { b"," } else { b":%" };
        let Some(sign) = text.iter().position(|byte| signs.contains(byte)) else { return };
        let (user, password) = (&text[..sign], &text[sign + 1..]);
        let range = value.start + sign + 1..value.end;
        match self.program {
            _ if password.starts_with(b"//") => {}
            Program::Curl if password.is_empty() => {
                scan.judge(value.start..value.end - 1, Label::Doubtful)
            }
            Program::Curl | Program::Lftp => scan.judge(range, Label::Secret),
            // These are a user and a group, or a host and a port.
            Program::LogsIn | Program::Harmless => {}
            _ if is_number(user) || (is_number(password) && password.len() <= 5) => {}
            _ if user.ends_with(b".py") || user.contains(&b' ') => {}
            _ => scan.judge(range, Label::Secret),
        }
    }

    fn operand(&mut self, scan: &mut Scan, word: Range<usize>) {
        let text = &scan.text[word.clone()];
        let name = text.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if self.is_sensitive && is_key(text) {
            scan.judge(word.clone(), Label::Unlikely);
        } else if let Some(colon) = text.iter().position(|&byte| byte == b':')
            && text[..colon].iter().all(|&byte| is_of_label(byte))
            && is_key(&text[colon + 1..])
        {
            // `user:password`, which only its looks tell from `image:tag`.
            scan.judge(word.start + colon + 1..word.end, Label::Unlikely);
        }
        self.is_sensitive |= matches!(
            name,
            b"login"
                | b"auth"
                | b"AUTH"
                | b"config"
                | b"passwd"
                | b"secret"
                | b"add_user"
                | b"iinit"
                | b"smbclient"
                | b"snmpget"
                | b"snmpwalk"
        );
        if let Some(program) = program(name) {
            // As the value of an option, it may be a user or a database.
            if !self.follows_option
                || matches!(self.program, Program::Unknown | Program::Harmless | Program::LogsIn)
            {
                *self = Command { program, sets: self.sets, ..Command::default() };
            }
            return;
        }
        match (self.program, text) {
            (Program::LogsIn, b"login") => self.program = Program::LoggingIn,
            (_, b"set" | b"setenv" | b"config" | b"configure" | b"modify") => self.sets = true,
            (_, b"echo" | b"printf") => find_piped(scan, word),
            (_, b"<<<") => {
                let command = scan.skip_back(word.start, |byte| !b"\0\n;|&".contains(&byte));
                if reads_password(&scan.text[command..word.start]) {
                    next(scan, word.end).inspect(|value| scan.judge(value.clone(), Label::Secret));
                }
            }
            (_, b"BY" | b"by") if word.start >= 11 => {
                let is_sql = has("identified", &scan.text[word.start - 11..word.start - 1]);
                let value = next(scan, word.end).filter(|_| is_sql);
                value.inspect(|value| scan.judge(value.clone(), Label::Secret));
            }
            (Program::Minio, _) if self.sets && self.words >= 6 => {
                scan.judge(scan.value(word.start), Label::Secret);
            }
            (Program::Oracle, _) if name.len() < text.len() && !b"/@".contains(&text[0]) => {
                let start = scan.skip(word.start, |byte| byte != b'/') + 1;
                scan.judge(start..scan.skip(start, |it| it != b'@' && !is_gap(it)), Label::Secret);
            }
            (Program::LoggingIn, _) if is_key(text) => scan.judge(word, Label::Doubtful),
            _ => self.setting(scan, word),
        }
    }

    /// Looks at what follows a word such as `password` or `Bearer` that is no option.
    fn setting(&self, scan: &mut Scan, word: Range<usize>) {
        let start = scan.skip_back(word.end, is_of_label);
        let name = &scan.text[start..word.end];
        // npm's names start with a registry and a colon.
        let is_scheme = name == b"Bearer";
        let is_name = start == word.start || (self.sets && scan.before(start) == b':');
        if !is_name && !is_scheme {
            return;
        }
        let label = labels::rate(name);
        if label != Label::Ordinary
            && let Some(value) =
                next(scan, word.end).filter(|it| !b"-=".contains(&scan.byte(it.start)))
        {
            let is_sql = is_quote(scan.before(value.start)) && has("password", name);
            // Most words that follow such a word in a command are files.
            let label = match label {
                _ if is_scheme => Label::Secret,
                _ if self.sets || is_sql => label,
                _ if self.follows_option => Label::Unlikely,
                _ if has("bearer auth", name) => Label::Doubtful,
                Label::Secret if !name.contains(&b'.') && is_key(&scan.text[value.clone()]) => {
                    Label::Doubtful
                }
                _ => Label::Ordinary,
            };
            scan.judge(value, label);
        }
    }
}

/// Whether a word is neither a host, a path nor an assignment.
fn is_key(word: &[u8]) -> bool {
    !word.iter().any(|byte| b"/=: ".contains(byte))
        && (!word.contains(&b'.') || word.iter().any(u8::is_ascii_uppercase))
}

/// Marks what `echo` writes into a command that reads a password.
fn find_piped(scan: &mut Scan, echo: Range<usize>) {
    let words = core::iter::successors(next(scan, echo.end), |word| next_after(scan, word));
    let Some(last) = words.take(4).last() else { return };
    let pipe = scan.skip(last.end, |byte| is_blank(byte) || is_quote(byte));
    let end = scan.skip(pipe + 1, |byte| !b"\0\n;|&".contains(&byte));
    if scan.byte(pipe) == b'|' && reads_password(&scan.text[pipe..end]) {
        scan.judge(last, Label::Secret);
    }
}

fn reads_password(command: &[u8]) -> bool {
    let mut signs = "-stdin,sudo -S,passwd,kinit,-with-token,passphrase-fd, login".split(',');
    signs.any(|sign| position(command, sign.as_bytes()).is_some())
}
