"""Seeded sequences of calls, against a model: every counter that does not depend on timing."""

import json
import sys
from collections import Counter

import pytest

from support.figures import Figures
from support.model import Model
from support.workloads import SOURCES


def commonest(values):
    return sorted(map(list, values.items()), key=lambda pair: (-pair[1], -pair[0]))


@pytest.mark.parametrize("seed", range(12))
def test_random_calls_count_as_in_the_model(job, seed):
    (job.data / "d/e").mkdir(parents=True)
    block = job.data.stat().st_blksize
    # Short runs show a wrong highest offset, which later calls would cover up.
    model = Model(seed, 60 if seed % 2 else 1500, block)
    calls = json.dumps(model.process.calls).encode()
    job.run([sys.executable, "-ISB", SOURCES / "replay.py"], stdin=calls)
    figures, converted = Figures(job), job.darshan()
    records = {
        (record["layer"], record["name"].removeprefix(f"{job.data}/")): record
        for record in figures.summary["files"]
        if record["name"].startswith(f"{job.data}/")
    }
    assert records.keys() == model.tallies.keys()
    for (layer, name), tally in model.tallies.items():
        record = records[layer, name]
        counted = Counter(
            {key: n for key, n in record["counters"].items() if not key.endswith(("_s", "_size"))}
        )
        constants = {key: counted.pop(key, 0) for key in ("mode", "file_alignment")}
        counted.pop("memory_alignment", None)
        assert dict(counted) == dict(+tally.counters), name
        assert record["sizes"] == commonest(tally.sizes), name
        assert record["strides"] == commonest(tally.strides), name
        if layer == "posix" and tally.sizes:
            assert constants == {"mode": 0o640, "file_alignment": block}
            for what, values in (("ACCESS", tally.sizes), ("STRIDE", tally.strides)):
                theirs = converted.record(name).commonest(what)
                assert list(map(list, theirs)) == commonest(values)[:4]
