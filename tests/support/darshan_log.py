"""A Darshan log in plain Python values, read by PyDarshan and so by Darshan's own C reader."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darshan.backend import cffi_backend as backend

# Each module, and what its counters' names start with.
PREFIXES = {"POSIX": "POSIX_", "MPI-IO": "MPIIO_"} | {
    module: f"{module}_" for module in ("STDIO", "H5F", "H5D", "PNETCDF_FILE", "PNETCDF_VAR")
}
# The rank of a record that all ranks share.
ALL_RANKS = -1
# The integer counters whose values depend on which call or rank took longest.
TIMING_DEPENDENT = frozenset(
    {
        "MAX_READ_TIME_SIZE",
        "MAX_WRITE_TIME_SIZE",
        "FASTEST_RANK",
        "FASTEST_RANK_BYTES",
        "SLOWEST_RANK",
        "SLOWEST_RANK_BYTES",
    }
)


@dataclass(frozen=True)
class Record:
    """One file in one module. Counters go by Darshan's names, less the module's prefix."""

    module: str
    name: str
    id: int
    rank: int
    counters: dict[str, int]
    times: dict[str, float]
    """The floating-point counters, whose names start with `F_`."""

    def __getitem__(self, counter: str) -> int:
        return self.counters[counter]

    def pick(self, *counters: str) -> tuple[int, ...]:
        """The values of several counters."""
        return tuple(self[counter] for counter in counters)

    def exact(self) -> dict[str, int]:
        """The integer counters that do not depend on timing, without those that are zero."""
        return {
            counter: value
            for counter, value in self.counters.items()
            if value and counter not in TIMING_DEPENDENT
        }

    def commonest(self, what: str) -> list[tuple[int, int]]:
        """The (value, count) pairs for `ACCESS` or `STRIDE`, commonest first."""
        pairs = [(self[f"{what}{n}_{what}"], self[f"{what}{n}_COUNT"]) for n in range(1, 5)]
        return [pair for pair in pairs if pair != (0, 0)]


@dataclass(frozen=True)
class Heatmap:
    """One rank's bytes over time, in bins of `width` seconds from the job's start."""

    width: float
    read: list[int]
    written: list[int]


class DarshanLog:
    """A whole log. Relative names given to its methods are taken from `folder`."""

    def __init__(self, path: Path, folder: Path = Path("/")) -> None:
        self.path = path
        self._folder = folder
        log = backend.log_open(str(path))
        if not log["handle"]:
            raise ValueError(f"{path} is not a log that Darshan can read")
        try:
            self.job: dict[str, Any] = backend.log_get_job(log)
            self.command: str = backend.log_get_exe(log)
            self.mounts: dict[str, str] = dict(backend.log_get_mounts(log))
            self.modules: dict[str, dict[str, Any]] = backend.log_get_modules(log)
            names = backend.log_get_name_records(log)
            self.all_records = [
                record for module in PREFIXES for record in _records(log, module, names)
            ]
            # By Darshan's name for the layer (POSIX, MPIIO or STDIO), then by rank.
            self.heatmaps = _heatmaps(log, names)
        finally:
            backend.log_close(log)

    @property
    def start(self) -> float:
        """The wall-clock time from which its time stamps count."""
        return float(self.job["start_time_sec"] + self.job["start_time_nsec"] / 1e9)

    def records(self, name: str | Path, module: str = "POSIX") -> dict[int, Record]:
        """A file's records, by rank."""
        path = str(self._folder / name)
        found = [one for one in self.all_records if (one.module, one.name) == (module, path)]
        by_rank = {record.rank: record for record in found}
        assert len(by_rank) == len(found), f"a rank has two {module} records of {path}"
        return by_rank

    def record(self, name: str | Path, module: str = "POSIX") -> Record:
        """A file's only record."""
        found = self.records(name, module)
        assert len(found) == 1, f"{name} has {module} records of ranks {sorted(found)}"
        return found.popitem()[1]


def _records(log: Any, module: str, names: dict[int, str]) -> list[Record]:
    records = []
    prefix = PREFIXES[module]
    while raw := backend.log_get_generic_record(log, module, "dict"):
        counters = {key.removeprefix(prefix): int(n) for key, n in raw["counters"].items()}
        times = {key.removeprefix(prefix): float(n) for key, n in raw["fcounters"].items()}
        records.append(Record(module, names[raw["id"]], raw["id"], raw["rank"], counters, times))
    return records


def _heatmaps(log: Any, names: dict[int, str]) -> dict[str, dict[int, Heatmap]]:
    heatmaps: dict[str, dict[int, Heatmap]] = {}
    while raw := backend.log_get_record(log, "HEATMAP"):
        layer = names[raw["id"]].removeprefix("heatmap:")
        heatmaps.setdefault(layer, {})[raw["rank"]] = Heatmap(
            raw["bin_width_seconds"], raw["read_bins"].tolist(), raw["write_bins"].tolist()
        )
    return heatmaps
