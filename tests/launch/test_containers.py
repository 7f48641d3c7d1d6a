"""The library inside containers, and the hook that puts it into enroot's."""

from pathlib import Path

import pytest

from support.container import Contract, Enroot, bubblewrap, make_image, real
from support.life import assert_whole, run_after_mounting, writes
from support.site import as_user
from support.slurm import User, with_pyxis

WRITE = "dd if=/dev/zero of=a bs=100 count=3 status=none"
WRITTEN = {"/work/a": (3, 300)}


@pytest.fixture
def image(site):
    return make_image(site.job, "sh", "dd", "cat")


@pytest.fixture(params=[Contract, Enroot], ids=["contract", "enroot"])
def engine(request, site):
    if request.param is Enroot:
        real("enroot")
    engine = request.param(site.job)
    engine.hook.write_text(site.iolens("enroot-hook").stdout)
    engine.hook.chmod(0o755)
    return engine


def add_own_preload(image):
    """Gives the image a preload of its own, which shows in a process's maps."""
    (libc,) = image.glob("**/libc.so.6")
    host = Path("/") / libc.relative_to(image)
    (image / "libown.so").write_bytes(host.with_name("libm.so.6").read_bytes())
    return "/libown.so"


def test_an_unprivileged_container_leaves_a_log_and_a_killed_one_is_recovered(site, image):
    job, user = site.job, as_user(61001)
    line = bubblewrap(job, image)
    for path, how in [(site.prefix, "--ro-bind"), (job.logs, "--bind"), (job.spool, "--bind")]:
        (image / path.relative_to("/")).mkdir(parents=True)
        line += [how, path, path]
    line += ["--setenv", "LD_PRELOAD", site.library, "/bin/sh", "-c"]
    job.run([*user, *line, WRITE], preload=False)
    assert_whole(job, WRITTEN)
    assert job.log().stat().st_uid == 61001

    job.log().unlink()
    job.run([*user, *line, f"{WRITE}; kill -9 $$"], preload=False, status=128 + 9)
    site.iolens("recover")
    assert writes(job) == WRITTEN
    job.assert_tidy()


def test_the_hook_brings_library_settings_and_folders_and_keeps_the_images_preload(
    site, image, engine
):
    job, own = site.job, add_own_preload(image)
    with (image / "etc/environment").open("a") as environment:
        environment.write(f"LD_PRELOAD={own}\n")
    job.env["USER"] = "ada"
    site.configure(f"IOLENS_LOG_DIR='{job.logs}/a b\\c/%u'", "IOLENS_EXCLUDE=/work/b")
    job.logs /= "a b\\c/ada"
    script = f"{WRITE}; echo > b; echo > c; cat /proc/self/maps"
    result = engine.start(image, ["sh", "-c", script], env={"IOLENS_INCLUDE": "/work/c:/none"})
    assert own in result.stdout
    assert result.stderr == ""
    assert_whole(job, WRITTEN | {"/work/c": (1, 1)})


def test_a_container_that_is_killed_leaves_its_counts_on_the_host(site, image, engine):
    engine.start(image, ["sh", "-c", f"{WRITE}; kill -9 $$"], status=None)
    site.iolens("recover")
    assert writes(site.job) == WRITTEN


def test_a_log_folder_that_is_named_for_the_container_is_kept(site, image, engine):
    engine.start(image, WRITE.split(), variables=["IOLENS_LOG_DIR=/work/logs"])
    assert site.job.all_logs() == []
    site.job.logs = site.job.data / "logs"
    assert writes(site.job) == WRITTEN


def test_a_musl_image_runs_and_is_counted(site, engine):
    job = site.job
    program = job.build("portable", compiler="musl-gcc")
    # enroot needs a shell, which here brings glibc along.
    image = make_image(job, program, *(["sh"] if isinstance(engine, Enroot) else []))
    assert engine.start(image, [f"/bin/{program.name}", "append", "a", 7]).stderr == ""
    assert writes(job)["/work/a"] == (1, 7)


def old_glibc(site, image):
    libc = image / "usr/lib64/libc.so.6"
    libc.parent.mkdir(parents=True)
    libc.with_name("libc-2.12.so").write_bytes(b"GLIBC_2.12\0GLIBC_PRIVATE\0")
    libc.symlink_to("/usr/lib64/libc-2.12.so")
    # The programs still need the real one.
    (glibc,) = (image / "lib").glob("*/libc.so.6")
    glibc.rename(image / "bin/libc.so.6")
    with (image / "etc/environment").open("a") as environment:
        environment.write("LD_LIBRARY_PATH=/bin\n")


