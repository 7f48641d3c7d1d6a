"""On a real GPU, the first warning names the planted cause of a training loop's waiting."""

import sys
from pathlib import Path

import pytest

from support import real_gpu, tools, training


@pytest.mark.parametrize("scene", [*training.CAUSES, *training.HEALTHY])
def test_the_first_warning_is_the_planted_cause(job, scene):
    real_gpu.need_gpu()
    for module in ("torch", "PIL"):
        real_gpu.need_module(module)
    kind = job.run(["stat", "-f", "-c", "%T", "."], preload=False).stdout.strip()
    if kind == "tmpfs" and scene in ("page-faults", "slow-imports"):
        pytest.skip("tmpfs has no storage to wait for; give pytest a --basetemp on a disk")
    with real_gpu.using(job, alone=True):
        places = {"iolens": tools.command(), "python": Path(sys.executable), "folder": job.data}
        outcome = training.train(scene, **places, env=job.env, device="cuda")
    assert outcome.names_the_cause, outcome
