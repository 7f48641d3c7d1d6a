//! Compiles the variadic entry points, and sets how the library is linked.

fn main() {
    let source = "src/variadic.c";
    println!("cargo::rerun-if-changed={source}");
    cc::Build::new()
        .file(source)
        .flag("-fno-builtin")
        .flag("-fvisibility=hidden")
        .compile("variadic");
    for argument in [
        // The C entry points must reach this library's hooks, not those of a preload before it.
        "-Bsymbolic-functions",
        // zstd must not call the job's allocator; see `runtime.rs`.
        "--wrap=malloc",
        "--wrap=calloc",
        "--wrap=free",
        // Exit handlers and other libraries' destructors call hooks until the very end.
        "-z,nodelete",
        // A name left undefined would stop every program from loading.
        "-z,defs",
    ] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{argument}");
    }
}
