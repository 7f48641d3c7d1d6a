"""`diff` and `jobs` on real runs' logs. `tools/cli/tests/compare.rs` has those with set times."""

import json
import shutil
from pathlib import Path

from support import tools
from support.darshan_samples import sample
from support.terminal import Terminal


def test_diff_pairs_the_files_of_two_run_folders_across_both_kinds_of_log(job):
    for folder, writes in [("before", "4* write 65536"), ("after", "1024* write 256")]:
        (job.data / folder).mkdir()
        steps = [f"chdir {folder}", "open out.h5", writes, "open same; write 100000"]
        job.calls(*steps, env={"SLURM_JOB_ID": f"{len(folder)}"})
    job.iolens("darshan", "6", "-o", "a.darshan")
    diff = json.loads(job.iolens("diff", "--json", "a.darshan", "5").stdout)
    assert diff["figures"]["layers.posix.writes"] == {"a": 5, "b": 1025, "changed": True}
    assert not diff["figures"]["layers.posix.bytes_written"]["changed"]
    assert diff["run_folders"] == [{"a": f"{job.data}/before", "b": f"{job.data}/after"}]
    calls = {(one["a"]["calls"], one["b"]["calls"]) for one in diff["files"] if one["a"]}
    assert (4, 1024) in calls


def test_jobs_lists_both_kinds_in_dated_folders_and_names_what_it_skips(job):
    job.env["IOLENS_LOG_DIR"] = f"{job.logs}/%Y/%m"
    job.calls("open a; write 100")
    (folder,) = job.logs.glob("*/*")
    samples = sorted(sample("pq_app").parent.glob("*.darshan"))
    for log in samples:
        shutil.copy(log, folder)
    (folder / "junk.darshan").write_text("Dear reader,\n" * 50)
    (folder / "notes.txt").write_text("no log")
    for arguments in ([], [job.logs]):
        result = job.iolens("jobs", "--json", *arguments)
        *theirs, ours = json.loads(result.stdout)
        assert sorted(Path(run["log"]).name for run in theirs) == [one.name for one in samples]
        assert (ours["program"], ours["bytes_written"], ours["slow"]) == ("calls", 100, None)
        (warning,) = result.stderr.splitlines()
        assert "junk.darshan is not" in warning
    with Terminal(job, [tools.command(), "jobs"]) as terminal:
        assert terminal.wait() == 0
        assert f"/{len(samples) + 2} logs".encode() in terminal.output
        # The progress bar is wiped off its line before a warning, and before the table.
        lines = [line.rpartition(b"\x1b[2K")[2] for line in terminal.output.split(b"\r\n")]
        assert lines[0].startswith(b"iolens: skipped: ")
        assert lines[1].startswith(b"Start ")
        assert not any(b" logs, " in line for line in lines)
    assert "cannot list absent" in job.iolens("jobs", "absent", status=1).stderr
    assert job.iolens("jobs", "--json", job.data).stdout == "[]\n"
