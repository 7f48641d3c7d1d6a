"""The site's settings file, log folders that users share, group access and the off switches."""

import grp
import os
import shutil
from signal import SIGKILL

import pytest

from support.life import assert_whole, run_after_mounting, writes
from support.site import as_user, default_acl
from support.tools import need

ADA, BOB, STAFF = 61001, 61002, 61100
HOUR = "IOLENS_MIN_SECONDS=1h"


def write(name="a"):
    return ["dd", "if=/dev/zero", f"of={name}", "bs=100", "count=1", "status=none"]


def script(*steps):
    return ["sh", "-c", "; ".join(s if isinstance(s, str) else " ".join(s) for s in steps)]


def mode(path):
    return path.stat().st_mode & 0o7777


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_library_and_command_read_the_file_as_people_type_it(site, encoding):
    job = site.job
    lines = [
        "# Our site\u2019s settings",
        "",
        '  export iolens_log_dir = "~/my logs/$USER"   # per user',
        f"IOLENS_SPOOL_DIR='{job.spool}'",
        "IOLENS_EXCLUDE=/nowhere, ${PLACE}/b",
    ]
    site.file.write_bytes("\r\n".join(lines).encode(encoding))
    job.env |= {"USER": "ada", "PLACE": str(job.data)}
    job.logs = job.root / "home/my logs/ada"
    site.run(*script(write("a"), write("b")))
    assert_whole(job, {"a": (1, 100)})
    assert site.iolens("summary").stdout == job.iolens("summary", job.log()).stdout


def test_the_environment_overrides_the_file(site):
    site.configure("IOLENS_DISABLE=yes")
    site.run(*write())
    assert site.job.all_logs() == []
    site.job.logs = site.job.root / "mine"
    site.run(*write(), env={"IOLENS_DISABLE": "0", "IOLENS_LOG_DIR": str(site.job.logs)})
    assert writes(site.job) == {"a": (1, 100)}


def test_a_strangers_file_in_a_prefix_that_anyone_can_write_in_is_ignored(site):
    ada, job = as_user(ADA), site.job
    env = {"IOLENS_LOG_DIR": str(job.logs), "IOLENS_SPOOL_DIR": str(job.spool)}
    site.configure("IOLENS_DISABLE=yes")
    os.chown(site.file.parent, BOB, BOB)
    site.run(*write(), user=ada, env=env)
    site.prefix.chmod(0o1777)
    (warning,) = site.run(*write(), user=ada, env=env, may_warn=True).warnings
    assert f"{site.file} is another user's" in warning
    os.chown(site.library, BOB, BOB)
    site.run(*write(), user=ada, env=env)
    assert writes(job) == {"a": (1, 100)}


def test_links_to_the_library_and_the_command_lead_to_the_file(site):
    (site.job.root / "view/links").mkdir(parents=True)
    for name in ("library", "command"):
        link = site.job.root / "view/links" / getattr(site, name).name
        link.symlink_to(os.path.relpath(getattr(site, name), link.parent))
        setattr(site, name, link)
    site.run(*write())
    assert site.iolens("summary").stdout == site.job.iolens("summary", site.job.log()).stdout


def test_an_absent_file_costs_two_system_calls(site):
    site.file.unlink()
    argv = [need("strace"), "-E", f"LD_PRELOAD={site.library}", "-E", "IOLENS_DISABLE=1", "true"]
    trace = site.job.run(argv, preload=False).stderr.splitlines()
    loaded, link, file = [line for line in trace if str(site.prefix) in line]
    assert "libiolens.so" in loaded
    assert link.startswith("readlink")
    assert "iolens.conf" in file


