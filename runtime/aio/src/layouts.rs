//! Compares the structs and constants of asynchronous I/O with this machine's headers, by having
//! the C compiler assert each figure.

use core::mem::offset_of;
use std::io::Write;
use std::process::{Command, Stdio};
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use super::uring::abi;
use super::{linux, posix};

/// Equations for a struct's fields, each given as `ours = theirs` or by the name that both use.
macro_rules! fields {
    ($ours:ty, $theirs:literal: $($($field:ident).+ $(= $name:literal)?),*) => {
        vec![$(format!(
            "offsetof(struct {}, {}) == {}",
            $theirs,
            [$($name,)? stringify!($($field).+)][0],
            offset_of!($ours, $($field).+),
        )),*]
    };
}

fn size<T>(theirs: &str) -> Vec<String> {
    vec![format!("sizeof(struct {theirs}) == {}", size_of::<T>())]
}

/// What the compiler says against the equations; none if it accepts them.
fn objections(compiler: &str, header: &str, equations: &[String]) -> Option<String> {
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    source.extend(equations.iter().map(|it| format!("_Static_assert({it}, \"{it}\");\n")));
    let mut child = Command::new(compiler)
        .args(["-D_GNU_SOURCE", "-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("the C compiler runs");
    child.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

fn check(header: &str, equations: &[Vec<String>]) {
    if let Some(missing) = objections("cc", header, &[]) {
        assert!(std::env::var_os("CI").is_none(), "{missing}");
        return std::eprintln!("skipped: {header} is not installed");
    }
    if let Some(objections) = objections("cc", header, &equations.concat()) {
        panic!("{objections}");
    }
}

#[test]
fn a_posix_control_block_is_as_glibc_and_musl_have_it() {
    let public = fields!(posix::Block, "aiocb": fd = "aio_fildes", opcode = "aio_lio_opcode",
        buffer = "aio_buf", len = "aio_nbytes", offset = "aio_offset");
    let glibc = fields!(posix::Block, "aiocb": error = "__error_code", result = "__return_value");
    let musl = fields!(posix::Block, "aiocb": error = "__err", result = "__ret");
    check("aio.h", &[public.clone(), glibc]);
    if Command::new("musl-gcc").arg("--version").output().is_ok() {
        assert_eq!(objections("musl-gcc", "aio.h", &[public, musl].concat()), None);
    }
}

#[test]
fn linux_aio_is_as_the_kernel_and_libaio_have_it() {
    use linux::*;
    let commands = |prefix| {
        let names = ["PREAD", "PWRITE", "FSYNC", "FDSYNC", "PREADV", "PWRITEV"].iter();
        let values = [PREAD, PWRITE, FSYNC, FDSYNC, PREADV, PWRITEV];
        names.zip(values).map(|(name, value)| format!("{prefix}{name} == {value}")).collect()
    };
    let both = [
        size::<Block>("iocb"),
        size::<Event>("io_event"),
        fields!(Block, "iocb": flags = "aio_rw_flags", opcode = "aio_lio_opcode", fd = "aio_fildes"),
        fields!(Event, "io_event": data, block = "obj", result = "res"),
    ]
    .concat();
    let kernel = fields!(Block, "iocb": data = "aio_data", buffer = "aio_buf", len = "aio_nbytes",
        offset = "aio_offset");
    let library = fields!(Block, "iocb": data, buffer = "u.c.buf", len = "u.c.nbytes",
        offset = "u.c.offset", buffer = "u.v.vec", len = "u.v.nr");
    check("linux/aio_abi.h", &[both.clone(), kernel, commands("IOCB_CMD_")]);
    check("libaio.h", &[both, library, commands("IO_CMD_")]);
}

#[test]
fn io_uring_is_as_liburing_has_it() {
    use abi::*;
    // Older headers lack the newer names.
    let is_declared = |name| objections("cc", "liburing.h", &[format!("sizeof({name})")]).is_none();
    let declared = CONSTANTS.iter().filter(|(name, _)| is_declared(name));
    let constants =
        declared.map(|(name, value)| format!("(unsigned)({name}) == {}u", *value as u32));
    check(
        "liburing.h",
        &[
            constants.collect(),
            size::<Sqe>("io_uring_sqe"),
            size::<Cqe>("io_uring_cqe"),
            size::<Params>("io_uring_params"),
            size::<Update>("io_uring_rsrc_update"),
            size::<Table>("io_uring_rsrc_register"),
            size::<Library>("io_uring"),
            fields!(Sqe, "io_uring_sqe": opcode, flags, fd, off, off = "addr2", addr,
                addr = "splice_off_in", len, rw_flags, rw_flags = "open_flags", user_data,
                file_index, file_index = "splice_fd_in"),
            fields!(Cqe, "io_uring_cqe": user_data, res, flags),
            fields!(Params, "io_uring_params": sq_entries, cq_entries, flags, features, sq_off.head,
                sq_off.tail, sq_off.ring_entries, sq_off.array, cq_off.tail, cq_off.cqes),
            fields!(Update, "io_uring_rsrc_update": offset, data),
            fields!(Update, "io_uring_rsrc_update2": offset, data),
            fields!(Table, "io_uring_rsrc_register": nr, data),
            fields!(Library, "io_uring": sq.khead, sq.ktail, sq.kring_mask, sq.kring_entries,
                sq.array, sq.sqes, sq.sqe_tail, sq.ring_ptr, cq.ktail, cq.kring_mask,
                cq.kring_entries, cq.cqes, cq.ring_ptr, flags, ring_fd, features, enter_ring_fd),
        ],
    );
}
