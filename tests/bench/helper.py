"""Measures the per-node helper's own CPU time, from its start to its end, over a young job of many
processes. It looks at an older job less often."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TITLE = "helper"
PROCESSES, SECONDS = 64, 10


def share_of_a_core(iolens: Path, folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        library = subprocess.check_output([iolens, "libpath"], text=True).strip()
        env = {**os.environ, "IOLENS_LOG_DIR": f"{name}/logs", "IOLENS_INCLUDE": name}
        # A spool of its own keeps the helper from serving the user's other jobs.
        env["IOLENS_SPOOL_DIR"] = f"{name}/spool"
        script = f"for n in $(seq {PROCESSES}); do echo > $n; sleep {SECONDS} & done; wait"
        start = time.monotonic()
        helper = subprocess.Popen([iolens, "sample"], env=env)
        try:
            subprocess.run(
                ["sh", "-c", script], env={**env, "LD_PRELOAD": library}, cwd=name, check=True
            )
        finally:
            helper.terminate()
            usage = os.wait4(helper.pid, 0)[2]
        elapsed = time.monotonic() - start
        summary = json.loads(subprocess.check_output([iolens, "summary", "--json"], env=env))
        if summary.get("node", {}).get("sampled_s", 0) < 0.9 * SECONDS:
            sys.exit("bench: the helper did not sample the whole job")
        return (usage.ru_utime + usage.ru_stime) / elapsed
