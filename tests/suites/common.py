"""What the suites share: their arguments, and a folder and an environment for each run."""

import argparse
import os
import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    """One run's folders. Its commands start in `folder`, with `env`."""

    folder: Path
    env: dict[str, str]

    def logs(self) -> list[Path]:
        """The logs that it left."""
        return sorted((self.folder / "logs").glob("*.iolens"))


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser of the arguments that every suite takes."""

    def path(text: str) -> Path:
        return Path(text).resolve()

    made = argparse.ArgumentParser(description=description)
    made.add_argument("--library", type=path, required=True, help="libiolens.so")
    made.add_argument("--iolens", type=path, required=True, help="the iolens command")
    made.add_argument("--dir", type=path, required=True, help="where to install and to work")
    return made


def fresh_run(folder: Path, library: Path | None) -> Run:
    """Empties `folder` for a run, which is profiled if `library` is given."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "spool").mkdir(parents=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
    if library:
        # A copy, so that a build during the run does not change what is tested.
        env["LD_PRELOAD"] = str(shutil.copy(library, folder))
        env["IOLENS_LOG_DIR"] = str(folder / "logs")
        env["IOLENS_SPOOL_DIR"] = str(folder / "spool")
    return Run(folder, env)
