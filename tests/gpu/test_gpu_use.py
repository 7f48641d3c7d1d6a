"""The per-node helper, on a stand-in NVML that follows what a stand-in training job does."""

import signal
import struct

import pytest

from support import cuda, tools
from support.process import wait_until

DRIVER_NOT_LOADED, UNKNOWN_ERROR = 9, 999


def queries(job):
    """How often each GPU was asked for its utilisation."""
    return struct.unpack("4q", (job.root / "board").read_bytes())[1::2]


def helper(job):
    return job.start([tools.command(), "sample"], preload=False)


def stop(process):
    process.signal(signal.SIGTERM)
    result = process.wait()
    assert (result.status, result.stdout, result.stderr) == (0, "", "")


def places(job):
    return [(one["rank"], one["index"], one["uuid"]) for one in job.summary()["gpu"]["ranks"]]


def profiled(job, train, options):
    """What the log says of the GPU, whose idle time must be what the job measured itself."""
    result = job.iolens("run", "--", train, *options.split())
    summary = job.summary()
    assert summary["job"]["complete"]
    job.assert_tidy()
    (gpu,) = summary["gpu"]["ranks"]
    assert gpu["idle_s"] == pytest.approx(float(result.stdout), abs=0.1 * gpu["sampled_s"])
    assert gpu["starved_by_io"] == ("the job waits for its I/O" in result.stderr)
    severity = job.findings().get("gpu-starved", {}).get("severity", "note")
    assert gpu["starved_by_io"] == (severity != "note")
    return gpu


@pytest.mark.parametrize(
    "options",
    [
        "workers=4 steps=24 read=400 kernel=20",
        "workers=1 steps=12 read=200 kernel=40",
        "workers=0 steps=12 read=120 kernel=80",
    ],
)
def test_a_job_that_waits_for_its_reads_is_starved_by_io(job, train, options):
    gpu = profiled(job, train, options)
    assert gpu["starved_by_io"]
    assert 0.7 * gpu["idle_s"] < gpu["idle_owed_to_io_s"] <= gpu["idle_s"]


def test_slow_reads_that_a_prefetch_hides_are_not_blamed(job, train):
    gpu = profiled(job, train, "workers=4 steps=20 read=200 kernel=200")
    assert job.summary()["layers"]["posix"]["read_time_s"] > 3.9
    assert not gpu["starved_by_io"]


def test_a_loader_that_is_bound_by_its_cpus_is_not_blamed(job, train):
    """Its reads add up to half of the run, but take a sixteenth of each worker's time."""
    gpu = profiled(job, train, "workers=8 steps=40 read=50 decode=750 kernel=20")
    assert gpu["idle_s"] > 0.5 * gpu["sampled_s"]
    assert gpu["idle_owed_to_io_s"] < 0.25 * gpu["idle_s"]
    assert not gpu["starved_by_io"]


def test_a_checkpoint_counts_in_full_however_many_workers_stand_by(job, train):
    gpu = profiled(job, train, "workers=8 steps=40 read=40 kernel=25 checkpoint=1500")
    assert gpu["idle_owed_to_io_s"] > 1.2


@pytest.mark.parametrize("visible", [None, "0,1"])
def test_only_the_gpu_that_the_job_uses_is_in_its_log(job, train, visible):
    job.env.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    job.iolens("run", "--", train, "device=1")
    assert places(job) == [(0, 1, cuda.IDENTITIES[1])]
    assert visible or queries(job)[0] == 0
    (gpu,) = job.summary()["gpu"]["ranks"]
    assert gpu["memory_peak_bytes"] == 2 << 30
    assert gpu["memory_mean_bytes"] == pytest.approx(2 << 30)
    assert gpu["pcie_received_bytes_per_second"] == pytest.approx(3000 << 10, rel=1e-3)
    assert gpu["pcie_sent_bytes_per_second"] == pytest.approx(1000 << 10, rel=1e-3)


def test_a_refused_query_is_left_out(job, train):
    job.iolens("run", "--", train, env={"STANDIN_NVML_SPARSE": "1"})
    (gpu,) = job.summary()["gpu"]["ranks"]
    assert gpu["sampled_s"] > 0
    assert gpu["memory_peak_bytes"] is gpu["pcie_sent_bytes_per_second"] is None