FAULTS = {
    "no library": (lambda site, _: site.library.unlink(), "libiolens.so"),
    "no command": (lambda site, _: site.command.unlink(), "bin/iolens"),
    "no log folder": (lambda site, _: site.configure("IOLENS_LOG_DIR=/proc/logs"), "/proc/logs"),
    "a file as log folder": (
        lambda site, _: site.configure(f"IOLENS_LOG_DIR={site.file}"),
        "directory",
    ),
    "the image's folder": (
        lambda site, _: site.configure("IOLENS_LOG_DIR=/etc"),
        "hide the image's",
    ),
    "old glibc": (old_glibc, "older than 2.17"),
    "turned off": (lambda site, _: site.configure("IOLENS_DISABLE=1"), ""),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_where_the_hook_cannot_help_the_container_starts_without_iolens(site, image, engine, fault):
    plant, reason = FAULTS[fault]
    plant(site, image)
    result = engine.start(image, ["sh", "-c", f"{WRITE}; cat /proc/self/maps"])
    assert "libiolens" not in result.stdout
    assert reason in result.stderr
    assert len(result.stderr.splitlines()) == bool(reason)
    assert (site.job.data / "a").stat().st_size == 300


def test_without_a_spool_the_container_still_leaves_its_log(site, image, engine):
    site.configure("IOLENS_SPOOL_DIR=/proc/spool")
    engine.start(image, WRITE.split())
    assert writes(site.job) == WRITTEN


def test_the_default_spool_is_the_hosts_and_not_the_containers(site, image):
    job, engine = site.job, Contract(site.job)
    engine.hook.write_text(site.iolens("enroot-hook").stdout)
    site.file.write_text("")
    files = {f"ENROOT_{name}": str(job.root / name) for name in ("MOUNTS", "ENVIRON")}
    mount = "mount -t tmpfs none /run && mount -t tmpfs -o size=2g none /dev/shm"
    run_after_mounting(job, mount, ["env", "-u", "LD_PRELOAD", "bash", engine.hook], env=files)
    logs = job.root / "home/.local/state/iolens"
    mounts = [line.split()[:2] for line in (job.root / "MOUNTS").read_text().splitlines()]
    assert [[str(logs)] * 2, ["/dev/shm", "/run/iolens"]] == mounts[:2]
    assert f"IOLENS_LOG_DIR={logs}\n" in (job.root / "ENVIRON").read_text()


def test_under_pyxis_only_tasks_are_recorded_and_all_preloads_are_kept(site, image):
    job, engine, own = site.job, Contract(site.job), add_own_preload(image)
    engine.hook.write_text(site.iolens("enroot-hook").stdout)
    engine.hook.chmod(0o755)
    (image / "etc/ld.so.preload").write_text(f"# the image's\n{own}\n")
    env, argv = {"SLURM_JOB_UID": "0"}, ["sh", "-c", f"{WRITE}; cat /proc/self/maps"]
    assert own in engine.start(image, argv, env=env).stdout
    assert job.all_logs() == []
    assert "LD_PRELOAD" not in (job.root / "enroot/environment").read_text()
    engine.start(image, argv, variables=["SLURM_PROCID=0"], env=env)
    assert_whole(job, WRITTEN)


def test_a_plain_srun_with_real_pyxis_leaves_one_log(site, image):
    job, cluster = site.job, with_pyxis(site.job)
    own = add_own_preload(image)
    (image / "root").mkdir()
    (image / "root/.profile").write_text(": read by the shell that opens the container\n")
    squashed = job.root / "image.sqsh"
    job.run([real("mksquashfs"), image, squashed, "-quiet"], preload=False)
    hook = Enroot(job).hook
    hook.write_text(site.iolens("enroot-hook").stdout)
    hook.chmod(0o755)
    site.file.write_text(f"IOLENS_LOG_DIR={job.logs}\n")
    job.env["ENROOT_CONFIG_PATH"] = str(hook.parents[1])
    with cluster:
        line = ["srun", "-N2", "-n4", f"--container-image={squashed}", "--container-workdir=/work"]
        line += [f"--container-mounts={job.data}:/work", f"--export=ALL,LD_PRELOAD={own}"]
        result = User(cluster, job).run([*line, "/bin/sh", "-c", f"{WRITE}; cat /proc/self/maps"])
        assert cluster.spool_files() == []
    assert own in result.stdout
    assert result.warnings == []
    assert_whole(job, {"/work/a": (12, 1200)})
    assert job.summary()["job"]["ranks"] == 4
