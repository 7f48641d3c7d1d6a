"""The phases and lines that the helper finds in a Python's stacks, and its right to read them."""

import os
import re
import shutil
import signal
import sys

import pytest

from support import tools
from support.phases import SCRIPTS, phases, where

# Its file calls give the library occasions to answer the helper.
BUSY = "import os, time\nfor _ in range(30): time.sleep(0.04); open('out', 'w').write('x')\n"
PRCTL = "import ctypes; prctl = ctypes.CDLL(None).prctl\n"
CHOOSE = PRCTL + "prctl(0x59616D61, 1, 0, 0, 0)\n"
HIDE = PRCTL + "prctl(4, 0, 0, 0, 0)\n"


def test_a_hand_written_loop_has_its_phases_and_a_finding_its_line(job):
    script = SCRIPTS / "loop.py"
    job.iolens("run", "--", sys.executable, script)
    found = phases(job)
    # A queue for 0.8 s, and a future and a pipe for 0.4 s each.
    assert 1.25 < found["input"]["seconds"] < job.summary()["job"]["run_time_s"] - 2
    assert found["input"]["where"] == where(script, "# queue")
    assert (found["checkpoint"]["count"], found["checkpoint"]["source"]) == (2, "sampled")
    findings = job.findings()
    assert findings["checkpoint-stall"]["where"] == where(script, "# checkpoint")
    assert findings["small-writes"]["where"] == where(script, "# small writes")
    assert where(script, "# small writes") in findings["small-writes"]["evidence"]
    assert "A-VALUE" not in str(job.summary())
    assert job.summary()["python_unread"] == []


def test_the_samples_outlive_a_kill(job):
    code = "import os, queue\nopen('out', 'w').write('x')\n"
    code += "try: queue.Queue().get(timeout=1.5)\nfinally: os.kill(os.getpid(), 9)"
    job.iolens("run", "--", sys.executable, "-c", code, status=-signal.SIGKILL)
    assert phases(job)["input"]["seconds"] > 0.3


def import_from(job, folder, body):
    """Writes a script that imports 150 packages, and returns the command that runs it."""
    for number in range(150):
        (job.data / folder / f"m{number}").mkdir(parents=True)
        (job.data / folder / f"m{number}" / "__init__.py").write_text(body)
    script = job.data / "main.py"
    script.write_text("for number in range(150):\n    __import__(f'm{number}')\n")
    job.env["PYTHONPATH"] = str(job.data / folder)
    return [sys.executable, script]


@pytest.mark.parametrize("has_helper", [True, False])
def test_imports_from_slow_storage_are_one_finding(job, has_helper):
    argv = import_from(job, "far/site-packages", "")
    slow = job.build("slow_names", flags=["-shared", "-fPIC", "-ldl"])
    if has_helper:
        job.iolens("run", "--", *argv, env={"LD_PRELOAD": str(slow)})
    else:
        job.run(argv, env={"LD_PRELOAD": f"{tools.library()}:{slow}"})
    findings = job.findings()
    assert not {"many-small-files", "failed-lookups", "metadata-bound"} & set(findings)
    assert findings["slow-imports"]["severity"] != "note"
    assert findings["slow-imports"]["where"] == (f"{argv[1]}:2" if has_helper else None)


def test_imports_that_only_compute_are_a_note(job):
    spin = "import time\nend = time.time() + 0.012\nwhile time.time() < end: pass"
    job.iolens("run", "--", *import_from(job, "site-packages", spin))
    finding = job.findings()["slow-imports"]
    assert (finding["severity"], "importtime" in finding["advice"]) == ("note", True)


def assert_unread(job, result, reason):
    assert result.stdout == "done\n"
    assert job.summary()["python_unread"] == [{"reason": reason, "ranks": [0]}]
    assert "Python's stacks could not be read" in result.stderr
    assert job.files()["out"]["bytes_written"] == 30


def doctor(job, python, before=()):
    """What `iolens doctor` says of a Python that this shell command starts."""
    wrapper = job.root / "bin" / "python3"
    wrapper.parent.mkdir()
    wrapper.write_text(f"#!/bin/sh\n{python}\n")
    wrapper.chmod(0o755)
    env = {"PATH": f"{wrapper.parent}:{job.env['PATH']}"}
    argv = [*before, tools.command(), "doctor"]
    said = job.run(argv, preload=False, env=env, status=None, may_warn=True).stdout
    return re.search(r"^Python +(.*)", said, re.MULTILINE)[1]


