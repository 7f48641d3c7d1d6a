"""No secret reaches a log, whoever writes that, nor what is made of a log that has one.

The rules themselves are tested in formats/secrets. The commands here only get made-up secrets.
"""

import json
import signal
import sys

import pytest

from support.darshan_forge import with_every_module
from support.life import run_after_mounting, writes
from support.log_bytes import sealed, section, sections
from support.mpi import need_mpi
from support.process import wait_until

# No rule knows it: only its variable's name tells what it is.
SECRET = "Zq9xW7vK2m"
ENV = {"MY_TOKEN": SECRET}
PYTHON = [sys.executable, "-IS", "-c"]
# The shell never has the variable in its own environment, and its command line has no name for it.
EXPORT = 'export MY_TOKEN="$(cat ../token)"'


@pytest.fixture(autouse=True)
def token(job):
    (job.root / "token").write_text(SECRET)


def assert_clean(job, *secrets):
    """Readers mask too, so only the bytes tell what the logs hold."""
    logs = job.all_logs()
    assert logs
    for log in logs:
        plain = b"".join(plain for _, plain in sections(log.read_bytes())) + log.name.encode()
        assert [secret for secret in (SECRET, *secrets) if secret.encode() in plain] == []


def written(job, name):
    """The bytes that were written to a file, by a shell that may or may not use a stream."""
    layers = [job.files(layer).get(name, {}) for layer in ("posix", "stdio")]
    return sum(counters.get("bytes_written", 0) for counters in layers)


def test_a_command_keeps_all_but_its_secrets(job):
    typed = "curl -u ada:hunter1 https://bo:hunter2@h.invalid/?sig=hunter3 --tokenizer gpt2"
    job.calls("open a", "write 1", "--", *typed.split(), f"x{SECRET}", env=ENV)
    assert_clean(job, "hunter")
    shown = job.summary()["job"]["command"].replace("'", "")
    kept = "curl -u ada:*** https://bo:***@h.invalid/?sig=*** --tokenizer gpt2 x***"
    assert shown.endswith(f" -- {kept}")


@pytest.mark.parametrize("argument", [SECRET, "https://a:Zq9xW7hunter@h.invalid"])
def test_a_secret_that_the_end_of_a_long_command_cuts_is_masked(job, argument):
    start = [str(job.build("calls")), "open a", "write 1", "--"]
    padding = "x" * (8192 - len(" ".join(start)) - 2 - argument.index("Zq9") - 6)
    job.run([*start, padding, argument], env=ENV)
    assert_clean(job, "Zq9")
    assert job.summary()["job"]["command"].rstrip("'").endswith("***")


def test_files_that_differ_only_in_a_secret_share_a_record_and_their_traces(job):
    steps = ["open o?token=hunter1", "write 10", "close", "open o?token=hunter2", "2* write 5"]
    steps += ["close", "open o?token=hunter2&x=1", "write 7", "close", "open p", "write 1"]
    job.calls(*steps, env={"IOLENS_TRACE": "1"})
    assert_clean(job, "hunter")
    assert writes(job) == {"o?token=***": (3, 20), "o?token=***&x=1": (1, 7), "p": (1, 1)}
    assert job.summary()["layers"]["posix"]["bytes_written"] == 28


def test_names_of_every_layer_are_masked(job):
    code = f"""if True:
        import ctypes, os, h5py
        name = os.environ["MY_TOKEN"]
        os.path.exists("https://ada:hunter1@h.invalid/" + name)
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fclose(ctypes.c_void_p(libc.fopen(b"s-" + name.encode(), b"w")))
        os.rename("s-" + name, "renamed")
        with h5py.File("out.h5", "w") as file:
            file.create_dataset(name + "/x", (8,), "i1")[2:6] = 1
        assert name == {SECRET!r}
    """
    job.run([sys.executable, "-c", code], env={**ENV, "IOLENS_TRACE": "1"})
    assert_clean(job, "hunter")
    assert job.files()["https:/ada:***@h.invalid/***"]["failed_lookups"] == 1
    assert job.files("stdio")["s-***"]["opens"] == 1
    assert job.files("hdf5")["out.h5:/***/x"]["bytes_written"] == 4


def test_a_mount_is_masked(job):
    (job.data / SECRET).mkdir()
    argv = [job.build("calls"), f"open {SECRET}/a", "write 1"]
    run_after_mounting(job, f"mount -t tmpfs none {SECRET}", argv, env=ENV)
    assert_clean(job)
    assert f"{job.data}/***" in [mount["path"] for mount in job.summary()["job"]["mounts"]]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_secret_that_a_script_exports_is_masked_in_all_its_processes(job, shell):
    # The early ones have been compacted by the time that any process has the variable.
    early = 'for n in $(seq 20); do (echo 1 >>"early-$(cat ../token)"); done'
    late = f'{EXPORT}; echo 22 >"own-$MY_TOKEN"; env -i true; true'
    job.run([shell, "-c", f"{early}; {late}"])
    assert_clean(job)
    assert (written(job, "early-***"), written(job, "own-***")) == (40, 3)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_secret_that_a_script_exports_just_before_exec_is_masked(job, shell):
    job.run([shell, "-c", f'{EXPORT}; echo 22 >"own-$MY_TOKEN"; exec true'])
    assert_clean(job)
    assert written(job, "own-***") == 3