@pytest.mark.parametrize("kind", ["tree", "launch", "batch script"])
def test_a_wrong_line_is_named_once_for_a_job_and_the_rest_holds(site, kind, any_mpi):
    site.configure("# a comment", "IOLENS_MEMORY=lots")
    steps = [write("a"), write("b"), write("c")]
    if kind == "batch script":
        line = script(f"export SLURM_JOB_ID=7 LD_PRELOAD={site.library}", *steps)
        result = site.job.run(line, preload=False, may_warn=True)
    else:
        launcher = any_mpi.launcher(3) if kind == "launch" else []
        result = site.run(*launcher, *script(*steps), may_warn=True)
    assert result.warnings == [
        f"iolens: {site.file}, line 4: IOLENS_MEMORY=lots is not a size such as 512M or 2g; ignored"
    ]
    assert set(writes(site.job)) == {"a", "b", "c"}


@pytest.mark.parametrize("what", ["folder", "program", "prose"])
def test_a_file_that_holds_no_settings_does_not_flood_the_job(site, what):
    site.file.unlink()
    if what == "folder":
        site.file.mkdir()
    else:
        site.file.write_bytes(site.library.read_bytes() if what == "program" else b"a b\n" * 99)
    folders = {"IOLENS_LOG_DIR": str(site.job.logs), "IOLENS_SPOOL_DIR": str(site.job.spool)}
    warnings = site.run(*write(), env=folders, may_warn=True).warnings
    assert [str(site.file) in line for line in warnings] == [True] * (6 if what == "prose" else 1)
    assert writes(site.job) == {"a": (1, 100)}


def test_a_short_tree_leaves_nothing(site):
    site.configure(HOUR)
    site.run(*script(write("a"), "echo > b", ["exec", *write("c")]))
    assert list(site.job.logs.iterdir()) == list(site.job.spool.iterdir()) == []


def test_a_long_tree_has_what_its_short_processes_and_earlier_images_did(site):
    site.configure("IOLENS_MIN_SECONDS=0.5")
    site.run(*script(write("a"), 'exec sh -c "sleep 0.5; exec {}"'.format(" ".join(write("b")))))
    assert_whole(site.job, {"a": (1, 100), "b": (1, 100)})


def test_a_killed_tree_is_not_taken_for_a_short_one(site):
    site.configure(HOUR)
    site.run(*script(write(), "kill -9 $$"), status=-SIGKILL)
    site.iolens("recover")
    assert writes(site.job) == {"a": (1, 100)}


def test_mpi_only_logs_an_mpi_job_with_its_wrappers_and_no_other(site, any_mpi):
    site.configure("IOLENS_MPI_ONLY=on", HOUR)
    site.run(*write())
    site.run(*any_mpi.launcher(2), *write())
    assert list(site.job.logs.iterdir()) == list(site.job.spool.iterdir()) == []
    program = f"{site.job.build('calls', any_mpi)} 'open b; write 10; close'"
    site.run(*any_mpi.launcher(2), *script(write("a"), program, write("c")))
    assert_whole(site.job, {"a": (2, 200), "b": (2, 20), "c": (2, 200)})


def test_dated_folders_that_one_user_makes_serve_the_next(site):
    job = site.job
    job.spool.rmdir()
    job.spool = job.root / "tmp/spool"
    site.configure(f"IOLENS_LOG_DIR={job.logs}/%Y/all/%u")
    site.run(*write("a"), user=as_user(ADA, umask="077"))
    site.run(*write("b"), user=as_user(BOB))
    logs = sorted(job.logs.rglob("*.iolens"), key=lambda log: log.parent.name)
    assert [(log.parent.name, mode(log.parent), mode(log)) for log in logs] == [
        (f"u{ADA}", 0o700, 0o600),
        (f"u{BOB}", 0o755, 0o600),
    ]
    assert {mode(folder) for folder in [*logs[0].parents[1:3], job.spool]} == {0o1777}


def test_the_date_is_that_on_which_slurm_started_the_job(site):
    site.configure(f"IOLENS_LOG_DIR={site.job.logs}/%Y-%m-%d")
    site.run(*write(), env={"SLURM_JOB_ID": "7", "SLURM_JOB_START_TIME": "1709251199"})
    assert [log.parent.name for log in site.job.logs.rglob("*.iolens")] == ["2024-02-29"]


