//! The rules against lines and names as people write them, and the values that are learnt.

use proptest::prelude::*;
use secrets::{LOOKAHEAD, Secrets};

/// The examples of a file, with random text in the place of `‹…›`.
fn examples(file: &str) -> Vec<String> {
    let mut state = 1u64;
    let mut random = |spec: &str| -> String {
        let digits = spec.trim_end_matches(['x', 'A']);
        let alphabet = match &spec[digits.len()..] {
            "x" => "0123456789abcdef",
            "A" => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
            _ => "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
        };
        let pick = |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            char::from(alphabet.as_bytes()[(state >> 33) as usize % alphabet.len()])
        };
        (0..digits.parse().unwrap()).map(pick).collect()
    };
    let mut fill = |line: &str| -> String {
        let parts = line.split(['‹', '›']).enumerate();
        parts.map(|(at, part)| if at % 2 == 1 { random(part) } else { part.into() }).collect()
    };
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(&mut fill).collect()
}

/// An example as it is typed, and as it should be masked.
fn both(example: &str) -> (String, String) {
    let parts = example.split(['«', '»']).enumerate();
    let masked = parts.map(|(at, part)| if at % 2 == 1 { "***" } else { part }).collect();
    (example.replace(['«', '»'], ""), masked)
}

fn command(secrets: &Secrets, line: &str) -> String {
    String::from_utf8(secrets.clone().mask_command(line.as_bytes(), usize::MAX)).unwrap()
}

fn name(secrets: &Secrets, name: &str) -> String {
    let mut name = name.as_bytes().to_vec();
    secrets.mask_name(&mut name);
    String::from_utf8(name).unwrap()
}

fn with_variable(name: &str, value: &str) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add_variable(name.as_bytes(), value.as_bytes());
    // Another process has only the digests.
    secrets.digests().iter().copied().collect()
}

