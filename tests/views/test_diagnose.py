"""`iolens diagnose` on real programs with a fault planted and mended, and on Darshan's samples.

The faults of several ranks and of Lustre are in tools/cli/tests/diagnose.rs. `gpu-starved`,
`gds-fallback` and `unseen-io` are checked where their programs run: in test_gpu_use.py,
test_cufile.py and test_unseen.py.
"""

import json
import time
from signal import SIGKILL, SIGTERM

import pytest

from support import cuda, tools
from support.darshan_samples import packaged, sample
from support.expected import MIB

# Each fault, and the name that its evidence must hold.
FAULTS = {
    "small-reads": "in",
    "small-writes": "out",
    "random-access": "in",
    "misaligned": "out",
    "frequent-sync": "out",
    "many-small-files": "samples",
    "failed-lookups": "ready",
    "metadata-bound": "in",
    "repeated-reads": "in",
}


def warnings(findings):
    return [code for code, finding in findings.items() if finding["severity"] != "note"]


def run_fault(job, code, form):
    (job.data / "in").write_bytes(bytes(16 * MIB))
    job.run([job.build("faults"), code, form])
    return job.findings()


@pytest.mark.parametrize("code", FAULTS)
def test_a_planted_fault_is_named_with_its_file(job, code):
    finding = run_fault(job, code, "planted")[code]
    assert finding["files"][0] == str(job.data / FAULTS[code])
    assert f"/{FAULTS[code]}:" in finding["evidence"]
    assert 0 < finding["seconds_at_stake"] <= job.summary()["job"]["run_time_s"]
    assert finding["advice"]
    assert f". {code} ({finding['severity']}): " in job.iolens("diagnose", job.log()).stdout


@pytest.mark.parametrize("code", FAULTS)
def test_a_mended_fault_is_not_named(job, code):
    assert code not in run_fault(job, code, "mended")


def test_small_writes_warn_and_end_the_summary(job):
    findings = run_fault(job, "small-writes", "planted")
    assert warnings(findings) == ["small-writes"]
    assert findings["small-writes"]["figures"] == {"files": 1, "calls": 98304, "bytes": 6 * MIB}
    assert "\n1. small-writes" in job.iolens("summary").stdout.split("\n\n")[-1]


@pytest.mark.parametrize(
    "script",
    [
        ["open a", f"64* write {MIB}", "fsync", "seek 0", f"64* read {MIB}", "close"],
        ["open a", "150* write 10", "sleep 1500"],
    ],
    ids=["nothing-but-large-calls", "a-little-sloppy-io"],
)
def test_a_healthy_job_gets_no_warning(job, script):
    job.calls(*script)
    assert warnings(job.findings()) == []


def test_a_mapped_file_that_took_no_fault_is_no_finding(job):
    (job.data / "a").write_bytes(bytes(2 * MIB))
    job.calls("open a", f"mmap {2 * MIB}")
    assert not {"unseen-io", "page-faults"} & set(job.findings())


@pytest.fixture
def copies(job):
    """The start of a command that makes copies, each of which takes 2 ms on the stand-in driver."""
    job.env.update(cuda.environment(), STANDIN_CUDA_DELAY_US="2000")
    return [cuda.compiled("scenes", "scenes.c", *cuda.flags(), "-ldl"), "copies"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (["pin"] + ["64"] * 200, ["small-transfers"]),
        (["pin", "12800"], []),
        ([str(2 * MIB)] * 100, ["pageable-transfers"]),
        (["pin"] + [str(2 * MIB)] * 100, []),
    ],
    ids=["small", "gathered", "pageable", "pinned"],
)
def test_copies_are_blamed_until_they_are_gathered_and_pinned(job, copies, script, expected):
    job.run([*copies, *script])
    assert list(job.findings()) == expected


def test_a_call_that_hangs_until_the_job_is_ended_is_stuck(job, copies):
    argv = [tools.command(), "run", "--", *copies, "7"]
    with job.start(argv, preload=False, env={"STANDIN_CUDA_HANG": "7"}) as process:
        assert process.read_line().strip() == "hanging"
        time.sleep(0.5)
        process.signal(SIGTERM)
        process.wait()
    assert job.findings()["stuck-io"]["seconds_at_stake"] >= 0.5


def test_a_job_that_is_killed_between_calls_is_not_stuck(job, copies):
    job.iolens("run", "--", *copies, "7", "kill", status=-SIGKILL)
    assert job.findings() == {}


def test_the_slow_target_of_darshans_sample_is_named_before_the_ranks_that_it_held_up(job):
    findings = job.findings(sample("sample-badost"))
    assert list(findings)[:2] == ["ost-imbalance", "rank-imbalance"]
    assert findings["ost-imbalance"]["targets"] == [14]
    assert "target 14 " in findings["ost-imbalance"]["title"]
    assert findings["rank-imbalance"]["explained_by"] == ["ost-imbalance"]


def test_no_target_is_named_in_darshans_sample_with_good_ones(job):
    findings = job.findings(sample("sample-goodost"))
    assert not any(finding["targets"] for finding in findings.values())


def test_every_sample_fits_a_screen_and_has_no_more_at_stake_than_its_run(job):
    logs = packaged()
    assert logs
    for log in logs:
        lines = job.iolens("summary", log).stdout.splitlines()[1:]
        assert len(lines) < 50, log
        assert max(map(len, lines)) <= 100, log
        summary = json.loads(job.iolens("summary", "--json", log).stdout)
        assert summary["darshan"]["modules"]
        for finding in summary["findings"]:
            assert finding["seconds_at_stake"] <= summary["job"]["run_time_s"], log
