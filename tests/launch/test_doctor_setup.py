"""`iolens doctor` on a sound set-up, and with each fault planted in it."""

import os
import shutil

import pytest

from support.container import bubblewrap, make_image
from support.life import run_after_mounting
from support.mpi import need_mpi
from support.site import as_user, default_acl
from support.tools import need

ADA, STAFF = 61001, 61100
CHECKS = [
    "library",
    "settings",
    "log folder",
    "spool",
    "MPI",
    "threads",
    "Python",
    "page faults",
    "scheduler",
    "container",
]


@pytest.fixture
def site(site):
    """With a PATH of its own, so that the doctor sees no MPI, scheduler or enroot."""
    site.path = site.job.root / "path"
    site.path.mkdir()
    site.job.env["SLURM_CONF"] = str(site.job.root / "slurm.conf")
    return site


def parse(output):
    """Each finding as (check, level, text), with what mends it at the end of the text."""
    lines = output.replace(f"\n{' ' * 19}To mend:", " To mend:").splitlines()
    return [(line[:12].strip(), line[12:19].strip(), line[19:]) for line in lines]


def doctor(site, *options, user=(), mounts=None, env=None):
    argv = [*user, "env", "-u", "LD_PRELOAD", f"PATH={site.path}", site.command, "doctor", *options]
    settings = {"status": None, "may_warn": True, "env": env}
    if mounts:
        settings["env"] = {"IOLENS_SKIP": "env"}
        result = run_after_mounting(site.job, mounts, argv, **settings)
    else:
        result = site.job.run(argv, preload=False, **settings)
    findings = parse(result.stdout)
    assert result.status == any(level == "FAULT" for _, level, _ in findings), str(result)
    assert all(level == "ok" or "To mend: " in text for _, level, text in findings)
    return findings


def troubles(findings):
    """All but what is in order. These tests may themselves run in a container."""
    found = [f for f in findings if f[1] != "ok" and "the container's own" not in f[2]]
    return [f for f in found if f[0] not in ("threads", "page faults")]


def assert_only(findings, check, level, *words):
    ((found_check, found_level, text),) = troubles(findings)
    assert (found_check, found_level) == (check, level)
    assert [word for word in words if word not in text] == [], text


def test_a_sound_set_up_passes_and_keeps_nothing_even_inside_a_step(site, mpi):
    site.configure(f"IOLENS_LOG_DIR={site.job.logs}/%j")
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    line = ["doctor", "--mpirun", mpi.tool("mpirun")]
    output = site.iolens(*line, env=step | {"SLURM_PROCID": "1"}).stdout
    findings = {check: (level, text) for check, level, text in parse(output)}
    assert list(findings) == CHECKS
    assert {findings[check][0] for check in ("library", "settings", "spool", "MPI")} == {"ok"}
    assert "2 ranks under" in findings["MPI"][1]
    assert "this job's id, 7" in findings["scheduler"][1]
    assert "a probe's log arrived" in output
    assert [*site.job.logs.iterdir(), *site.job.spool.iterdir()] == []
    assert list((site.job.root / "tmp").glob(".tmp*")) == []


def test_a_sound_set_up_has_nothing_to_mend(site):
    assert troubles(doctor(site)) == []


@pytest.mark.parametrize(
    ("damage", "words"), [("gone", "neither at"), ("cut", "cannot be preloaded")]
)
def test_a_library_that_does_not_load(site, damage, words):
    site.library.unlink() if damage == "gone" else site.library.write_bytes(b"\x7fELF")
    assert_only(doctor(site), "library", "FAULT", words, "install iolens again")


def test_a_library_that_others_cannot_read(site):
    as_user(ADA)
    site.library.parent.chmod(0o700)
    assert_only(doctor(site), "library", "note", f"chmod o+x {site.library.parent}")


def test_another_release_in_ld_preload(site):
    old = shutil.copy(site.library, site.job.root)
    argv = ["env", f"PATH={site.path}", f"LD_PRELOAD={old}", site.command, "doctor"]
    findings = parse(site.job.run(argv, preload=False).stdout)
    assert_only(findings, "library", "note", old, "iolens libpath")


def test_a_wrong_line_even_if_this_user_overrides_it(site):
    site.configure("IOLENS_MEMORY=lots")
    findings = doctor(site, env={"IOLENS_MEMORY": "1g"})
    assert_only(findings, "settings", "FAULT", f"{site.file}, line 3")


def test_a_settings_file_that_anyone_can_change(site):
    site.file.chmod(0o666)
    assert_only(doctor(site), "settings", "FAULT", f"chmod o-w {site.file}")


