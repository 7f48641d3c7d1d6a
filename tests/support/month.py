"""A seeded month of a site's jobs, written as the tables that `iolens site` reads.

Programs differ by orders of magnitude, and their runs have heavy-tailed noise. Some have two sizes
of input, and some grow. Latency varies by job, by slot and by the time of day. Into that go
incidents and unusual runs, and decoys that are no incidents: jobs on a bad node, one user whose
jobs are all slow for hours, and a heavy load that slows nobody.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

START = 1_772_323_200  # 2026-03-01, in UTC
DAY, SLOT = 86_400, 600
MOUNTS = ["/scratch", "/home", "/project"]
CODES = ["small-reads", "small-writes", "many-small-files", "checkpoint-stall", "loader-cpu"]
CALLS = ["reads", "writes", "metadata_calls"]
TIMES = ["read_time_s", "write_time_s", "meta_time_s"]
FIGURES = ["run_time_s", "bytes_read", "bytes_written", "metadata_calls"]

Array = np.ndarray[Any, Any]
Columns = dict[str, Array]


@dataclass
class Incident:
    """A time when a file system was slow for everybody."""

    mount: str
    start: float
    end: float
    factor: float
    is_metadata: bool
    culprit: str | None
    """The id of the job that caused it, unless the cause was not a profiled job."""


def _labels(prefix: str, numbers: Array, nulls: Array | None = None) -> pa.Array:
    return pa.array(np.char.add(prefix, numbers.astype(str)), pa.string(), mask=nulls)


def _dates(seconds: Array) -> pa.Array:
    return pa.array((seconds * 1e6).astype(np.int64), pa.timestamp("us", "UTC"))


def _ranges(lengths: Array) -> tuple[Array, Array]:
    """For items that have so many rows each: every row's item, and its place in that."""
    items = np.repeat(np.arange(len(lengths)), lengths)
    return items, np.arange(len(items)) - (np.cumsum(lengths) - lengths)[items]