def test_the_doctor_reads_a_python_s_stack(job):
    assert doctor(job, f'exec {sys.executable} "$@"').startswith("ok")


def test_a_python_that_may_not_be_read_runs_and_the_log_and_the_doctor_say_so(job):
    # A process that is not dumpable can be read only with this capability.
    drop = [tools.need("setpriv"), "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    argv = [tools.command(), "run", "--", sys.executable, "-c", f"{HIDE}{BUSY}print('done')"]
    assert_unread(job, job.run([*drop, *argv], preload=False, may_warn=True), "forbidden")
    assert "does not let" in doctor(job, f'exec {sys.executable} -c "{HIDE}$2"', drop)


def test_a_python_of_an_unknown_kind_runs_and_the_log_and_the_doctor_say_so(job):
    python = shutil.copy(tools.need("bash"), job.root / "python3.99")
    loop = "for _ in {1..30}; do cat in >out; sleep 0.04; done; echo done"
    (job.data / "in").write_text("x")
    result = job.iolens("run", "--", python, "-c", loop)
    assert_unread(job, result, "unknown_version")
    assert "does not know" in doctor(job, f"exec {python} -c 'echo $$; read'")


@pytest.fixture
def unshare(job):
    """What starts a command in a PID namespace of its own."""
    argv = [tools.need("unshare"), "--user", "--map-current-user", "--pid", "--fork"]
    if job.run([*argv, "true"], preload=False, status=None).status != 0:
        tools.lacking("user namespaces are forbidden here")
    return argv


def test_a_python_in_a_container_that_the_job_starts_is_read(job, unshare):
    code = f"{BUSY}import queue\ntry: queue.Queue().get(timeout=0.8)\nexcept queue.Empty: pass"
    job.iolens("run", "--", *unshare, sys.executable, "-c", code)
    assert (phases(job)["input"]["where"], job.summary()["python_unread"]) == ("<string>:4", [])


def test_a_python_in_a_container_that_the_helper_cannot_see_runs_and_the_log_says_so(job, unshare):
    inside = ["env", f"LD_PRELOAD={tools.library()}", sys.executable, "-c", f"{BUSY}print('done')"]
    with job.start([tools.command(), "sample"], preload=False) as helper:
        assert job.run([*unshare, *inside], preload=False).stdout == "done\n"
        helper.signal(signal.SIGTERM)
        helper.wait()
    assert job.summary()["python_unread"] == [{"reason": "out_of_sight", "ranks": [0]}]


def under_yama(job, scope):
    """Makes iolens take this for the kernel's `ptrace_scope`."""
    folder = job.root / "system/proc/sys/kernel/yama"
    folder.mkdir(parents=True)
    (folder / "ptrace_scope").write_text(f"{scope}\n")
    job.env["IOLENS_SYSTEM_ROOT"] = str(job.root / "system")


def named_readers(job, code):
    """Whom each process of a job has named, in order, with `helper` for the helper's id."""
    trace = job.root / "trace"
    strace = [tools.need("strace"), "-f", "--seccomp-bpf", "-e", "prctl,execve", "-o", trace]
    argv = [*strace, tools.command(), "run", "--", sys.executable, "-c", code]
    job.run(argv, preload=False, may_warn=True)
    helper = re.search(r'^(\d+) +execve.*"sample"', trace.read_text(), re.MULTILINE)[1]
    named = {}
    for pid, whom in re.findall(r"(\d+) +prctl\(PR_SET_PTRACER, (\w+)", trace.read_text()):
        named.setdefault(pid, []).append("helper" if whom == helper else whom)
    return list(named.values())


def test_under_yama_each_process_names_the_helper_and_nobody_else(job):
    under_yama(job, 1)
    code = f"{BUSY}if os.fork(): os.wait()\nelse: open('out', 'w').write('x')"
    assert named_readers(job, code) == [["helper"], ["helper"]]


def test_a_job_s_own_choice_of_a_reader_stands_even_after_an_exec(job):
    under_yama(job, 1)
    code = f"{CHOOSE}import os, sys\nos.execv(sys.executable, [sys.executable, '-c', {BUSY!r}])"
    assert named_readers(job, code) in ([["1"]], [["helper", "1"]])


def test_nobody_is_named_where_that_would_not_help_and_the_doctor_says_why(job):
    under_yama(job, 3)
    assert named_readers(job, BUSY) == []
    assert "ptrace_scope is 3" in doctor(job, f'exec {sys.executable} "$@"')
