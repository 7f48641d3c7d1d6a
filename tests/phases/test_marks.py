"""The phases that a program marks, in C and in Python, and the Python module's reading of logs."""

import csv
import json
import os
import signal
import sys
import time

import pytest

from support import tools
from support.phases import phases, where
from support.workloads import SOURCES

PARTS = [
    "compute",
    "gpu",
    "files",
    "page_faults",
    "network",
    "peers",
    "workers",
    "cpu_queue",
    "other",
]
EXPORTS = "import ctypes; library = ctypes.CDLL(None); "


@pytest.fixture
def python(job):
    """Runs code in a Python that has the module, and finds the command on PATH."""
    job.env["PYTHONPATH"] = str(tools.ROOT / "python")
    job.env["PYTHONDONTWRITEBYTECODE"] = "1"
    job.env["PATH"] = f"{tools.command().parent}:{job.env['PATH']}"

    def run(code, **options):
        (job.data / "script.py").write_text(f"import iolens\n{code}")
        return job.run([sys.executable, job.data / "script.py"], **options)

    return run


def figures(phase):
    return phase["count"], phase["bytes_read"], phase["bytes_written"]


@pytest.mark.parametrize("flags", [[], ["-no-pie", "-fno-pic"]], ids=["pie", "fixed"])
def test_phases_that_take_turns_within_a_time_bin_get_their_own_bytes(job, flags):
    job.run([job.build("marks", flags=["-ldl", *flags])])
    found = phases(job)
    assert {name: figures(phase) for name, phase in found.items() if name != "thread"} == {
        "all": (1, 30_000, 3_000_007),
        "store": (3000, 0, 3_000_000),
        "fetch": (3000, 30_000, 0),
        "rest": (1, 0, 0),
        "deep": (253, 0, 0),
    }
    assert 0.3 <= found["rest"]["seconds"] < found["all"]["seconds"]
    assert found["rest"]["where"] == where(SOURCES / "marks.c", '"rest"')
    assert [name for name, phase in found.items() if phase["unfinished"]] == ["thread"]
    for phase in found.values():
        parts = [phase["time"][f"{part}_s"] for part in PARTS]
        assert sum(parts) == pytest.approx(phase["seconds"], abs=1e-6)
    assert found["rest"]["time"]["files_s"] == 0
    assert found["rest"]["time"]["compute_s"] < 0.1
    read_time = job.files()["data"]["read_time_s"]
    assert found["fetch"]["time"]["files_s"] == pytest.approx(read_time, rel=0.01)
    screen = job.iolens("summary").stdout
    assert any(line.startswith("store") and "3,000" in line for line in screen.splitlines())
    rows = csv.DictReader(job.iolens("export", "-t", "phases").stdout.splitlines())
    assert {row["name"]: int(row["count"]) for row in rows}["fetch"] == 3000
    rows = csv.DictReader(job.iolens("export", "-t", "phase_timeline").stdout.splitlines())
    in_bins = sum(float(row["time_s"]) for row in rows if row["name"] == "rest")
    assert in_bins == pytest.approx(found["rest"]["seconds"])


def test_without_the_library_or_with_it_disabled_the_marks_do_nothing(job, python):
    for options in ({"preload": False}, {"env": {"IOLENS_DISABLE": "1"}}):
        job.run([job.build("marks", flags=["-ldl"])], **options)
        assert python("with iolens.phase('a'): print('ran')", **options).stdout == "ran\n"
    assert job.all_logs() == []


def test_a_phase_that_a_kill_ends_lasts_until_the_kill(job):
    argv = [tools.command(), "run", "--", job.build("marks", flags=["-ldl"]), "hang"]
    with job.start(argv, preload=False) as running:
        pid = int(running.read_line())
        time.sleep(0.5)
        os.kill(pid, signal.SIGKILL)
        running.wait()
    found = phases(job)
    assert (found["hang"]["unfinished"], found["all"]["unfinished"]) == (1, 1)
    assert found["all"]["bytes_written"] == 3_000_007
    assert 0.5 <= found["hang"]["seconds"] <= found["all"]["seconds"] - 0.3


def test_the_phases_of_all_ranks_are_reduced(job, any_mpi):
    source = SOURCES / "marked_ranks.c"
    job.run([*any_mpi.launcher(3), job.build(source.stem, any_mpi, flags=["-ldl"])])
    phase = phases(job)["store"]
    assert (phase["ranks"], phase["bytes_written"]) == (3, 600)
    rows = csv.DictReader(job.iolens("export", "-t", "phases").stdout.splitlines())
    assert [(row["rank"], row["count"]) for row in rows] == [("0", "1"), ("1", "2"), ("2", "3")]