@pytest.mark.parametrize("way", ["os.putenv(b'MY_TOKEN', name)", "libc.putenv(entry)"])
def test_a_secret_that_a_killed_program_had_set_itself_is_masked(job, way):
    code = f"""if True:
        import ctypes, os
        name = open("../token", "rb").read()
        libc, entry = ctypes.CDLL(None), b"MY_TOKEN=" + name
        {way}
        os.write(os.open(name, os.O_WRONLY | os.O_CREAT), b"abc")
        os.kill(os.getpid(), 9)
    """
    job.iolens("run", "--", *PYTHON, code, status=-signal.SIGKILL)
    assert_clean(job)
    assert writes(job) == {"***": (1, 3)}


def test_top_a_snapshot_and_recover_mask_without_the_jobs_environment(job):
    code = """if True:
        import os
        name = os.environ["MY_TOKEN"]
        os.write(os.open(name, os.O_WRONLY | os.O_CREAT), b"abc")
        os.mkfifo(name + ".fifo")
        print(flush=True)
        os.open(name + ".fifo", os.O_RDONLY)
    """
    unused = "Unused7Pw"
    with job.start([*PYTHON, code, SECRET], env={**ENV, "DB_PASSWORD": unused}) as process:
        process.read_line()

        def view():
            jobs = json.loads(job.iolens("top", "--json", "--interval", "0.2").stdout)["jobs"]
            return jobs[0]["unfinished_calls"] and jobs[0]

        assert SECRET not in str(wait_until(view))
        job.iolens("snapshot")
        assert_clean(job)
        process.kill_group()
    for path in job.spool_files():
        with path.open("rb") as sparse:
            assert unused.encode() not in sparse.read(1 << 20)
    job.iolens("recover")
    assert_clean(job)
    assert writes(job) == {"***": (1, 3)}


def test_a_reduction_masks_what_the_ranks_wrapper_exported(job):
    mpi = need_mpi("openmpi")
    program = job.build("calls", mpi)
    script = f'{EXPORT}; echo 1 >"own-$MY_TOKEN"; "$0" "open $MY_TOKEN" "write 5"; true'
    job.run([*mpi.launcher(2), "sh", "-c", script, program])
    assert_clean(job)
    assert (writes(job)["***"], written(job, "own-***")) == ((2, 10), 4)


def test_variables_that_hold_no_secret_leave_names_readable(job):
    env = {"TOKENIZERS_PARALLELISM": "false", "API_KEY_FILE": "Keys2026", "KEY": "train"}
    env["GOOGLE_APPLICATION_CREDENTIALS"] = f"{job.data}/false-Keys2026-train"
    job.calls("open false-Keys2026-train", "write 1", env=env)
    assert writes(job) == {"false-Keys2026-train": (1, 1)}


def all_that_is_made_of(job, log):
    out = job.root / "out"
    text = job.iolens("summary", "--json", "--files", log).stdout
    text += job.iolens("parse", "--all", log).stdout + job.iolens("diagnose", log).stdout
    text += job.iolens("jobs", "--json", log.parent).stdout
    job.iolens("report", log, "-o", out.with_suffix(".html"))
    job.iolens("export", log, "-f", "csv", "-o", out)
    files = [out.with_suffix(".html"), *out.iterdir()]
    converted = job.darshan(log)
    return text + "".join(path.read_text() for path in files) + str(vars(converted))


def test_a_log_of_an_earlier_release_is_masked_as_it_is_read(job):
    steps = ["open o?tokex=hunter1", "write 10", "close", "open o?tokex=hunter2", "write 5"]
    job.calls(*steps, "--", "-x", "ada:hunter3", env={"IOLENS_TRACE": "1"})
    parts = sections(job.log().read_bytes())
    old = [(tag, it.replace(b"tokex", b"token").replace(b"\2-x", b"\2-u")) for tag, it in parts]
    job.log().write_bytes(sealed(b"".join(section(*part) for part in old)))
    assert "hunter" not in all_that_is_made_of(job, job.log())
    assert writes(job) == {"o?token=***": (2, 15)}


def test_a_darshan_log_is_masked_as_it_is_read(job):
    forge, plain, path = with_every_module("3.41", "<", 0), job.root / "a", job.logs / "b.darshan"
    plain.write_bytes(forge.pack())
    forge.names |= {1: b"/d/o?sig=hunter1", 2: b"/d/o?sig=hunter2", 3: b"/d/hunter3/x"}
    regions = forge.regions()
    regions[0][0] = regions[0][0].replace(b"./app", b"./app --pass hunter3 https://a:hunter4@h")
    job.logs.mkdir()
    path.write_bytes(forge.pack(regions))
    assert "hunter" not in all_that_is_made_of(job, path)
    assert {"/d/o?sig=***", "/d/***/x"} <= set(job.files(log=path))
    masked, before = (job.files(log=log).values() for log in (path, plain))
    assert sum(it["writes"] for it in masked) == sum(it["writes"] for it in before) > 0
