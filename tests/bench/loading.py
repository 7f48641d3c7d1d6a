"""Measures the time that iolens adds to loading the libraries of `import torch`.

The import's own time wanders by far more than that, so loading.c times iolens's part directly: its
start, and the redirection of each library.
"""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from calls import HERE, output_of

TITLE = "loading: import torch"
SCRIPT = """
import time
start = time.perf_counter()
import torch
seconds = time.perf_counter() - start
code = [line for line in open("/proc/self/maps") if " r-xp " in line and "/" in line]
print(seconds, len({line.split()[-1] for line in code}), flush=True)
"""


@dataclass(frozen=True)
class Sample:
    """One import."""

    seconds: float
    libraries: int
    added_seconds: float


def has_torch(python: Path) -> bool:
    """It also leaves the files in the page cache."""
    asked = [str(python), "-c", SCRIPT]
    return python.exists() and subprocess.run(asked, capture_output=True).returncode == 0


def measure(iolens: Path, python: Path, folder: Path, repeats: int) -> list[Sample]:
    timer = folder / "loading.so"
    cc = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC"]
    output_of([*cc, HERE / "loading.c", "-o", timer, "-ldl"])
    preloads = f"{timer}:{output_of([iolens, 'libpath']).strip()}"
    samples = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=folder) as logs:
            env = {**os.environ, "LD_PRELOAD": preloads, "IOLENS_LOG_DIR": logs}
            seconds, libraries, added = output_of([python, "-c", SCRIPT], env).split()
        samples.append(Sample(float(seconds), int(libraries), int(added) / 1e9))
    return samples
