"""What the root service costs a node, and what `--ebpf` adds to each call. Run it as root."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CALLS = 300_000
SECONDS = 20
JOB = "import time\nfile = open('out', 'wb', 0)\nwhile True: file.write(b'x'); time.sleep(0.01)"


def call_cost(source: str) -> float:
    """The least CPU time, in nanoseconds, that `dd` takes to read a byte and discard it."""

    def once() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        line = ["dd", f"if={source}", "of=/dev/null", "bs=1", f"count={CALLS}", "status=none"]
        subprocess.run(line, check=True)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    return min(once() for _ in range(5)) / CALLS * 1e9


def family(pid: int) -> list[Path]:
    """The folders in /proc of a process and its children."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    pids = [str(pid), *(child for path in lists for child in path.read_text().split())]
    return [Path("/proc", one) for one in pids]


def cpu_time(process: Path) -> int:
    return sum(int(it.read_text().split()[0]) for it in process.glob("task/*/schedstat"))


def main() -> None:
    iolens, library = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        os.chdir(folder)
        os.environ |= {"IOLENS_LOG_DIR": folder, "IOLENS_SPOOL_DIR": folder}
        Path("data").write_bytes(bytes(CALLS))
        Path("libiolens.so").write_bytes(library.read_bytes())
        plain = [call_cost(source) for source in ("/dev/zero", "data")]
        line = [str(iolens), "sample", "--ebpf", "--metrics-file=iolens.prom"]
        with subprocess.Popen(line, stderr=subprocess.PIPE) as service:
            assert service.stderr
            assert b"counting" in (said := service.stderr.readline()), said
            other, file = (
                call_cost(it) - was for it, was in zip(("/dev/zero", "data"), plain, strict=True)
            )
            print(f"a read or write of no file: +{other / 2:.0f} ns, on {plain[0] / 2:.0f} ns")
            print(f"one of a file: +{file - other / 2:.0f} ns, on {plain[1] - plain[0] / 2:.0f} ns")
            user = ["setpriv", "--reuid=4101", "--regid=4101", "--clear-groups", "env"]
            preload = f"LD_PRELOAD={folder}/libiolens.so"
            with subprocess.Popen([*user, preload, "/usr/bin/python3", "-c", JOB]) as job:
                time.sleep(5)
                before = {process: cpu_time(process) for process in family(service.pid)}
                time.sleep(SECONDS)
                for process, was in before.items():
                    name = b" ".join((process / "cmdline").read_bytes().split(b"\0")[:3]).decode()
                    memory = (process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]
                    share = (cpu_time(process) - was) / SECONDS / 1e9
                    print(f"{name}: {share:.2%} of a core, {int(memory) >> 10} MiB")
                job.terminate()
            service.terminate()


if __name__ == "__main__":
    main()
