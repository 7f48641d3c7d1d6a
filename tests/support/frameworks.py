"""The Python that has PyTorch, JAX, TensorFlow and Hugging Face's packages."""

import os
from pathlib import Path

from support import tools


def python() -> Path:
    """`FRAMEWORKS_PYTHON`, or else the one that `make test-frameworks` installs."""
    named = os.environ.get("FRAMEWORKS_PYTHON")
    return Path(named) if named else tools.conda("frameworks") / "bin" / "python"
