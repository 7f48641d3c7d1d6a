"""`iolens srun` with pyxis: the mounts that it asks for, and real containers."""

import shlex
import shutil

import pytest

from support.container import make_image, real
from support.slurm import User, with_pyxis
from support.steps import SIX, await_ranks, check, running_job


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (
            ["--container-im", "a#b", "--container-mounts=/old", "--container-mounts", "/u:/v:ro"],
            {},
        ),
        ([], {"PYXIS_CONTAINER_IMAGE": "a#b", "PYXIS_CONTAINER_MOUNTS": "/u:/v:ro"}),
        (["--container-name=kept", "--container-mounts=/u:/v:ro"], {}),
    ],
    ids=["image", "variables", "name"],
)
def test_a_container_is_given_the_users_mounts_and_ours(site, options, env):
    job = site.job
    site.configure(f"IOLENS_LOG_DIR={job.logs}/%Y/%m")
    words = shlex.split(site.iolens("srun", "--dry-run", *options, "app", env=env).stdout)
    (mounts,) = [word.partition("=")[2] for word in words if word.startswith("--container-mounts")]
    (preloads,) = job.logs.glob(".*/ld.so.preload*")
    assert preloads.read_text() == f"{site.library}\n"
    assert mounts.split(",") == [
        "/u:/v:ro",
        f"{job.logs}:{job.logs}",
        f"{job.spool}:{job.spool}",
        f"{site.library}:{site.library}:ro",
        f"{preloads}:/etc/ld.so.preload:ro",
        f"{site.file}:{site.file}:ro",
    ]
    # A container of that name may be running, and is then not given any mounts.
    assert ("LD_PRELOAD" in " ".join(words)) == ("--container-name=kept" not in options)
    assert words[-1] == "app"


def test_real_pyxis_keeps_the_images_preload_and_runs_musl(site):
    real("enroot")
    job, program = site.job, site.job.build("step")
    site.file.write_text(f"IOLENS_LOG_DIR={job.logs}\nIOLENS_VERBOSE=1\n")
    musl = shutil.copy(job.build("step", compiler="musl-gcc"), job.root / "musl")
    image = make_image(job, "sh", "cat", program, musl)
    (libc,) = image.glob("**/libc.so.6")
    shutil.copy(f"/{libc.relative_to(image).with_name('libm.so.6')}", image / "libown.so")
    for name, variables in {"plain": "", "own": "LD_PRELOAD=/libown.so\n"}.items():
        (image / "etc/environment").write_text(f"PATH=/bin\n{variables}")
        job.run([real("mksquashfs"), image, job.root / f"{name}.sqsh", "-quiet"], preload=False)

    with with_pyxis(job) as cluster:
        user = User(cluster, job)
        start = [site.command, "srun", *SIX, "-K", f"--container-mounts={job.data}:/work"]
        start += ["--container-workdir=/work"]
        script = "cat /proc/self/maps >&2; exec step end"
        result = user.run([*start, f"--container-image={job.root}/own.sqsh", "sh", "-c", script])
        assert "/libown.so" in result.stderr
        assert f"iolens: wrote {job.log()}" in result.warnings
        check(user, 15, complete=True)

        job.log().unlink()
        user.run([*start, f"--container-image={job.root}/plain.sqsh", "/bin/musl", "end"])
        check(user, 15, complete=True)

        job.log().unlink()
        for folder in job.data.glob("ready.*"):
            folder.rmdir()
        named = [f"--container-image={job.root}/own.sqsh", "--container-name=kept"]
        with user.start([*start, *named, "/bin/step", "wait"]) as running:
            await_ranks(user)
            cluster.ask("scancel", f"{running_job(user)}.0")
            running.wait()
        check(user, 10, complete=False)