def test_a_folder_without_a_date_is_not_opened_to_others(site):
    site.configure(f"IOLENS_LOG_DIR={site.job.logs}/mine/%Y")
    site.run(*write())
    (log,) = site.job.logs.rglob("*.iolens")
    assert [mode(folder) & 0o022 for folder in log.parents[:2]] == [0, 0]


@pytest.mark.parametrize("ending", ["exit", "kill", "parts"])
@pytest.mark.parametrize("member", [True, False], ids=["member", "setgid_folder"])
def test_the_log_group_reads_logs_and_others_do_not(site, member, ending):
    job, ada = site.job, as_user(ADA, *([STAFF] if member else []), umask="077")
    if not member:
        os.chown(job.logs, 0, STAFF)
        job.logs.chmod(0o3777)
        default_acl(job.logs)
    site.configure(f"IOLENS_LOG_DIR={job.logs}/%Y/%u", f"IOLENS_LOG_GROUP={STAFF}")
    if ending == "kill":
        site.run(*script(write(), "kill -9 $$"), user=ada, status=-SIGKILL)
        site.configure()
        # Root would act with the groups that the node lists for this user, and it lists none.
        site.iolens("recover", user=ada if member else None)
    else:
        for _ in range(2 if ending == "parts" else 1):
            site.run(*write(), user=ada, env={"SLURM_JOB_ID": "7"})
    (log,) = job.logs.rglob("*.iolens")
    assert (log.stat().st_uid, log.stat().st_gid, mode(log)) == (ADA, STAFF, 0o640)
    site.iolens("summary", log, user=as_user(BOB, STAFF))
    assert "Permission denied" in site.iolens("summary", log, user=as_user(BOB), status=1).stderr


@pytest.mark.parametrize("program", [script("echo > a"), write()], ids=["sh", "closes_stderr"])
def test_a_log_that_cannot_be_given_to_the_group_stays_private_and_says_so(site, program):
    site.configure(f"IOLENS_LOG_GROUP={STAFF}")
    (warning,) = site.run(*program, user=as_user(ADA), may_warn=True).warnings
    assert f"stays private: you are not in IOLENS_LOG_GROUP={STAFF}" in warning
    assert mode(site.job.log()) == 0o600


def test_the_group_may_be_named(site):
    site.configure(f"IOLENS_LOG_GROUP={grp.getgrgid(os.getegid()).gr_name}")
    site.run(*write())
    assert (site.job.log().stat().st_gid, mode(site.job.log())) == (os.getegid(), 0o640)


def test_a_group_of_the_directory_service_is_looked_up_by_the_command_alone(site):
    job = site.job
    service = job.build("group_service", flags=("-shared", "-fPIC"))
    shutil.copy(service, job.root / "libnss_site.so.2")
    (job.root / "nsswitch.conf").write_text("passwd: files\ngroup: files site\n")
    site.configure("IOLENS_LOG_GROUP=remote")

    def run(*argv):
        mount = f"mount --bind {job.root}/nsswitch.conf /etc/nsswitch.conf"
        env = {"LD_LIBRARY_PATH": str(job.root), "IOLENS_DISABLE": "1"}
        argv = ["env", "-u", "IOLENS_DISABLE", f"LD_PRELOAD={site.library}", *argv]
        return run_after_mounting(job, mount, argv, env=env, may_warn=True)

    (warning,) = run(*write()).warnings
    assert "line 3: IOLENS_LOG_GROUP=remote is not a group of /etc/group or a group's" in warning
    assert mode(job.log()) == 0o600
    job.log().unlink()
    assert "IOLENS_LOG_GROUP" not in run(site.command, "run", "--", *write()).stderr
    assert mode(job.log()) == 0o640
