"""Counts the system calls that reach a folder, by strace's account."""

import re
from collections import Counter
from pathlib import Path

# A call that names a file or takes a descriptor, but for those that never leave the node.
CALLS = "%file,%desc"
LOCAL = {"close", "lseek", "fstat", "fcntl", "execve"}


def traced(output: Path) -> list[str]:
    """What to put before a command."""
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-s0", f"-etrace={CALLS}", f"-o{output}"]


def counted(output: Path, folder: Path) -> Counter[tuple[int, str]]:
    """How often each thread made each call on `folder`, or on something in it."""
    pattern = re.compile(rf'(\d+) +(\w+)\(.*?["<]{re.escape(str(folder))}[/">]')
    matches = filter(None, map(pattern.match, output.read_text().splitlines()))
    return Counter((int(match[1]), match[2]) for match in matches if match[2] not in LOCAL)
