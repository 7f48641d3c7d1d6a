"""The helper's step gets all of a job's GPUs on each node. Slurm is real, the GPUs are not."""

import pytest

from support.slurm import Cluster, User
from support.steps import srun


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm"), gpus=True) as cluster:
        yield cluster


# Prints the task's node, and the GPUs of the helper whose tag and node are the task's.
TASK = r"""
[ "$SLURM_LOCALID" = 0 ] || exit 0
helper="[s]ample.--remote.--run.$(printf %u 0x$IOLENS_RUN)"
for line in $(grep -las "$helper" /proc/[0-9]*/cmdline); do
    tr '\0' '\n' <"${line%/*}/environ" >"seen.$SLURMD_NODENAME" 2>/dev/null
    if grep -qx "SLURMD_NODENAME=$SLURMD_NODENAME" "seen.$SLURMD_NODENAME"; then
        echo "$SLURMD_NODENAME" "$(sed -n 's/^CUDA_VISIBLE_DEVICES=//p' "seen.$SLURMD_NODENAME")"
    fi
done
"""


@pytest.mark.parametrize(
    ("allocation", "step", "expected"),
    [
        ("-N2 -n8 --gpus-per-task=1", "", [4, 4]),
        ("-N2 --gpus=8", "-N1 -n1 --gpus=1", [4]),
        ("-N2 --gpus=5", "", [1, 4]),
    ],
)
def test_the_helper_has_all_of_the_jobs_gpus(cluster, job, allocation, step, expected):
    line = ["salloc", "--quiet", *allocation.split(), *srun(*step.split(), "bash", "-c", TASK)]
    lines = User(cluster, job).run(line).stdout.splitlines()
    cluster.clear()
    assert sorted(len(line.split()[1].split(",")) for line in lines) == expected
