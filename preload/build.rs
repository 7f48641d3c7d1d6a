//! Compiles the variadic entry points, and sets how the library is linked.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// All that the library may import, by its version in glibc for x86-64. Whatever is added must be
/// in glibc 2.17's `libc.so.6` and in musl; for anything else there are `real!` and `weak!`.
const IMPORTS: [(&str, &str); 4] = [
    (
        "GLIBC_2.2.5",
        "__cxa_finalize __errno_location abort bcmp dirfd environ feof ferror fork \
         ftello memchr memcmp memmove memset stderr stdin stdout strlen wcrtomb wcslen",
    ),
    ("GLIBC_2.4", "__stack_chk_fail"),
    ("GLIBC_2.14", "memcpy"),
    ("GLIBC_2.16", "getauxval"),
];
const VARIABLES: [&str; 4] = ["environ", "stderr", "stdin", "stdout"];
/// Parts of the names of large variables that only MPI, accelerators, queues of requests and
/// plugins use.
const RARE_VARIABLES: [&str; 10] = [
    "mpi_shim",
    "cuda_shim",
    "opencl",
    "TARGETS",
    "WAITING",
    "NOTES",
    "MARKED",
    "steady*MAPS",
    "LATER_KEYS",
    "lookup*KINDS",
];

/// The functions that a job's commonest calls run.
const HOT: [&str; 6] = ["open", "recorder::calls::open::opened", "close", "read", "write", "pread"];
/// Where in a page they start. Where branches share an entry of the processor's predictor with the
/// kernel's, the same code adds twice the time to a call, so other changes must not move them.
const HOT_OFFSET: usize = 2048;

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
    if env::var_os("CARGO_FEATURE_FREESTANDING").is_some() {
        stand_in_for_libc();
        order_sections();
    }
}

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets it").into()
}

/// Gathers the code that every process runs, and sets apart the large variables that few touch. A
/// short process pays for each page that it maps.
fn order_sections() {
    println!("cargo::rerun-if-changed=startup.txt");
    let list = fs::read_to_string("startup.txt").expect("it is part of the source");
    let names = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let code: String = names.map(|name| format!("*({})\n", section_of(name))).collect();
    let hot = HOT.map(|name| format!(". = ALIGN(64); *({})\n", section_of(name))).concat();
    let code = format!(". = ALIGN(4096) + {HOT_OFFSET};\n{hot}{code}");
    let rare = RARE_VARIABLES.map(|name| format!(".bss.*{name}*")).join(" ");
    let script = out_dir().join("order.ld");
    let text = format!(
        "SECTIONS {{ .text : {{\n*crt*.o(.text)\n{code}*(.text .text.*) }} }} INSERT AFTER .plt;\n\
         SECTIONS {{ .bss.rare : {{ *({rare}) }} }} INSERT AFTER .bss;\n"
    );
    fs::write(&script, text).expect("the build folder is writable");
    // gold and mold take no such script, and the library works as well without.
    let argument = format!("-T{}", script.display());
    if links_with(&argument) {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
}

/// A pattern for a function's section, under either way of mangling names.
fn section_of(function: &str) -> String {
    match function.rsplit_once("::") {
        None => format!(".text.{function}"),
        Some((path, "*")) => format!(".text.*{}*", path.replace("::", "*")),
        Some((path, last)) => format!(".text.*{}*{}*{last}*", path.replace("::", "*"), last.len()),
    }
}

/// Whether the linker that will link the library accepts `argument`.
fn links_with(argument: &str) -> bool {
    let (source, setting) = (out_dir().join("probe.rs"), |name| env::var(name).unwrap_or_default());
    let text = "#![no_std] #[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }
        #[no_mangle] pub static mut WORD: u8 = 0; #[no_mangle] pub extern \"C\" fn probe() {}";
    fs::write(&source, text).expect("the build folder is writable");
    let mut rustc = Command::new(setting("RUSTC"));
    rustc.args(["--crate-type=cdylib", "-Cpanic=abort", "--target", &setting("TARGET")]);
    rustc.args(setting("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).arg("--out-dir").arg(out_dir()).arg(source);
    rustc.output().is_ok_and(|output| output.status.success())
}

/// Has the linker take an empty libc with only [`IMPORTS`] for this machine's. So every build loads
/// under glibc 2.17 and musl, and an import that would prevent that is an undefined symbol here.
fn stand_in_for_libc() {
    let folder = out_dir().join("libc");
    fs::create_dir_all(&folder).expect("the build folder is writable");
    let write = |name: &str, text: &str| {
        fs::write(folder.join(name), text).expect("the build folder is writable");
    };
    // aarch64's loader has the guard. With no version, it is found there without naming that file.
    let mut source = String::from("void *__stack_chk_guard = 0;\n");
    for name in IMPORTS.iter().flat_map(|(_, names)| names.split(' ')) {
        let _ = if VARIABLES.contains(&name) {
            writeln!(source, "void *{name} = 0;")
        } else {
            writeln!(source, "void {name}(void) {{}}")
        };
    }
    let node = |(version, names): (&str, &str)| {
        format!("{version} {{ {}; }};\n", names.replace(' ', "; "))
    };
    let versions = if env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64") {
        node(("GLIBC_2.17", &IMPORTS.map(|(_, names)| names).join(" ")))
    } else {
        IMPORTS.map(node).concat()
    };
    write("libc.c", &source);
    write("versions", &versions);
    // Before glibc 2.34 these are libraries of their own, and define some of the same names.
    for name in ["dl", "m", "pthread", "rt", "util"] {
        write(&format!("lib{name}.a"), "!<arch>\n");
    }
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-w", "-fno-builtin", "-fno-lto", "-shared", "-nostdlib"]);
    compiler.arg("-Wl,-soname,libc.so.6").arg("-Xlinker");
    compiler.arg(format!("--version-script={}", folder.join("versions").display()));
    compiler.arg(folder.join("libc.c")).arg("-o").arg(folder.join("libc.so"));
    assert!(compiler.status().is_ok_and(|status| status.success()), "{compiler:?} failed");
    println!("cargo::rustc-link-search=native={}", folder.display());
}
