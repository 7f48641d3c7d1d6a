"""Reading a log, through the `iolens` command.

A job that only marks its phases should not pay for this, so it imports only as it goes.
"""

import os
import sys
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Union

if TYPE_CHECKING:
    import pyarrow


class Error(Exception):
    """A log could not be read. The message says why."""


def _command() -> str:
    """The command that was installed with this module, or else the one on `PATH`."""
    import shutil

    # The module is in PREFIX/lib/pythonX.Y/site-packages, or in the folder of `pip --target`.
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    prefix = os.path.normpath(os.path.join(packages, "..", "..", ".."))
    is_installed = os.path.basename(packages).endswith("-packages")
    beside = os.path.join(prefix if is_installed else packages, "bin")
    found = shutil.which("iolens", path=beside) or shutil.which("iolens")
    if not found:
        raise Error(f"the iolens command is neither in {beside} nor on PATH; install iolens")
    return found


def _run(*arguments: str) -> bytes:
    import subprocess
    import warnings

    command = _command()
    try:
        done = subprocess.run(
            [command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise Error(f"cannot run {command}: {error.strerror}") from None
    said = done.stderr.decode(errors="replace").strip()
    said = said[len("iolens: ") :] if said.startswith("iolens: ") else said
    if done.returncode != 0:
        raise Error(said or f"{command} ended with status {done.returncode}")
    if said:
        warnings.warn(said, stacklevel=3)
    return done.stdout


class Log:
    """One job's log, as `iolens.read` returns it."""

    def __init__(self, path: str, summary: Dict[str, Any], job: Optional[str] = None) -> None:
        #: The log's file. Of a job with several, it is the largest step's.
        self.path = path
        self._argument = job or path
        #: What `iolens summary --json` prints.
        self.summary = summary
        #: What `iolens diagnose --json` prints.
        self.findings: List[Dict[str, Any]] = summary["findings"]

    def table(self, name: str) -> "pyarrow.Table":
        """One of the tables of `iolens export`, such as `files`. This needs pyarrow."""
        try:
            import pyarrow.parquet
        except ImportError as error:
            raise ImportError(
                f"tables need pyarrow; install it with `{sys.executable} -m pip install pyarrow`"
            ) from error
        data = _run("export", "--format=parquet", f"--table={name}", "--", self._argument)
        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read()

    def __repr__(self) -> str:
        return f"<iolens.Log {self.path!r}>"


def read(log: "Optional[Union[str, int, os.PathLike[str]]]" = None) -> Log:
    """Reads a log: a file, all those of a job's id, or by default the newest with I/O."""
    import json

    named = [] if log is None else [str(log) if isinstance(log, int) else os.fspath(log)]
    summary = json.loads(_run("summary", "--json", "--", *named))
    if named and not os.path.isfile(named[0]):
        return Log(os.path.abspath(summary["log"]), summary, job=named[0])
    # The summary has the name as Unicode, which not every file's name is.
    path = named[0] if named else summary["log"]
    return Log(os.path.abspath(path), summary)
