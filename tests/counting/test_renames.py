"""A file that is written under one name and then given another is logged under the last."""

import signal
import sys

import pytest

from support.log_bytes import sections

PRELUDE = """
import ctypes, os, subprocess, tempfile, threading
libc, HERE = ctypes.CDLL(None), -100
def put(name, size):
    with open(name, "wb") as file:
        file.write(b"x" * size)
def in_thread(*call):
    thread = threading.Thread(target=call[0], args=call[1:])
    thread.start(), thread.join()
def unseen_rename(old, new):
    subprocess.run(["mv", old, new], env={"PATH": os.environ["PATH"]}, check=True)
def sh(line):
    subprocess.run(line, shell=True, check=True)
"""

# Each script, and the bytes that were written to each name that the log should have.
CASES = {
    "rename": ("put('t', 5); os.rename('t', 'a')", {"a": 5}),
    "renameat": ("put('t', 5); os.rename('t', 'a', src_dir_fd=HERE, dst_dir_fd=HERE)", {"a": 5}),
    "renameat2": ("put('t', 5); libc.renameat2(HERE, b't', HERE, b'a', 1)", {"a": 5}),
    "exchange": ("put('a', 1); put('t', 5); libc.renameat2(HERE, b'a', HERE, b't', 2)", {"a": 6}),
    "link and unlink": ("put('t', 5); os.link('t', 'a'); os.unlink('t')", {"a": 5}),
    "link alone": ("put('a', 5); os.link('a', 'b')", {"a": 5}),
    "no name at first": (
        "fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'12345')\n"
        "libc.linkat(HERE, b'/proc/self/fd/%d' % fd, HERE, b'a', 0x400); os.close(fd)",
        {"a": 5},
    ),
    "failed": ("put('a', 5); libc.rename(b'a', b'none/b')", {"a": 5}),
    "while open": (
        "file = open('t', 'wb', 0); file.write(b'12'); os.rename('t', 'a'); file.write(b'345')",
        {"a": 5},
    ),
    "unseen, as safetensors does": (
        "for n in range(12):\n"
        " fd, name = tempfile.mkstemp(dir='.'); os.write(fd, b'12'); unseen_rename(name, 'a')\n"
        " os.close(fd)",
        {"a": 24},
    ),
    "twice": ("put('t', 5); os.rename('t', 'u'); os.rename('u', 'a')", {"a": 5}),
    "and back": ("put('a', 5); os.rename('a', 't'); os.rename('t', 'a')", {"a": 5}),
    "and back, again and again": (
        "put('a', 5)\nfor n in range(700): os.rename('a', 't'); os.rename('t', 'a')",
        {"a": 5},
    ),
    "many names to one": (
        "for n in range(1500): put(f't{n}', 2); libc.unlink(b'a'); os.rename(f't{n}', 'a')",
        {"a": 3000},
    ),
    "one name to one": (
        "for n in range(1500): put('t', 2); libc.unlink(b'a'); os.rename('t', 'a')",
        {"a": 3000},
    ),
    "one name to many": (
        "for n in 1, 2, 3: put('t', n); os.rename('t', f'a{n}')",
        {"a1": 1, "a2": 2, "a3": 3},
    ),
    "a backup first": ("put('a', 1); os.rename('a', 'old'); put('a', 5)", {"old": 1, "a": 5}),
    "rotation": (
        "put('a', 1); put('t', 5); os.rename('a', 'old'); os.rename('t', 'a')",
        {"old": 1, "a": 5},
    ),
    "folder": (
        "for n in 1, 2:\n"
        " os.makedirs('t/d'); put('t/d/w', n); put('t/m', 7); os.rename('t', f'a{n}')",
        {"a1/d/w": 1, "a2/d/w": 2, "a1/m": 7, "a2/m": 7},
    ),
    "threads": (
        "for n in 1, 2: in_thread(put, 't', n); in_thread(os.rename, 't', f'a{n}')",
        {"a1": 1, "a2": 2},
    ),
    "another process": ("put('t', 5); sh('mv t u; mv u a')", {"a": 5}),
    "another process, again and again": ("for n in 1, 2, 3: put('t', n); sh('mv t a')", {"a": 6}),
    "another process links": ("put('t', 5); sh('ln t a; rm t')", {"a": 5}),
    "another process's folder": (
        "os.makedirs('t/d'); sh('printf 12345 > t/d/x; mv t/d/x t/d/w'); os.rename('t', 'a')",
        {"a/d/w": 5},
    ),
    "another process's backup": ("put('b', 1); sh('mv b a'); put('b', 5)", {"b": 6}),
    "another process, one name to many": ("for n in 1, 2: put('t', n); sh(f'mv t a{n}')", {"t": 3}),
}


