"""The examples, at a small size: both forms do the same work, and only the slow one has faults."""

import hashlib
import os
import re
import runpy
import sys
from array import array
from collections import Counter

from support import tools

RUN = tools.ROOT / "examples" / "run.py"
KIB, MIB = 1 << 10, 1 << 20
# The findings that follow from a program's calls. Other load on the machine can cause the rest.
HABITS = {
    *("small-reads", "small-writes", "random-access", "misaligned", "repeated-reads"),
    *("frequent-sync", "many-small-files", "failed-lookups", "independent-mpiio"),
}


def run(job, *arguments, **options):
    line = [sys.executable, RUN, "--iolens", tools.command(), "--dir", job.data, *arguments]
    return job.run(line, preload=False, **options)


def both_forms(job, name, size, runs=0):
    """What the example printed, the forms' common result, and their logs."""
    output = run(job, name, f"--size={size}", f"--runs={runs}").stdout
    slow, fast = re.findall(rf"^== {name}, (?:slow|fast): (.*)$", output, re.MULTILINE)
    assert slow == fast
    folder = job.data / name
    assert sorted(os.listdir(folder)) == ["fast.html", "fast.iolens", "slow.html", "slow.iolens"]
    assert "incomplete" not in output
    return output, slow, folder / "slow.iolens", folder / "fast.iolens"


def faults(job, log):
    return set(job.findings(log)) & HABITS


def total(job, log, suffix, layer="posix"):
    files = job.files(layer, log)
    return sum((files[name] for name in files if name.endswith(suffix)), Counter())


def test_loader_reads_the_same_samples_from_a_few_shards_as_from_many_files(job):
    _, result, slow, fast = both_forms(job, "loader", 1000)
    assert result.startswith("1000 samples, ")

    images = total(job, slow, ".img")
    assert (images["opens"], images["bytes_read"]) == (1000, 1000 * 12 * KIB)
    assert "many-small-files" in faults(job, slow)

    shards = total(job, fast, ".tar")
    # Each member has a header, and an archive has an end and is padded to 10 KiB.
    shard = -(-(500 * (512 + 12 * KIB) + KIB) // (10 * KIB)) * 10 * KIB
    assert (shards["opens"], shards["bytes_read"]) == (2, 2 * shard)
    assert not total(job, fast, ".img")
    assert not faults(job, fast)


def test_decoding_beforehand_trains_the_same_model_without_the_wait_for_the_worker(job):
    output, result, slow, fast = both_forms(job, "decoding", 192)
    assert result.startswith(f"{4 * 192 // 16} steps, ")
    assert total(job, fast, "fast.bin")["bytes_read"] == 4 * 192 * (4 + 32 * 32)
    assert next(iter(job.findings(slow))) == "loader-cpu"
    assert "loader-cpu" not in job.findings(fast)

    # A busy machine changes the figures and adds waiting for a core, but leaves these words.
    page = (RUN.parent / "loader" / "README.md").read_text()
    printed = output + job.iolens("summary", slow).stdout + job.iolens("diff", slow, fast).stdout
    for words in [
        r"Where the time went .*% [\d.]+ m?s waiting for its workers: [^.]*computing \d+%",
        r"1\. loader-cpu \(\w+\): [\d.]+ m?s at stake, \d+% of the run The job waited [\d.]+ m?s "
        r"for its worker, which spent \d+% of that time computing",
        r"make each sample cheaper: decode and resize it once beforehand|Use \d+ workers or more",
        r"Waiting for its workers [\d.]+ m?s .* that were computing .* Gone in B loader-cpu",
    ]:
        for text in (page, printed):
            assert re.search(words, " ".join(text.split())), text


def test_checkpoint_writes_the_same_file_in_one_call_a_rank_as_in_one_a_row(job, mpi):
    job.env.update(MPICC=mpi.tool("mpicc"), MPIRUN=mpi.tool("mpirun"))
    ranks, fields = runpy.run_path(str(RUN))["RANKS"], 16
    _, result, slow, fast = both_forms(job, "checkpoint", fields)
    digest = hashlib.sha256(array("f", range(fields * 64**3))).hexdigest()
    assert result == f"{fields * MIB} bytes, checksum {digest[:16]}"

    counted = ("independent_writes", "collective_writes", "syncs", "bytes_written")
    rows, whole = (total(job, log, "fields.bin", "mpiio") for log in (slow, fast))
    assert [rows[name] for name in counted] == [fields * 64**2, 0, fields * ranks, fields * MIB]
    assert [whole[name] for name in counted] == [0, ranks, ranks, fields * MIB]
    # One rank writes for all, and the others' bytes must not count again.
    assert job.summary(fast)["io"]["bytes_written"] == fields * MIB
    # Where a sync costs nothing, as on tmpfs, `frequent-sync` is rightly left out.
    assert faults(job, slow) - {"frequent-sync"} == {"independent-mpiio", "small-writes"}
    assert not faults(job, fast)


def test_cache_loads_the_same_prompts_in_a_read_a_block_as_in_one_a_page(job):
    output, result, slow, fast = both_forms(job, "kv-cache", 4, runs=1)
    assert result.startswith("4 prompts, ")
    assert re.findall(r"^\| (\w+) \| [\d.]+ s ", output, re.MULTILINE) == ["slow", "fast"]

    pages, blocks = (total(job, log, "cache.bin") for log in (slow, fast))
    assert (pages["reads"], pages["bytes_read"]) == (4 * 16 * 64, 32 * MIB)
    assert faults(job, slow) == {"random-access", "small-reads"}
    # Blocks that happen to be neighbours are joined too.
    assert blocks["reads"] <= 4 * 16
    assert blocks["bytes_read"] == 32 * MIB
    assert not faults(job, fast)


def test_a_folder_of_the_user_that_is_in_the_way_is_named_and_kept(job):
    precious = job.data / "loader" / "data" / "precious"
    precious.mkdir(parents=True)
    assert f"{precious.parent} is in the way" in run(job, "loader", status=1).stderr
    assert precious.is_dir()
