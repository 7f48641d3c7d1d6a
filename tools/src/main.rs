//! The `iolens` command.

use iolens::memory;

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

fn main() -> std::process::ExitCode {
    memory::check_at_panic();
    iolens::commands::main()
}
