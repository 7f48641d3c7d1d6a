"""Marks the phases of a job for iolens, and reads its logs.

with iolens.phase("epoch 1"):  # nothing happens without the preload
    ...

log = iolens.read()            # the newest log; or a path, or a job id
log.summary, log.findings
log.table("files")             # a pyarrow.Table
"""

from ._log import Error, Log, read
from ._phase import phase

__all__ = ["Error", "Log", "phase", "read"]
