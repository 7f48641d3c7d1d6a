//! The `iolens` command.

fn main() -> std::process::ExitCode {
    iolens::main()
}
