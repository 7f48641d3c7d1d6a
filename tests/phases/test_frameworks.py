"""The phases of real frameworks, against the timers of the loops themselves."""

import json

import pytest

from support import frameworks
from support.phases import SCRIPTS, phases, where

pytestmark = pytest.mark.frameworks
SCRIPT = SCRIPTS / "frameworks.py"


def run(job, loop):
    """The seconds that a loop has measured in each of its phases."""
    job.env["HF_HUB_OFFLINE"] = "1"
    result = job.iolens("run", "--", frameworks.python(), SCRIPT, loop, timeout=400)
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("loop", ["pytorch", "hugging_face", "orbax", "tf_data"])
def test_each_phase_is_near_the_loop_s_own_figure(job, loop):
    measured, found = run(job, loop), phases(job)
    sampled = {name: found[name]["seconds"] for name in measured}
    print(measured, sampled)
    assert sampled == pytest.approx(measured, rel=0.3, abs=0.5)
    assert found["input" if "input" in measured else "imports"]["where"].startswith(f"{SCRIPT}:")
    findings = job.findings()
    assert not {"many-small-files", "failed-lookups"} & set(findings)
    if loop == "pytorch":
        assert findings["checkpoint-stall"]["where"] == where(SCRIPT, "# checkpoint")
        assert findings["checkpoint-stall"]["figures"]["checkpoints"] == 8


def test_an_asynchronous_checkpoint_raises_no_warning(job):
    run(job, "pytorch-async")
    assert phases(job)["checkpoint"]["period_s"] > 1
    assert job.findings().get("checkpoint-stall", {"severity": "note"})["severity"] == "note"
