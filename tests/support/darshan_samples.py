"""Real Darshan logs: those of PyPI's `darshan`, and those in ../shared where that is present."""

import os
from pathlib import Path

import darshan
import pytest

from support.tools import ROOT

_PACKAGE = Path(darshan.__file__).parent
_SHARED = Path(os.environ.get("IOLENS_DARSHAN_LOGS") or ROOT.parent / "shared" / "darshan-logs")


def packaged() -> list[Path]:
    """The package's logs, each once."""
    return list({path.read_bytes(): path for path in sorted(_PACKAGE.rglob("*.darshan"))}.values())


def sample(name: str) -> Path:
    """One of the package's logs."""
    return next(_PACKAGE.rglob(f"{name}*.darshan"))


def shared() -> list[Path]:
    """The logs from darshan-hpc/darshan-logs. The test is skipped without them."""
    return sorted(_SHARED.glob("*.darshan")) or pytest.skip(f"{_SHARED} has no Darshan logs")