fn check(examples: impl Iterator<Item = String>, mask: fn(&Secrets, &str) -> String) {
    let mut faults = String::new();
    for (typed, wanted) in examples.map(|example| both(&example)) {
        for text in [&typed, &wanted] {
            let masked = mask(&Secrets::default(), text);
            if masked != wanted {
                faults += &format!("\n  got {masked}\n  not {wanted}\n").replace('\0', "␣");
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn arguments_lose_their_secrets_and_nothing_else() {
    let lines = examples(include_str!("commands.txt")).into_iter();
    check(lines.map(|line| shlex::split(&line).unwrap().join("\0")), command);
}

#[test]
fn scripts_lose_their_secrets_and_nothing_else() {
    let lines = examples(include_str!("commands.txt")).into_iter();
    check(lines.map(|line| format!("sh\0-c\0cd run; {line} && echo done")), command);
}

#[test]
fn names_lose_their_secrets_and_nothing_else() {
    check(examples(include_str!("names.txt")).into_iter(), name);
}

#[test]
fn documents_of_several_lines_and_nested_quotes_are_masked() {
    let examples = [
        "app\0db:\n  user: ada\n  password: «two words»\n  port: 1\n",
        "app\0[default]\naws_secret_access_key = «abc/def»\nregion = x\n",
        "sh\0-c\0app \\\n  --token \\\n  «abcdef» \\\n  --n 1",
        "sh\0-c\0curl -d \"{\\\"password\\\": \\\"«a b»\\\", \\\"n\\\": 1}\"",
        "app\0{\"password\": \"«a\\\"b»\"}",
        "env\0A=1\0PASSWORD=«two words»\0app",
        "app\0--password=«two words»\0x",
        "app\0-----BEGIN PRIVATE KEY-----«\nabc\ndef\n»-----END PRIVATE KEY-----\n",
    ];
    check(examples.into_iter().map(String::from), command);
}

#[test]
fn a_secret_is_found_whatever_its_name_shares_with_a_clean_one() {
    let secrets = with_variable("MY_TOKEN", "Zq9/x7Lm");
    let mut names = examples(include_str!("names.txt"));
    names.push("/w/a«Zq9/x7Lm»b/c".into());
    for (typed, wanted) in names.iter().map(|example| both(example)) {
        let typed = typed.as_bytes();
        for shared in (0..=typed.len()).filter(|&len| !secrets.is_in_name(&typed[..len], 0)) {
            assert_eq!(
                secrets.is_in_name(typed, shared),
                typed != wanted.as_bytes(),
                "{wanted} {shared}"
            );
        }
    }
}

#[test]
fn the_value_of_a_secret_variable_is_masked_anywhere() {
    for variable in ["MY_TOKEN", "PGPASSWORD", "WANDB_API_KEY", "db_pass", "APP_SECRET_2", "MY_KEY"]
    {
        let secrets = with_variable(variable, "S3CR3Tzq9");
        assert_eq!(name(&secrets, "/w/aS3CR3Tzq9b/S3CR3Tzq9"), "/w/a***b/***", "{variable}");
        assert_eq!(command(&secrets, "app\0-xS3CR3Tzq9\0S3CR3T"), "app\0-x***\0S3CR3T");
    }
    let secrets = with_variable("AWS_SECRET_ACCESS_KEY", "wJalrXUtnF//K7+MDENGbPx");
    assert_eq!(name(&secrets, "/w/wJalrXUtnF/K7+MDENGbPx/f"), "/w/***/f");
    assert_eq!(name(&secrets, "/w/wJalrXUtnF"), "/w/***");
    assert_eq!(name(&secrets, "/w/wJalrXUtnF%2F%2FK7%2BMDENGbPx"), "/w/***");
    let long = "Ab1".repeat(1000) + &"Cd2".repeat(1000);
    assert_eq!(command(&with_variable("TOKEN", &long), &format!("a\0{long}\0b")), "a\0***\0b");
    assert_eq!(name(&with_variable("PASSWORD", "test"), "/latest/test/tests"), "/latest/***/tests");
}

#[test]
fn variables_that_hold_no_secret_garble_nothing() {
    for (variable, value) in [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xy12AbCd/agent.1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ada/gcp.json"),
        ("SSL_KEY", "certs/server.pem"),
        ("API_KEY_FILE", "Keys2026"),
        ("SSH_ASKPASS", "ksshaskpass"),
        ("PWD", "/ABCDEFG/HIJKLMNOP"),
        ("OLDPWD", "/home/ada"),
        ("MAX_TOKENS", "1000000"),
        ("OPENAI_API_KEY", "EMPTY"),
        ("CACHE_KEY", "linux64"),
        ("KEY", "train"),
        ("MY_TOKEN", "1"),
        ("XAUTHORITY", "Xauth123"),
    ] {
        assert_eq!(with_variable(variable, value).digests(), [], "{variable}");
    }
}

#[test]
fn a_secret_that_straddles_the_cut_is_masked() {
    let mut secrets = with_variable("TOKEN", "S3CR3Tzq9");
    for (line, start) in [("a\0S3CR3Tzq9\0b", "a\0"), ("a\0https://u:hunter2@h", "a\0https://u:")] {
        assert!(line.len() < LOOKAHEAD);
        let masked = secrets.mask_command(line.as_bytes(), start.len() + 4);
        assert_eq!(masked, format!("{start}***").as_bytes());
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    /// It runs inside jobs and on damaged logs, so no text may make it panic.
    #[test]
    fn any_text_is_masked_if_and_only_if_a_secret_is_seen(
        pieces in prop::collection::vec(prop::sample::select(PIECES.split('¦').collect::<Vec<_>>()), 0..10),
    ) {
        let (secrets, text) = (with_variable("TOKEN", "S3CR3Tzq9"), pieces.concat());
        prop_assert!(!command(&secrets, &text).contains("S3CR3Tzq9"));
        let is_seen = secrets.is_in_name(text.as_bytes(), 0);
        prop_assert_eq!(name(&secrets, &text) != text, is_seen);
    }
}

const PIECES: &str = "\0¦\0¦ ¦ ¦\n¦=¦:¦/¦://¦@¦\"¦'¦\\¦(¦)¦{¦[¦<¦>¦,¦;¦&¦|¦?¦%¦%3D¦$¦-¦.¦a¦b¦1¦token¦--token¦\
    key¦Authorization¦Bearer¦Cookie¦value¦login¦-u¦-p¦-b¦curl¦mysql¦sqlplus¦htpasswd¦echo¦set¦by¦<<<¦\
    S3CR3Tzq9¦ghp_¦hf_¦eyJ¦AKIA¦ABCDEFGHIJKLMNOP¦BEGIN PRIVATE KEY¦-----END¦:oracle:¦api.telegram.org";
