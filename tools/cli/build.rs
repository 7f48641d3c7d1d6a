//! Builds the library for the command to carry, where nothing else will install it: `cargo install`
//! copies only programs. In a developer's checkout the command carries none.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const LIBRARY: &str = "libiolens.so";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    // Cargo leaves this mark in the copies of a repository that it makes for itself.
    let carried = if workspace.join(".cargo-ok").exists() {
        fs::read(build_library(&workspace, &out)?)?
    } else {
        Vec::new()
    };
    fs::write(out.join(LIBRARY), carried)
}

fn variable(name: &str) -> std::ffi::OsString {
    env::var_os(name).expect("cargo sets it")
}

/// A cargo run of its own, as in the Makefile. Its profile has its own folder, and so its own lock.
fn build_library(workspace: &Path, out: &Path) -> io::Result<PathBuf> {
    let shared = env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    let mut folder = shared.filter(|path| path.is_absolute()).unwrap_or_else(|| out.join("target"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--locked", "-p", "iolens-preload", "--features", "freestanding"]);
    cargo.args(["--profile", "preload", "--target-dir"]).arg(&folder);
    cargo.current_dir(workspace).env_remove("CARGO_BUILD_TARGET").stdout(Stdio::null());
    if variable("TARGET") != variable("HOST") {
        cargo.arg("--target").arg(variable("TARGET"));
        folder.push(variable("TARGET"));
    }
    if !cargo.status()?.success() {
        return Err(io::Error::other(format!("{LIBRARY} could not be built; see above")));
    }
    Ok(folder.join("preload").join(LIBRARY))
}
