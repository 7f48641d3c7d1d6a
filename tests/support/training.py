"""Real PyTorch loops with a planted cause of waiting each, and what iolens makes of them."""

import contextlib
import http.server
import json
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).resolve().parents[1] / "workloads" / "training"
CAUSES = ("loader-cpu", "page-faults", "network-wait", "checkpoint-stall", "slow-imports")
HEALTHY = ("healthy-prefetch", "healthy-compute")
# How far the seconds at stake may be from the loop's own figure.
TOLERANCE = 0.15


@dataclass(frozen=True)
class Outcome:
    """One loop."""

    scene: str
    run_time: float
    waited: float
    """By the loop's own timer."""
    warning: str | None
    """The first one."""
    at_stake: float

    @property
    def names_the_cause(self) -> bool:
        return self.warning == (self.scene if self.scene in CAUSES else None)

    @property
    def error(self) -> float:
        """That of the seconds at stake, as a share of the loop's figure."""
        return self.at_stake / self.waited - 1 if self.scene in CAUSES else 0.0

    @property
    def holds(self) -> bool:
        return self.names_the_cause and abs(self.error) <= TOLERANCE


class _Store(http.server.BaseHTTPRequestHandler):
    """Answers after 5 ms, as an object store in the same building would."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(0.005)
        self.send_response(200)
        self.send_header("Content-Length", "16384")
        self.end_headers()
        self.wfile.write(bytes(16384))

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def _store() -> Iterator[int]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Store) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def train(
    scene: str,
    *,
    iolens: Path,
    python: Path,
    folder: Path,
    env: Mapping[str, str],
    device: str = "cpu",
    seconds: float = 8,
) -> Outcome:
    """Runs a loop in an empty `folder`. `env` names a log folder that has no log yet."""

    def output(*argv: str | Path, **more: str) -> str:
        done = subprocess.run(
            argv, cwd=folder, env={**env, **more}, capture_output=True, text=True, timeout=600
        )
        if done.returncode:
            raise RuntimeError(f"{argv} failed:\n{done.stderr}")
        return done.stdout

    output(python, SOURCES / "prepare.py", scene)
    slow = {}
    if scene == "slow-imports":
        # A local disk answers too quickly for imports to wait, and FUSE is not on every machine.
        source, library = SOURCES.parent / "slow_names.c", folder / "slow_names.so"
        output("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library, "-ldl")
        slow["LD_PRELOAD"] = str(library)
    with _store() as port:
        loop = (python, SOURCES / "loop.py", scene, device, str(seconds))
        own = json.loads(output(iolens, "run", "--", *loop, STORE_PORT=str(port), **slow))
    summary = json.loads(output(iolens, "summary", "--json"))
    warnings = (one for one in summary["findings"] if one["severity"] != "note")
    first: dict[str, Any] = next(warnings, {"code": None, "seconds_at_stake": 0.0})
    run_time = summary["job"]["run_time_s"]
    return Outcome(scene, run_time, own["waited_s"], first["code"], first["seconds_at_stake"])