@pytest.mark.parametrize("name", ["IOLENS_DISABLE", "IOLENS_MPI_ONLY", "IOLENS_MIN_SECONDS"])
def test_an_off_switch_is_pointed_out_and_does_not_stop_the_probes(site, name):
    site.configure(f"{name}=1", "IOLENS_SKIP=posix")
    assert_only(doctor(site), "settings", "note", f"export {name}=0")


def test_a_log_folder_that_the_user_cannot_write(site):
    site.job.logs.chmod(0o755)
    findings = doctor(site, user=as_user(ADA), env={"IOLENS_LOG_DIR": f"{site.job.logs}/%Y"})
    assert_only(findings, "log folder", "FAULT", "Permission denied", f"1777 {site.job.logs}")
    assert site.job.spool_files() == []


def test_a_log_folder_that_cannot_be_listed(site):
    site.job.logs.chmod(0o1733)
    assert_only(doctor(site, user=as_user(ADA)), "log folder", "FAULT", "cannot be listed")


@pytest.mark.parametrize(
    ("top", "dated", "level", "words"),
    [
        (0o755, 0o755, "note", "only its owner"),
        (0o1777, 0o755, "FAULT", "only its owner"),
        (0o777, 0o777, "note", "anyone can delete"),
    ],
)
def test_a_log_folder_that_would_fail_other_users(site, top, dated, level, words):
    site.configure(f"IOLENS_LOG_DIR={site.job.logs}/%Y")
    site.run("sh", "-c", "echo > a")
    (year,) = site.job.logs.iterdir()
    site.job.logs.chmod(top)
    year.chmod(dated)
    mend = f"chmod 1777 {year if level == 'FAULT' else site.job.logs}"
    assert_only(doctor(site), "log folder", level, words, mend)


def test_a_log_group_is_mended_step_by_step(site):
    ada, logs = as_user(ADA), site.job.logs
    site.configure(f"IOLENS_LOG_DIR={logs}/%Y", f"IOLENS_LOG_GROUP={STAFF}")
    assert_only(doctor(site, user=ada), "log folder", "FAULT", f"chgrp {STAFF}", f"g+s {logs}")
    os.chown(logs, -1, STAFF)
    logs.chmod(0o3777)
    assert_only(doctor(site, user=ada), "log folder", "FAULT", "setfacl")
    assert_only(doctor(site), "log folder", "note", "setfacl")
    default_acl(logs)
    assert troubles(doctor(site, user=ada)) == []


def test_the_doctor_leaves_no_dated_folder_and_names_one_that_is_older_than_the_group(site):
    logs = site.job.logs
    site.configure(f"IOLENS_LOG_DIR={logs}/%Y/%m/%d", f"IOLENS_LOG_GROUP={STAFF}")
    assert troubles(doctor(site)) == []
    assert list(logs.iterdir()) == []
    site.run("sh", "-c", "echo > a")
    (year,) = logs.iterdir()
    os.chown(logs, -1, STAFF)
    logs.chmod(0o3777)
    default_acl(logs)
    assert_only(doctor(site), "log folder", "FAULT", f"chgrp -R {STAFF} {year} ")


def test_a_log_folder_in_a_nodes_memory(site):
    findings = doctor(site, mounts=f"mount -t tmpfs none {site.job.logs}")
    assert_only(findings, "log folder", "note", "shared file system")


@pytest.mark.parametrize(
    ("hidden", "words"), [("schedstat", "waiting for a core"), ("syscall wchan", "why a thread")]
)
def test_a_proc_that_says_too_little_of_threads(site, hidden, words):
    mounts = f"for name in {hidden}; do mount --bind /dev/null /proc/$$/task/$$/$name; done"
    ((_, level, text),) = (it for it in doctor(site, mounts=mounts) if it[0] == "threads")
    assert (level, words in text) == ("note", True)


def test_a_spool_that_cannot_be_used(site):
    site.configure("IOLENS_SPOOL_DIR=/proc/spool")
    assert_only(doctor(site), "spool", "FAULT", "/proc/spool", "set IOLENS_SPOOL_DIR")


OWN_NODE = "mount -t tmpfs none /run && mount -t tmpfs -o size=2g none /dev/shm"


