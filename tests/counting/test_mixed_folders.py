"""Data in /opt, /run and /var counts, and the software and the system's own files there do not."""

import shlex
import sys
from pathlib import Path

import pytest

from support.server import UNSHARE, profiled

TOPS = ("/opt", "/run", "/var")
DATA = [
    "/opt/data/train.bin",
    "/opt/share/a",
    "/opt/ml/input/data/train/bin/a",
    "/run/data/a",
    "/run/media/me/disk/lib/a",
    "/run/user/1000/a",
    "/var/a",
    "/var/cache/datasets/a",
    "/var/lib/mine/a",
    "/var/lib/kubelet/pods/p/volumes/etc/a",
    "/var/opt/cray/dws/mounts/a",
    "/var/tmp/lib/a",
]
NOT_DATA = [
    "/opt/bin/tool",
    "/opt/conda/conda-meta/history",
    "/opt/conda/lib/python3.12/site-packages/a.py",
    "/opt/conda/share/locale/de/a.mo",
    "/opt/intel/oneapi/mpi/2021/etc/tuning.dat",
    "/opt/venv/pyvenv.cfg",
    "/run/nscd/passwd",
    "/run/secrets/token",
    "/var/cache/nscd/hosts",
    "/var/lang/lib/libpython3.so",
    "/var/lib/sss/mc/passwd",
    "/var/run/secrets/kubernetes.io/token",
    "/var/run/systemd/a",
    "/var/spool/slurmd/job1/slurm_script",
]


def run_in_empty_folders(job, command, files=(), before="true"):
    """Run `command` with new file systems on the three folders, which hold only `files`."""
    if str(Path(sys.executable).resolve()).startswith(TOPS) or str(job.root).startswith(TOPS):
        pytest.skip("the tests themselves lie in a folder that this one hides")
    mounts = " && ".join(f"mount -t tmpfs none {top}" for top in TOPS)
    if job.run([*UNSHARE, "sh", "-c", mounts], preload=False, status=None).status != 0:
        pytest.skip("nothing can be mounted here")
    made = [f"mkdir -p {Path(name).parent} && echo 123456789 >{name}" for name in files]
    setup = " && ".join([mounts, "ln -s ../run /var/run", *made, before, 'exec "$@"'])
    job.run([*UNSHARE, "sh", "-c", setup, "sh", *profiled(job), *command], preload=False)


def reading(job, names):
    return [job.build("calls"), *(f"open_read {name}; read 10; close" for name in names)]


def bytes_read(job):
    return {name: of["bytes_read"] for name, of in job.files().items() if of["bytes_read"]}


def test_data_counts_and_software_does_not(job):
    run_in_empty_folders(job, reading(job, DATA + NOT_DATA), DATA + NOT_DATA)
    assert bytes_read(job) == dict.fromkeys(DATA, 10)
    assert job.summary()["layers"]["posix"]["bytes_read"] == 10 * len(DATA)


def test_a_command_that_uses_only_software_leaves_no_log(job):
    folders = sorted({str(Path(name).parent) for name in NOT_DATA if "/lib/p" in name})
    script = f"PATH=/opt/conda/bin:/opt/bin:$PATH; cat {shlex.join(NOT_DATA)}; ls {folders[0]}"
    run_in_empty_folders(job, ["sh", "-c", script], NOT_DATA)
    assert job.all_logs() == []


def test_a_python_environment_there_leaves_no_log(job):
    make = f"{shlex.quote(sys.executable)} -m venv --without-pip /opt/venv"
    run_in_empty_folders(job, ["/opt/venv/bin/python", "-BIc", "pass"], before=make)
    home = Path(sys.base_prefix)
    logs = job.all_logs()
    # The interpreter itself may be installed in a folder that counts.
    assert logs == [] or not home.is_relative_to("/usr")
    assert not [name for log in logs for name in bytes_read(job) if name.startswith(TOPS)]


def test_a_path_may_lead_through_software_to_data(job):
    files = ["/opt/app/bin/app", "/opt/app/data/a"]
    run_in_empty_folders(job, reading(job, ["/opt/app/bin/../data/a"]), files)
    assert bytes_read(job) == {"/opt/app/data/a": 10}


def test_a_working_folder_behind_a_link_into_var_counts(job):
    (job.data / "scratch").symlink_to("/var/scratch")
    run_in_empty_folders(job, reading(job, ["a"]), ["/var/scratch/a"], before="cd scratch")
    assert bytes_read(job) == {"/var/scratch/a": 10}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"IOLENS_EXCLUDE": "/opt:/run:/var", "IOLENS_INCLUDE": "/var/tmp"}, ["/var/tmp/lib/a"]),
        ({"IOLENS_EXCLUDE": "/", "IOLENS_INCLUDE": "/opt/bin"}, ["/opt/bin/tool"]),
        ({"IOLENS_INCLUDE": "/"}, DATA),
        ({"IOLENS_INCLUDE": "/opt"}, DATA + [name for name in NOT_DATA if name.startswith("/opt")]),
        (
            {"IOLENS_INCLUDE": "/run/secrets"},
            [*DATA, "/run/secrets/token", "/run/secrets/kubernetes.io/token"],
        ),
    ],
)
def test_a_rule_replaces_the_defaults_in_its_folder(job, settings, expected):
    job.env |= settings
    run_in_empty_folders(job, reading(job, DATA + NOT_DATA), DATA + NOT_DATA)
    assert bytes_read(job) == dict.fromkeys(expected, 10)
