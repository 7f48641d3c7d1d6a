"""Calls go to the right name: through folders, redirections, and descriptors that are reused."""

import pytest

from support.figures import Figures, script
from support.tools import library

AT = "d = open('d', O_RDONLY); "


@pytest.mark.parametrize(
    ("calls", "name"),
    [
        ("stat('d'); chdir('d'); f = create('f')", "d/f"),
        ("chdir('d/e'); f = create('..//./e/../f')", "d/f"),
        (AT + "fchdir(d); f = create('e/f')", "d/e/f"),
        ("libc.chdir(b'missing'); f = create('f')", "f"),
        (AT + "chdir('/'); f = create('f', dir_fd=d)", "d/f"),
        (AT + "f = create('../f', dir_fd=open('e', O_PATH, dir_fd=dup(d)))", "d/f"),
        ("f = create('f', dir_fd=libc.dirfd(libc.opendir(b'd')))", "d/f"),
        ("chdir('d/e'); stat('.'); rename('../../d', '../../x'); f = create('f')", "x/e/f"),
        (AT + "rename('d', 'x'); f = create('f', dir_fd=d)", "x/f"),
        ("e = open('d/e', 0); rename('d', 'x'); f = create('f', dir_fd=e)", "x/e/f"),
        ("f = create('d/f'); rename('d', 'x')", "x/f"),
        ("f = open(f'/dev/fd/{create(\"f\")}', O_WRONLY)", "f"),
        (AT + "f = create(f'/proc/self/fd/{d}/f')", "d/f"),
        ("f = create('f'); unlink('f')", "f"),
    ],
)
def test_the_name_of_a_file(job, calls, name):
    (job.data / "d/e").mkdir(parents=True)
    script(job, f"{calls}; put(f, 10)")
    assert Figures(job).moved() == {name: (0, 10)}


def test_names_follow_a_walk_that_changes_the_working_folder(job):
    for name in ("d/one", "d/e/two"):
        (job.data / name).parent.mkdir(exist_ok=True)
        (job.data / name).write_bytes(b"abc")
    code = """
        FTW_F, FTW_CHDIR = 0, 4
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)
        def visit(name, _, kind):
            if kind == FTW_F:
                read(open(path.basename(name), O_RDONLY), 10)
            return 0
        stat("d")
        assert libc.nftw(b"d", visit, 4, FTW_CHDIR) == 0
        put(create("after"), 1)
    """
    script(job, code)
    assert Figures(job).moved() == {"d/one": (3, 0), "d/e/two": (3, 0), "after": (0, 1)}


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("cat < in > out", 1000),
        ("tr a b < in > out", 1000),
        ("cat in >> out; echo hi >> out", 1003),
        ("{ cat in; echo oops >&2; } > out 2>&1", 1005),
        ("dd if=/dev/stdin of=/dev/stdout status=none < in > out", 1000),
        ("exec 5< in 6> out; sh -c 'cat <&5 | cat >&6'", 1000),
    ],
)
def test_redirected_descriptors_are_their_files(job, command, written):
    (job.data / "in").write_bytes(b"a" * 1000)
    (job.data / "out").write_bytes(b"old")
    job.run(["sh", "-c", command])
    figures = Figures(job)
    assert figures.moved() == {"in": (1000, 0), "out": (0, written)}
    extents = [
        figures.of("write_extent", layer=layer).get("out", 0) for layer in ("posix", "stdio")
    ]
    assert max(extents) == (job.data / "out").stat().st_size


def test_an_inherited_descriptor_starts_where_it_was_left(job):
    (job.data / "in").write_bytes(bytes(1000))
    command = "{ head -c 300; LD_PRELOAD=$0 dd bs=100 count=1 status=none; } < in > /dev/null"
    job.run(["sh", "-c", command, library()], preload=False)
    assert Figures(job).of("bytes_read", "read_extent") == {"in": (100, 400)}


# Makes a system call where no hook can see it.
# `dladdr` describes libc's own function, and its fourth word is the address.
UNSEEN = (
    "where = (ctypes.c_void_p * 4)(); ctypes.CDLL(None).dladdr(ctypes.CDLL(None).syscall, where)\n"
    "unseen = type(ctypes.CDLL(None).syscall)(where[3])\n"
)
CLOSES = {
    "close": "old = create('old'); put(old, 1); close(old)",
    "fclose": "old = create('old'); put(old, 1); libc.fclose(libc.fdopen(old, b'w'))",
    "closedir": "put(create('old'), 1); d = libc.opendir(b'd'); old = libc.dirfd(d); "
    "libc.readdir(d); libc.closedir(d)",
    "close_range": "old = create('old'); put(old, 1); libc.close_range(old, old + 5, 0)",
    "closefrom": "old = create('old'); put(old, 1); libc.closefrom(old)",
}
OPEN_UNSEEN = "new = unseen(2, b'new', O_WRONLY | O_CREAT, 0o644)"
CLOSE_UNSEEN = "old = create('old'); put(old, 1); unseen(3, old)"


@pytest.mark.parametrize(
    "calls",
    [
        *(pytest.param(f"{close}; {OPEN_UNSEEN}", id=how) for how, close in CLOSES.items()),
        pytest.param(f"{CLOSE_UNSEEN}; new = create('new')", id="unseen-close"),
        pytest.param(f"n = create('new'); {CLOSE_UNSEEN}; new = dup(n)", id="unseen-close-dup"),
        pytest.param("old = create('old'); put(old, 1); new = dup2(create('new'), old)", id="dup2"),
        pytest.param(
            "old = create('old'); put(old, 1); s = libc.fdopen(old, b'w'); "
            "new = libc.fileno(libc.freopen(b'new', b'w', s))",
            id="freopen",
        ),
    ],
)
def test_a_reused_descriptor_is_its_new_file(job, calls):
    (job.data / "d").mkdir()
    script(job, f"{UNSEEN}{calls}; assert new == old; put(new, 20)")
    assert Figures(job).of("bytes_written", "write_extent") == {"old": (1, 1), "new": (20, 20)}


@pytest.mark.parametrize(
    "calls",
    [
        "r, w = pipe()",
        "mkfifo('fifo'); r = w = open('fifo', O_RDWR)",
        "import socket; r, w = (end.detach() for end in socket.socketpair())",
        "r, w = openpty()",
        "r, w = open('/dev/zero', O_RDONLY), open('/dev/null', O_WRONLY)",
        "r = w = eventfd(0)",
        "r = memfd_create('m'); w = open(f'/proc/self/fd/{r}', O_WRONLY)",
    ],
)
def test_what_is_no_file_never_counts_even_with_a_files_old_number(job, calls):
    code = f"import socket\n{UNSEEN}{CLOSE_UNSEEN}; {calls}; assert r == old\n"
    code += "write(w, b'12345678'); assert read(r, 8); fstat(r); close(dup(w))\n"
    script(job, code + "s = libc.fdopen(w, b'w'); libc.fputs(b'12345678', s); libc.fclose(s)")
    figures = Figures(job)
    assert figures.moved() == {"old": (0, 1)}
    assert [*figures.posix, *figures.stdio] == ["old"]
    layers = figures.summary["layers"]
    assert (layers["posix"]["bytes_written"], layers["stdio"]["bytes_written"]) == (1, 0)
    assert [one for one in figures.summary["files"] if one["name"].startswith("/dev/")] == []