@pytest.mark.parametrize(
    ("stock", "drop_in", "removes"),
    [("yes", "", True), ("no", "", False), ("yes", "no", False), ("no", "true", True)],
)
def test_systemd_that_empties_the_spool(site, stock, drop_in, removes):
    site.file.write_text(f"IOLENS_LOG_DIR={site.job.logs}")
    own = site.job.root / "systemd"
    for folder in ("system", "logind.conf.d"):
        (own / folder).mkdir(parents=True)
    (own / "logind.conf").write_text(f"[Login]\n#RemoveIPC={stock}\n")
    if drop_in:
        (own / "logind.conf.d/site.conf").write_text(f"[Login]\nRemoveIPC = {drop_in}\n")
    hide = "if [ -d /etc/systemd ]; then mount -t tmpfs none /etc/systemd; fi"
    findings = doctor(site, mounts=f"{OWN_NODE} && {hide} && cp -r {own} /run")
    assert [check for check, _, text in troubles(findings)] == ["spool"] * removes
    assert any("RemoveIPC=no" in text for *_, text in findings) == removes


@pytest.mark.parametrize("mended_by", [None, "/run/iolens", "Dirs"])
def test_slurm_that_takes_the_spool_away_with_the_job(site, mended_by):
    site.file.write_text(f"IOLENS_LOG_DIR={site.job.logs}")
    (site.job.root / "slurm.conf").write_text("#JobContainerType=none\ninclude more.conf\n")
    (site.job.root / "more.conf").write_text("jobcontainertype = job_container/tmpfs # why\n")
    if mended_by == "Dirs":
        (site.job.root / "job_container.conf").write_text("BasePath=/local Dirs=/tmp,/var/tmp\n")
    mend = " && mkdir -m 1777 /run/iolens" if mended_by == "/run/iolens" else ""
    findings = doctor(site, mounts=OWN_NODE + mend)
    if mended_by:
        assert troubles(findings) == []
    else:
        assert_only(findings, "scheduler", "note", "deletes /dev/shm", "/run/iolens")


@pytest.mark.parametrize(
    ("script", "level", "words"),
    [
        ('LD_PRELOAD= exec {mpirun} "$@"', "FAULT", "does not pass LD_PRELOAD"),
        ('[ -z "$LD_PRELOAD" ]', "FAULT", "fails only under iolens"),
        ("echo no slots >&2; exit 3", "note", "no slots"),
        ('[ "$1" = --version ] || exec sleep 100', "note", "had not finished after"),
    ],
    ids=["drops the preload", "fails under it", "always fails", "hangs"],
)
def test_an_mpirun_that_does_not_do(site, script, level, words):
    mpirun = need(need_mpi("mpich").tool("mpirun"))
    wrapper = site.path / "mpirun"
    wrapper.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script.format(mpirun=mpirun)}\n")
    wrapper.chmod(0o755)
    # On a busy machine, a short limit may cut the other probes short too.
    findings = doctor(site, "--timeout", 2 if "sleep" in script else 60)
    if "sleep" in script:
        assert any(words in text for *_, text in findings)
    else:
        assert_only(findings, "MPI", level, words)


def test_enroots_hook_is_mended_step_by_step(site):
    (site.path / "enroot").touch(0o755)
    hook = site.job.root / "enroot/hooks.d/90-iolens.sh"
    hook.parent.mkdir(parents=True)
    site.job.env["ENROOT_SYSCONF_PATH"] = str(hook.parents[1])
    assert_only(doctor(site), "container", "note", f"iolens enroot-hook > {hook}")
    hook.write_text(site.job.iolens("enroot-hook").stdout)
    assert_only(doctor(site), "container", "FAULT", "executable")
    hook.chmod(0o755)
    assert_only(doctor(site), "container", "note", "not the hook that this iolens prints")
    hook.write_text(site.iolens("enroot-hook").stdout)
    assert troubles(doctor(site)) == []


@pytest.mark.parametrize("mounted", [False, True])
def test_a_container_that_keeps_logs_and_spool_to_itself(site, mounted):
    job = site.job
    image = make_image(job, site.command)
    (image / ".dockerenv").touch()
    site.file.write_text("IOLENS_LOG_DIR=/logs\nIOLENS_SPOOL_DIR=/spool\n")
    line = [*bubblewrap(job, image), "--ro-bind", site.prefix, site.prefix]
    line += ["--bind", job.logs, "/logs", "--bind", job.spool, "/spool"] if mounted else []
    findings = parse(job.run([*line, site.command, "doctor"], preload=False).stdout)
    said = [(level, text.split()[0]) for check, level, text in findings if check == "container"]
    assert said == ([("ok", "in")] if mounted else [("note", "/logs"), ("note", "/spool")])