def run(job, script, **options):
    job.run([sys.executable, "-S", "-c", PRELUDE + script], **options)


def written(job, layer="posix"):
    files = job.files(layer).items()
    return {name: of["bytes_written"] for name, of in files if of["bytes_written"]}


@pytest.mark.parametrize("case", CASES)
def test_a_written_file_has_its_final_name(job, case):
    script, expected = CASES[case]
    run(job, script)
    assert written(job) == expected
    if "t" not in expected and case != "exchange":
        assert [name for name in job.files() if name[0] in "tu#"] == []
    assert job.summary()["layers"]["posix"]["bytes_written"] == sum(expected.values())


def test_a_temporary_file_that_is_removed_keeps_its_name(job):
    flags = "os.O_RDWR | os.O_CREAT | os.O_EXCL"
    run(job, f"fd = os.open('t', {flags}); os.write(fd, b'12'); os.unlink('t'); os.close(fd)")
    assert written(job) == {"t": 2}


def test_the_log_tells_the_earlier_name_and_counts_the_rename_once(job):
    run(job, CASES["rename"][0])
    [record] = [it for it in job.summary()["files"] if it["name"] == str(job.data / "a")]
    assert record["renamed_from"] == str(job.data / "t")
    assert [record["counters"][it] for it in ("rename_sources", "rename_targets")] == [1, 1]


@pytest.mark.parametrize("mover", ["os.rename('a', 'b')", "sh('mv a b')"])
def test_a_file_that_was_only_read_keeps_the_name_that_it_was_read_by(job, mover):
    (job.data / "a").write_text("12345")
    run(job, f"open('a').read(); {mover}")
    assert job.files()["a"]["bytes_read"] == 5


def test_a_kill_leaves_only_the_unfinished_checkpoint_under_its_temporary_name(job):
    script = "for n in 1, 2: put('t', n); os.rename('t', 'a')\nput('t', 9); os.kill(os.getpid(), 9)"
    run(job, script, status=-signal.SIGKILL)
    job.iolens("recover")
    assert written(job) == {"a": 3, "t": 9}


@pytest.mark.parametrize("mover", ["os.rename('t', 'a')", "sh('mv t a')"])
def test_a_trace_goes_with_its_file(job, mover):
    run(job, f"put('t', 5); {mover}", env={"IOLENS_TRACE": "1"})
    job.iolens("darshan", job.log(), "-o", converted := job.root / "traced.darshan")
    assert f"{job.data}/t\n" not in job.iolens("parse", converted).stdout.replace("\t", "\n")


def test_the_files_of_all_ranks_follow_a_folder_that_one_of_them_renames(job):
    (job.data / "t").mkdir()
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}
    for rank in 2, 1, 0:
        script = f"put('t/own{rank}', 5); open('t/all', 'a').write('x')"
        script += "; os.rename('t', 'a')" * (rank == 0)
        run(job, script, env={**step, "SLURM_PROCID": str(rank)})
    assert written(job) == {"a/own0": 5, "a/own1": 5, "a/own2": 5, "a/all": 3}


def test_a_secret_in_a_temporary_name_is_masked(job):
    secret = "hunter2-Zq81xW4mPe"
    run(
        job,
        "name = os.environ['HF_TOKEN']; sh(f'echo > t{name}'); os.rename('t' + name, 'a')",
        env={"HF_TOKEN": secret},
    )
    assert written(job) == {"a": 1}
    assert not any(secret.encode() in plain for _, plain in sections(job.log().read_bytes()))