def test_python_s_phases_end_at_an_exception_and_in_any_order(job, python):
    python(
        """
import asyncio, os, pathlib
def write(size): pathlib.Path("out").write_bytes(bytes(size))
try:
    with iolens.phase("fails é"):
        write(1)
        raise KeyError
except KeyError:
    write(10)
@iolens.phase("decorated")
def decorated(size):
    write(size)
    return size
assert decorated(100) + decorated(size=200) == 300
first, second = asyncio.Event(), asyncio.Event()
@iolens.phase("early")
async def early():
    await first.wait()
async def late():
    with iolens.phase("late"):
        first.set()
        await second.wait()
        write(1000)
async def main():
    one, other = asyncio.create_task(early()), asyncio.create_task(late())
    await one
    second.set()
    await other
asyncio.run(main())
"""
    )
    found = phases(job)
    written = {name: (phase["count"], phase["bytes_written"]) for name, phase in found.items()}
    assert written == {"fails é": (1, 1), "decorated": (2, 300), "early": (1, 0), "late": (1, 1000)}
    assert found["late"]["where"] == where(job.data / "script.py", '"late"')


def test_a_phase_has_the_bytes_of_the_workers_that_run_during_it(job, python):
    (job.data / "in").write_bytes(bytes(5000))
    python(
        """
import subprocess, time
with iolens.phase("epoch"):
    time.sleep(0.25)
    subprocess.run(["head", "-c", "5000", "in"], stdout=subprocess.DEVNULL)
    time.sleep(0.25)
"""
    )
    assert phases(job)["epoch"]["bytes_read"] == 5000


def test_names_beyond_the_limit_are_pooled(job, python):
    python("for step in range(1000):\n    with iolens.phase(f'step {step}'): pass")
    found = phases(job)
    assert (len(found), found["(other phases)"]["count"]) == (257, 744)


def test_a_secret_in_a_name_does_not_reach_the_log(job, python):
    token = "q7Zp2Lw9Xc4Vb8Nm"
    python(f"with iolens.phase('get {token}'): pass", env={"API_TOKEN": token})
    assert token not in json.dumps(phases(job))
    assert token.encode() not in job.log().read_bytes()


def test_a_caller_without_the_header_finds_the_functions_and_may_pass_anything(job, python):
    calls = "library.iolens_phase_begin({}); library.iolens_phase_end(); "
    python(EXPORTS + calls.format("None") + calls.format("'é'.encode() * 9999"))
    assert set(phases(job)) == {"", "é" * 256}


def test_a_bad_name_is_refused_with_or_without_the_library(python):
    for name, error in [("7", "TypeError"), ("''", "ValueError"), (r"'a\0'", "ValueError")]:
        failed = python(f"iolens.phase({name})", preload=False, status=1)
        assert f"{error}: the name of a phase" in failed.stderr


def test_the_module_reads_a_log_by_default_by_path_and_by_id(job, python):
    python("open('out', 'wb').write(bytes(123))")
    read = python(
        f"""
import json, pathlib
log = iolens.read()
for other in pathlib.Path({str(job.log())!r}), int(log.summary["job"]["id"]):
    assert iolens.read(other).summary == log.summary
files = log.table("files")
print(json.dumps([log.summary, log.findings, type(files).__name__, files.to_pylist()]))
""",
        preload=False,
    )
    summary, findings, kind, files = json.loads(read.stdout)
    assert summary == json.loads(job.iolens("summary", "--json").stdout)
    assert (findings, kind) == (list(job.findings().values()), "Table")
    assert [row["bytes_written"] for row in files if row["name"] == f"{job.data}/out"] == [123]


def test_the_module_says_what_is_wrong(job, python):
    python("open('out', 'w').write('no log')")
    for code, words in [
        ("iolens.read('absent.iolens')", "absent.iolens"),
        ("iolens.read('out')", "not an iolens"),
        ("iolens.read().table('filez')", "files"),
        ("import os; os.environ['PATH'] = ''; iolens.read()", "install iolens"),
        ("import sys; sys.modules['pyarrow'] = None; iolens.read().table('files')", "pip install"),
    ]:
        said = python(code, preload=False, status=1).stderr
        assert words in said.rpartition("Error: ")[2], said
