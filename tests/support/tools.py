"""Where iolens is, and which outside tools this machine has."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGET = (ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target")).resolve()
# The prefix of an installed iolens, to be tested in place of the one that `make` builds.
INSTALLED = os.environ.get("INSTALLED")
# Where pip put the commands of the tests' Python packages.
PYTHON_BIN = Path(sys.executable).parent


def _built(path: Path, folder: str) -> Path:
    if INSTALLED:
        path = Path(INSTALLED, folder, path.name).resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing; run make", pytrace=False)
    return path


def library() -> Path:
    """libiolens.so, as `make` builds it."""
    return _built(TARGET / "preload" / "libiolens.so", "lib")


def command() -> Path:
    """The iolens command, as `make` builds it."""
    return _built(TARGET / "release" / "iolens", "bin")


def lacking(reason: str) -> NoReturn:
    """Skip the test for want of something. CI must have everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(tool: str) -> str:
    """The path of a program that the test cannot do without."""
    return shutil.which(tool) or lacking(f"{tool} is not installed")


def conda(name: str) -> Path:
    """The folder of a conda-forge environment that scripts/setup.sh provides."""
    prefix = (ROOT / ".venv" / "conda" / name).resolve()
    if not (prefix / ".installed").is_file():
        lacking(f"conda-forge's {name} is not installed; `make test` does that through micromamba")
    return prefix
