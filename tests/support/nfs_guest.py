"""The first process of a user-mode Linux, in which the nodes of Slurm steps end together. Each node
is a client of its own to the kernel's NFS server, on the guest's loopback."""

import ctypes
import fcntl
import json
import os
import random
import socket
import struct
import subprocess
import time
from pathlib import Path

NODES = 8
libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, kind: str, options: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    failed = libc.mount(source.encode(), target.encode(), kind.encode(), 0, options.encode())
    assert not failed, (target, os.strerror(ctypes.get_errno()))


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True)


def start_server(packages: str) -> None:
    for folder in ("/mnt", "/run", "/var/lib"):
        mount("tmpfs", folder, "tmpfs")
    for kind, folder in (("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/mnt/dev")):
        mount(kind, folder, kind)
    set_flags, up = 0x8914, 0x41
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", up))
    socket.sethostname("localhost")
    mount("/mnt/dev/ubda", "/mnt/store", "ext4")
    shell(f"""
        mount --bind /mnt/dev /dev
        mkdir -p /mnt/kernel/lib/modules /mnt/etc /var/lib/nfs/v4recovery /run/rpcbind
        touch /var/lib/nfs/{{etab,rmtab}}
        cp /etc/passwd /mnt/etc && echo _rpc:x:105:65534::/:/bin/false >>/mnt/etc/passwd
        cp -a /etc/{{netconfig,services,protocols,hosts,group,ld.so.cache}} /mnt/etc
        mount --bind /mnt/etc /etc
        cp -a {packages}/usr/lib/uml/modules/* /mnt/kernel/lib/modules
        (exec -a depmod kmod -b /mnt/kernel)
        (exec -a modprobe kmod -d /mnt/kernel -a nfsd nfsv4)
        mount -t nfsd nfsd /proc/fs/nfsd
        echo 10 | tee /proc/fs/nfsd/nfsv4{{grace,lease}}time
        rpcbind
        exportfs -i -o rw,fsid=0,{os.environ["SQUASH"]},no_subtree_check,insecure \\
            127.0.0.1:/mnt/store
        rpc.mountd
        rpc.nfsd -H 127.0.0.1 8
        echo Y >/proc/fs/nfsd/v4_end_grace || true
    """)
    options = "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache"
    for node in range(NODES):
        mount("127.0.0.1:/", f"/mnt/client{node}", "nfs", options)


def run_step(job: int) -> None:
    """Each node reads 1,000 bytes, and all end within 40 ms."""
    os.mkdir(f"/mnt/store/{job}")
    os.chmod(f"/mnt/store/{job}", 0o777)
    tasks = []
    for node in range(NODES):
        variables = {
            "IOLENS_LOG_DIR": f"/mnt/logs/{job}",
            "IOLENS_SPOOL_DIR": f"/mnt/spool{node}",
            "SLURM_JOB_ID": job,
            "SLURM_STEP_ID": 0,
            "SLURM_PROCID": node,
            "SLURM_STEP_NUM_TASKS": NODES,
            "SLURM_STEP_NUM_NODES": NODES,
            "LD_PRELOAD": os.environ["LIBRARY"],
        }
        settings = " ".join(f"{name}={value}" for name, value in variables.items())
        line = f"hostname node{node}; mount --bind /mnt/client{node} /mnt/logs; "
        line += f"exec env {settings} cat /mnt/input -"
        argv, pipe = ["unshare", "--uts", "--mount", "sh", "-c", line], subprocess.PIPE
        tasks.append(subprocess.Popen(argv, stdin=pipe, stdout=pipe))
    for task in tasks:
        assert task.stdout
        task.stdout.read(1000)
    random.shuffle(tasks)
    for task in tasks:
        assert task.stdin
        task.stdin.close()
        time.sleep(random.uniform(0, 0.005))
    statuses = [task.wait() for task in tasks]
    assert statuses == [0] * NODES, statuses


def bytes_read(job: int, log: str) -> int:
    env = {**os.environ, "IOLENS_LOG_DIR": f"/mnt/client0/{job}"}
    summary = subprocess.check_output([os.environ["COMMAND"], "summary", "--json", log], env=env)
    return int(json.loads(summary)["layers"]["posix"]["bytes_read"])


def main() -> None:
    packages = os.environ["PACKAGES"]
    folders = [
        f"{root}/{it}" for root in (packages, "") for it in ("bin", "sbin", "usr/bin", "usr/sbin")
    ]
    os.environ["PATH"] = ":".join(folders)
    os.environ["LD_LIBRARY_PATH"] = (
        f"{packages}/usr/lib/x86_64-linux-gnu:{packages}/lib/x86_64-linux-gnu"
    )
    start_server(packages)
    os.mkdir("/mnt/logs")
    Path("/mnt/input").write_bytes(bytes(1000))
    for job in range(1, int(os.environ["STEPS"]) + 1):
        run_step(job)
        logs = len(list(Path(f"/mnt/store/{job}").glob("*.iolens")))
        print(f"step: {logs} log, {bytes_read(job, str(job))} bytes", flush=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(f"failed: {error!r}", flush=True)
    libc.reboot(0x4321FEDC)
