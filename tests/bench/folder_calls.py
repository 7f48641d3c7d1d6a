"""Counts the system calls that reach a folder, by strace's account."""

import re
from collections import Counter
from pathlib import Path

# A call that names a file or takes a descriptor, but for those that never leave the node.
CALLS = "%file,%desc,clone"
LOCAL = {"close", "lseek", "fstat", "fcntl", "execve"}
# How the library starts the process that it can give up if the folder hangs.
WORKER = r"clone\(.*flags=CLONE_VM\|CLONE_FS\|CLONE_FILES\|CLONE_CHILD_CLEARTID\b"


def traced(output: Path) -> list[str]:
    """What to put before a command."""
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-s0", f"-etrace={CALLS}", f"-o{output}"]


def counted(output: Path, folder: Path) -> Counter[tuple[int, str]]:
    """How often each thread, with its workers, made each call on `folder` or on something in it."""
    pattern = re.compile(rf'(\d+) +(\w+)\(.*?["<]{re.escape(str(folder))}[/">]')
    lines = output.read_text().splitlines()
    starter = starters(lines)
    calls = (match.groups() for match in map(pattern.match, lines) if match)
    return Counter((int(starter.get(pid, pid)), call) for pid, call in calls if call not in LOCAL)


def starters(lines: list[str]) -> dict[str, str]:
    """The thread that started each worker. strace may give a call's result on a later line."""
    found, starting = {}, set()
    for line in lines:
        thread = line.split()[0]
        if re.search(WORKER, line):
            starting.add(thread)
        if thread in starting and not line.endswith("<unfinished ...>"):
            starting.remove(thread)
            found[line.split()[-1]] = thread
    return found