class Month:
    """Makes the logs. `write` then gives them their calls, a day at a time."""

    def __init__(self, seed: int, jobs: int = 12_000, users: int = 40, days: int = 30) -> None:
        self._random, self._days = np.random.default_rng(seed), days
        self.incidents: list[Incident] = []
        self.unusual: dict[str, tuple[str, float]] = {}
        """By job id, the figure that was changed and its factor."""
        self.rows = 0
        self._programs = self._make_programs(users)
        self.logs = self._make_logs(self._make_jobs(jobs))

    def _spread(self, median: float, sigma: float, size: Any) -> Array:
        return np.asarray(median * self._random.lognormal(0, sigma, size))

    def _between(self, low: float, high: float, size: Any = None) -> Any:
        return np.exp(self._random.uniform(np.log(low), np.log(high), size))

    def _make_programs(self, users: int) -> Columns:
        random, size = self._random, 3 * users
        nodes = 2 ** random.integers(0, 5, size)
        latency = self._spread(1e-3, 1.2, (size, 3))
        latency[random.random(size) < 0.25, 0] = 5e-6
        return {
            "user": np.arange(size) // 3,
            "weight": self._spread(1, 0.8, size),
            "nodes": nodes,
            "gpus": 4 * nodes * (random.random(size) < 0.4),
            "figures": self._spread(1, 1, (size, 4)) ** [0.9, 1.3, 1.3, 1.3]
            * [1800, 2e10, 1e10, 2e5],
            "sigma": random.uniform(0.03, 0.25, size),
            "second_size": np.where(random.random(size) < 0.15, self._between(2, 6, size), 1),
            "growth": np.where(random.random(size) < 0.15, random.uniform(-0.7, 0.7, size), 0),
            "latency": latency,
            "waiting": self._between(0.005, 0.4, size),
            "uses": random.random((size, 3)) < [1, 0.4, 0.3],
            "code": random.integers(-3, len(CODES), size),
            "is_darshan": random.random(size) < 0.1,
            "has_script": random.random(size) < 0.25,
        }

    def _make_jobs(self, size: int) -> Columns:
        random, programs, span = self._random, self._programs, self._days * DAY
        program = random.choice(
            len(programs["user"]), size, p=programs["weight"] / programs["weight"].sum()
        )
        # More start by day than by night.
        start = random.uniform(0, span, size)
        start = np.sort(START + start + 0.5 * DAY / (2 * np.pi) * np.sin(2 * np.pi * start / DAY))
        scale = np.where(random.random(size) < 0.3, programs["second_size"][program], 1)
        scale = scale * np.exp(programs["growth"][program] * (start - START) / span)
        noise = np.exp(programs["sigma"][program, None] * random.standard_t(6, (size, 4)))
        figures = programs["figures"][program] * scale[:, None] * noise
        is_cut_short = random.random(size) < 0.02
        figures[is_cut_short] *= random.uniform(0.05, 1, (is_cut_short.sum(), 1))
        for job in np.flatnonzero((random.random(size) < 0.01) & ~is_cut_short):
            figure, factor = random.integers(4), self._between(3, 30)
            figures[job, figure] *= factor
            self.unusual[str(job)] = (FIGURES[figure], factor)
        figures[:, 0] = np.minimum(figures[:, 0], 3 * DAY)
        jobs = {"program": program, "start": start, "figures": figures, "cut_short": is_cut_short}
        return self._add_storms(jobs | {"only_mount": np.full(size, -1)})

    def _add_storms(self, jobs: Columns) -> Columns:
        """Every second day has an incident, and every other a decoy."""
        random, programs = self._random, self._programs
        per_second = jobs["figures"].sum(axis=0) / (self._days * DAY)
        storms: list[tuple[int, float, Array, int]] = []
        self._slow_users: list[tuple[int, float]] = []
        for day in range(self._days):
            start, length = (
                START + DAY * (day + random.uniform(0, 0.8)),
                self._between(1200, 14_400),
            )
            mount, is_metadata = int(random.integers(3)), bool(random.random() < 0.5)
            if day % 4 == 1:
                user = random.choice(
                    programs["user"], p=programs["weight"] / programs["weight"].sum()
                )
                self._slow_users.append((int(user), start))
                continue
            culprit = None
            if day % 2 == 1 or random.random() < 0.75:
                culprit = str(len(jobs["start"]) + len(storms))
                load = per_second * length * self._between(2, 10)
                load *= [0, 0.01, 0.01, 1] if is_metadata else [0, 1, 1, 0.01]
                load[0] = length
                storms.append((len(programs["user"]) + len(storms), start, load, mount))
            if day % 2 == 0:
                factor = self._between(3, 30)
                self.incidents.append(
                    Incident(MOUNTS[mount], start, start + length, factor, is_metadata, culprit)
                )
        # Each storm is a new program of some user's.
        models = random.integers(len(programs["user"]), size=len(storms))
        self._programs = {name: np.concatenate([of, of[models]]) for name, of in programs.items()}
        more = dict(
            zip(
                ["program", "start", "figures", "only_mount"],
                zip(*storms, strict=True),
                strict=True,
            )
        )
        more["cut_short"] = (False,) * len(storms)
        return {name: np.concatenate([of, np.array(more[name])]) for name, of in jobs.items()}

    def _make_logs(self, jobs: Columns) -> Columns:
        """A job with a script has that script's log, and two steps that overlap."""
        programs = self._programs
        has_script = (programs["has_script"] & ~programs["is_darshan"])[jobs["program"]]
        job, place = _ranges(np.where(has_script, 3, 1))
        logs = {name: of[job] for name, of in jobs.items()}
        is_script, length = has_script[job] & (place == 0), logs["figures"][:, 0].copy()
        logs["start"] = logs["start"] + np.where(place == 2, 0.4 * length, 0)
        logs["figures"][place > 0] *= [0.6, 0.5, 0.5, 0.5]
        logs["figures"][is_script] *= [1, 1e-4, 1e-4, 1e-3]
        waiting = programs["waiting"][logs["program"]] * self._spread(1, 0.3, len(job))
        waiting = np.minimum(np.where(is_script, 1e-3, waiting), 0.9) * logs["figures"][:, 0]
        return logs | {
            "job": job,
            "is_script": is_script,
            "step": np.where(has_script[job], place - 1, 0),
            "wait": waiting,
        }

    def write(self, folder: Path) -> None:
        """Write the tables by day, as `iolens export --append` does."""
        days = (self.logs["start"] // DAY).astype(int)
        for day in np.unique(days):
            places = np.flatnonzero(days == day)
            logs = {name: of[places] for name, of in self.logs.items()} | {"id": places}
            logs |= {
                name: self._programs[name][logs["program"]]
                for name in self._programs
                if name != "figures"
            }
            for name, table in (self._jobs_and_findings(logs) | self._mounts(logs)).items():
                path = folder / name / f"day={np.datetime64(int(day), 'D')}" / "rows.parquet"
                path.parent.mkdir(parents=True)
                pq.write_table(pa.table(table), path, row_group_size=1 << 15)

    def _jobs_and_findings(self, logs: Columns) -> dict[str, dict[str, Any]]:
        darshan, script, figures = logs["is_darshan"], logs["is_script"], logs["figures"]
        code = np.where(script, -1, logs["code"])
        at_stake = np.minimum(logs["wait"] * np.where(code == 4, 3, 0.7), figures[:, 0]) * (
            code >= 0
        )
        names = np.char.add(np.where(script, "bash job", "app"), logs["program"].astype(str))
        jobs = {
            "log_id": _labels("log-", logs["id"]),
            "log": _labels(
                "/shared/iolens/2026/03/01/user_program_1234567.0_20260301T000000Z_", logs["id"]
            ),
            "job_id": _labels("", logs["job"]),
            "job_key": _labels("hpc/", logs["job"]),
            "format": np.where(darshan, "darshan", "iolens"),
            "step": pa.array(logs["step"], mask=script | darshan),
            "user": _labels("user", logs["user"]),
            "uid": 1000 + logs["user"],
            "account": _labels("project", logs["user"] // 4, darshan),
            "partition": pa.array(np.where(logs["gpus"] > 0, "gpu", "cpu"), mask=darshan),
            "program": names,
            "ranks": np.where(script, 1, 8 * logs["nodes"]),
            "hosts": np.where(script, 1, logs["nodes"]) * ~darshan,
            "nodes": pa.array(logs["nodes"], mask=darshan),
            "step_nodes": pa.array(logs["nodes"], mask=darshan | script),
            "gpus": pa.array(logs["gpus"], mask=darshan | (logs["gpus"] == 0)),
            "step_gpus": pa.nulls(len(code), pa.int64()),
            "gpus_used": np.zeros(len(code), np.int64),
            "start_time": _dates(logs["start"]),
            "end_time": _dates(logs["start"] + figures[:, 0]),
            "cut_short": logs["cut_short"],
            "io_wait_s": logs["wait"],
            "lost_s": np.maximum(logs["wait"], at_stake),
        } | {name: figures[:, at].astype(np.int64) for at, name in enumerate(FIGURES) if at}
        found = code >= 0
        findings = {
            "log_id": _labels("log-", logs["id"][found]),
            "code": pa.array(np.array(CODES)[code[found]], pa.string()),
            "lost_s": at_stake[found],
        }
        return {"jobs": jobs, "findings": findings}

    def _mounts(self, logs: Columns) -> dict[str, dict[str, Any]]:
        random, only = self._random, logs["only_mount"][:, None]
        uses = np.where(only < 0, logs["uses"], only == np.arange(3))
        shares = uses * [1, 0.1, 0.4]
        log, mount = np.nonzero(uses)
        start, end = logs["start"][log], (logs["start"] + logs["figures"][:, 0])[log]
        use, slot = _ranges((end // SLOT - start // SLOT + 1).astype(int))
        begins = np.maximum((start[use] // SLOT + slot) * SLOT, start[use])
        ends = np.minimum((start[use] // SLOT + slot + 1) * SLOT, end[use])

        # I/O comes in bursts, and a third of the slots have none of a class.
        bursts = self._spread(1, 0.8, (len(use), 3)) * (random.random((len(use), 3)) < 0.67)
        bursts = np.where(only[log[use]] < 0, bursts + 1e-9, 1) * (ends - begins + 1e-6)[:, None]
        first = np.flatnonzero(slot == 0)
        whole = (
            logs["figures"][log, 1:]
            * (shares / shares.sum(axis=1, keepdims=True))[log, mount, None]
        )
        amounts = (whole[use] * bursts / np.add.reduceat(bursts, first)[use]).astype(np.int64)
        calls = amounts // [1 << 18, 1 << 18, 1]

        bad_node = np.where(random.random(len(uses)) < 0.03, self._between(3, 20, len(uses)), 1)
        latency = (logs["latency"] * self._spread(1, 0.3, (len(uses), 3)) * bad_node[:, None])[
            log[use]
        ]
        latency *= self._spread(1, 0.4, latency.shape)
        latency *= (1 - 0.25 * np.cos(2 * np.pi * begins / DAY))[:, None]
        for user, since in self._slow_users:
            latency[
                (logs["user"][log[use]] == user) & (since < ends) & (begins < since + 21_600)
            ] *= 8
        reaches_server = logs["latency"][log[use]] > 1e-5
        for one in self.incidents:
            if one.start < end.max() and start.min() < one.end:
                overlap = np.minimum(ends, one.end) - np.maximum(begins, one.start)
                part = (
                    np.maximum(overlap, 0)
                    / (ends - begins + 1e-6)
                    * (mount[use] == MOUNTS.index(one.mount))
                )
                classes = reaches_server & ([0, 0, 1] if one.is_metadata else [1, 1, 0])
                latency *= 1 + (one.factor - 1) * part[:, None] * classes

        rows = {"bytes_read": amounts[:, 0], "bytes_written": amounts[:, 1]}
        rows |= dict(zip(CALLS + TIMES, [*calls.T, *(calls * latency).T], strict=True))
        sums = {name: np.add.reduceat(of, first) for name, of in rows.items()}
        keys = pa.table(
            {"log_id": _labels("log-", logs["id"][log]), "mount": np.array(MOUNTS)[mount]}
        )
        # A Darshan log has one row for its whole run.
        is_whole = logs["is_darshan"][log[use]]
        kept = ~is_whole | (slot == 0)
        load = {name: np.where(is_whole, sums[name][use], of)[kept] for name, of in rows.items()}
        load |= {name: keys[name].take(use[kept]) for name in keys.column_names}
        load["start_time"] = _dates(begins[kept])
        load["width_s"] = (np.where(is_whole, end[use], ends) - begins)[kept]
        self.rows += int(kept.sum())
        return {
            "mounts": {name: keys[name] for name in keys.column_names} | sums,
            "mount_load": load,
        }


@dataclass
class Score:
    """How the answers of `iolens site --json` compare with what was planted, over some months."""

    incidents: int = 0
    incidents_found: int = 0
    split_incidents: int = 0
    """Those that were told as two or more."""
    false_incidents: int = 0
    culprits: int = 0
    """The incidents that were found, and that a job had caused."""
    culprits_named: int = 0
    wrongly_blamed: int = 0
    unusual: int = 0
    unusual_found: int = 0
    jobs: int = 0
    false_unusual: int = 0
    ranges: int = 0
    """The figures of next runs, each of which was set beside a range that was made before it."""
    ranges_held: int = 0
    chances: float = 0

    def add(self, month: Month, answers: dict[str, Any]) -> None:
        """Add the incidents and the unusual runs."""
        true = set()
        for planted in month.incidents:
            found = [
                (place, one)
                for place, one in enumerate(answers["incidents"])
                if one["mount"] == planted.mount
                and one["start"] < planted.end
                and planted.start < one["end"]
            ]
            true |= {place for place, _ in found}
            suspects = {one["suspect"]["job_id"] for _, one in found if one["suspect"]}
            self.incidents += 1
            self.incidents_found += bool(found)
            self.split_incidents += len(found) > 1
            self.culprits += bool(found and planted.culprit)
            self.culprits_named += planted.culprit in suspects
            self.wrongly_blamed += bool(suspects - {planted.culprit})
        self.false_incidents += len(answers["incidents"]) - len(true)
        flagged = {run["job_id"] for run in answers["unusual"]}
        self.unusual += len(month.unusual)
        self.unusual_found += len(flagged & month.unusual.keys())
        self.jobs += answers["total"]["jobs"] - len(month.unusual)
        self.false_unusual += len(flagged - month.unusual.keys())

    def add_forecasts(self, tables: Path, answers: dict[str, Any]) -> None:
        """Set the forecasts that were made `--until` some time beside each program's next run."""
        forecasts = {
            (one["user"], one["program"], one["ranks"]): one for one in answers["forecasts"]
        }
        for run in pq.read_table(tables / "jobs").sort_by("start_time").to_pylist():
            if (
                run["start_time"].timestamp() < answers["end"]
                or run["cut_short"]
                or run["step"] == 1
            ):
                continue
            if forecast := forecasts.pop((run["user"], run["program"], run["ranks"]), None):
                run["run_time_s"] = (run["end_time"] - run["start_time"]).total_seconds()
                for name in [*FIGURES, "io_wait_s"]:
                    self.ranges += 1
                    self.ranges_held += forecast[name]["low"] <= run[name] <= forecast[name]["high"]
                    self.chances += forecast["chance"]