def test_each_rank_has_its_own_gpu(job, train, any_mpi):
    job.iolens("run", "--", *any_mpi.launcher(2), train, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert places(job) == [(0, 0, cuda.IDENTITIES[0]), (1, 1, cuda.IDENTITIES[1])]
    assert job.summary()["job"]["complete"]
    assert job.summary()["gpu"]["unsampled_hosts"] == []
    job.assert_tidy()


def test_samples_join_a_log_that_mpi_reduced(job, train, any_mpi):
    program = job.build("calls", any_mpi)
    # Each rank's wrapper trains first, and so waits until it is sampled.
    line = ["sh", "-c", '"$0" && exec "$1"', train, program]
    job.iolens("run", "--", *any_mpi.launcher(2), *line)
    assert [place[:2] for place in places(job)] == [(0, 0), (1, 1)]
    assert job.summary()["job"]["mpi"]
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_a_killed_job_keeps_its_samples_even_if_run_dies_with_it(job, train):
    with job.start([tools.command(), "run", "--", train, "stay=1"], preload=False) as run:
        run.read_line()
        run.kill_group()
    # The helper delivers the job, unless it was quicker than the kill.
    wait_until(lambda: job.iolens("recover") and job.all_logs() and "gpu" in job.summary())
    assert places(job) == [(0, 0, cuda.IDENTITIES[0])]
    assert [one["program"] for one in job.summary()["killed"]] == [str(train)]


def test_a_helper_by_itself_serves_one_job_after_another(job, train):
    with helper(job) as process:
        for device in (0, 1):
            job.run([train, f"device={device}"])
            wait_until(lambda: "gpu" in job.summary() and not job.spool_files())
            assert places(job) == [(0, device, cuda.IDENTITIES[device])]
            assert job.summary()["job"]["complete"]
            job.log().unlink()
        stop(process)


def test_a_helper_that_is_stopped_first_leaves_its_samples_with_the_job(job, train):
    with helper(job) as process, job.start([train, "stay=1"]) as trainer:
        trainer.read_line()
        stop(process)
        assert job.all_logs() == []
        assert trainer.wait().status == 0
    assert places(job) == [(0, 0, cuda.IDENTITIES[0])]
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_samples_that_come_before_any_other_nodes_data_are_kept(job, train):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    with helper(job) as process:
        with job.start([train, "stay=1"], env={**step, "SLURM_PROCID": "1"}) as trainer:
            trainer.read_line()
            process.signal(signal.SIGSTOP)
            trainer.wait()
        # As if the rank had handed its data to a reduction that is still under way.
        job.log().unlink()
        process.signal(signal.SIGCONT)
        stop(process)
    for rank in "01":
        job.calls("open a; write 1", env={**step, "SLURM_PROCID": rank})
    assert [place[0] for place in places(job)] == [1]
    assert job.files()["a"]["writes"] == 2


def test_two_helpers_do_not_both_sample_a_job(job, train):
    with helper(job) as process:
        job.iolens("run", "--", train, "steps=30")
        stop(process)
    summary = job.summary()
    assert 1 < summary["gpu"]["sampled_s"] < summary["job"]["run_time_s"] + 0.3


@pytest.mark.parametrize(("script", "logs"), [("cat samples; exec cat", 1), ("exec cat", 0)])
def test_a_gpu_that_is_only_given_is_sampled_but_makes_no_log(job, train, script, logs):
    job.env["CUDA_VISIBLE_DEVICES"] = cuda.IDENTITIES[1][:12]
    line = ["sh", "-c", f"{script} /etc/passwd -"]
    with job.start([tools.command(), "run", "--", *line], preload=False) as run:
        wait_until(lambda: queries(job)[1] > 3)
        assert run.wait().status == 0
    assert (len(job.all_logs()), job.spool_files(), queries(job)[0]) == (logs, [], 0)
    assert not logs or places(job) == [(0, 1, cuda.IDENTITIES[1])]


@pytest.mark.parametrize("start", [None, DRIVER_NOT_LOADED, UNKNOWN_ERROR])
def test_without_a_working_nvml_there_is_no_section_and_no_message(job, train, start):
    job.env.update({"STANDIN_NVML_START": str(start)} if start else cuda.environment())
    # As under `iolens run`, it ends with its input.
    alone = job.iolens("sample", "--run=1", status=int(start == UNKNOWN_ERROR)) if start else None
    result = job.iolens("run", "--", train, "sampled=0")
    assert result.warnings == [f"iolens: the log is {job.log()}"]
    if "gpu" in job.summary() and not start:
        pytest.skip("this machine has a real NVML")
    assert "gpu" not in job.summary()
    assert "idle" not in result.stderr
    assert not alone or ("cannot start NVML" in alone.stderr) == (start == UNKNOWN_ERROR)
