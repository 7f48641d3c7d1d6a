"""A file has one record, under its true name, whatever symbolic links lead to it."""

import platform
import re
import sys
import tempfile
from pathlib import Path

import pytest

from support.figures import Figures, script
from support.scenario import counted
from support.server import UNSHARE, profiled, python
from support.tools import need


@pytest.fixture(autouse=True)
def _links(job):
    for folder in ("real/deep/sub", "other"):
        (job.data / folder).mkdir(parents=True)
    (job.data / "link").symlink_to(job.data / "real/deep")
    (job.data / "chain").symlink_to("link/sub/..")
    (job.data / "loop").symlink_to("loop")


@pytest.fixture
def elsewhere(job):
    """A folder on another file system."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if Path(folder).stat().st_dev == job.data.stat().st_dev:
            pytest.skip("the test's folder is in /dev/shm")
        yield Path(folder)


def write(*names):
    return "".join(f"f = create({name!r}); put(f, 1); close(f)\n" for name in names)


@pytest.mark.parametrize("kernel", ["new", "old"])
def test_every_way_to_a_file_leads_to_one_record(job, kernel):
    ways = ["link/f", f"{job.data}/link/f", "real/deep/f", "chain/f", "link/sub/../f", "link//./f"]
    code = write(*ways * 2, "y", "link/../y", "other/../y", "link/sub/a", "link/../deep/f")
    code += "put(create('f', dir_fd=open('chain', O_RDONLY)), 1); chdir('link');" + write("f")
    job.run([*profiled(job, kernel), *python(code)], preload=False)
    expected = {"real/deep/f": 15, "y": 2, "real/y": 1, "real/deep/sub/a": 1}
    assert Figures(job).of("writes") == expected


def test_links_are_followed_without_proc(job):
    hidden = [*UNSHARE, "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    if job.run([*hidden, "true"], preload=False, status=None).status != 0:
        pytest.skip("no mount namespace can be made here")
    job.run([*hidden, *profiled(job), *python(write("chain/f", "real/deep/f"))], preload=False)
    assert Figures(job).of("writes") == {"real/deep/f": 2}


def test_calls_on_names_follow_the_links_that_the_kernel_follows(job):
    code = """
        path.exists("link/missing"); path.exists("real/deep/missing"); path.exists("loop/x")
        mkdir("chain/d"); stat("real/deep/d"); stat("link/d/")
        close(create("real/deep/a")); rename("chain/a", "link/b"); stat("link/b"); unlink("chain/b")
        lstat("link"); stat("link"); unlink("link")
    """
    script(job, code)
    figures = Figures(job)
    assert figures.of("failed_lookups") == {"real/deep/missing": 2}
    assert figures.of("mkdirs", "stats", "rename_sources", "rename_targets", "unlinks") == {
        "real/deep": (0, 1, 0, 0, 0),
        "real/deep/d": (1, 2, 0, 0, 0),
        "real/deep/b": (0, 1, 1, 1, 1),
        "link": (0, 1, 0, 0, 1),
    }


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("unlink('link'); symlink('other', 'link')", "other/f"),
        ("symlink('other', 'new'); rename('new', 'link')", "other/f"),
        ("unlink('link'); mkdir('link')", "link/f"),
        ("system('ln -sfn other link')", "other/f"),
        ("system('rm link; mkdir link')", "link/f"),
        ("system('unlink link; mkdir link')", "link/f"),
        ("system('IOLENS_EXCLUDE=$PWD unlink link; mkdir link')", "link/f"),
        ("system('mv link gone; mkdir link')", "link/f"),
        ("system('mv link/sub/../../../link gone; mv other link')", "link/f"),
        ("rename('real/deep', 'real/old'); symlink('../other', 'real/deep')", "other/f"),
        ("system('mv real/deep real/old; ln -s ../other real/deep')", "other/f"),
    ],
)
def test_a_link_that_the_job_changes_leads_to_its_new_target(job, change, after):
    script(job, f"{write('link/f', 'link/f')}{change}\n{write('link/f')}")
    before = "real/old/f" if "real/old" in change else "real/deep/f"
    assert Figures(job).of("writes") == {before: 2, after: 1}


def test_a_link_may_be_tried_before_its_target_exists(job):
    code = "symlink('later', 'early'); path.exists('early/f'); mkdir('later')\n"
    script(job, code + write("early/f"))
    assert Figures(job).of("writes") == {"later/f": 1}


def test_a_link_to_a_file_keeps_its_name_unless_it_leaves_its_file_system(job, elsewhere):
    for name in ("near", "far", "seen"):
        target = job.data / "real" if name == "near" else elsewhere
        (target / name).touch()
        (job.data / "other" / name).symlink_to(target / name)
    names = ["other/far", "other/near", "other/plain", "other/seen", f"{elsewhere}/far"]
    script(job, "stat('other/seen')\n" + write(*names * 2))
    assert counted(job, "writes") == {
        "other/near": (2,),
        "other/plain": (2,),
        f"{elsewhere}/far": (4,),
        f"{elsewhere}/seen": (2,),
    }
    assert job.files()[f"{elsewhere}/seen"]["stats"] == 1


@pytest.mark.parametrize("rule", ["link/sub", "chain/sub", "real/deep/sub", "link", "real"])
@pytest.mark.parametrize("includes", [False, True])
def test_a_rule_holds_by_either_name(job, rule, includes):
    job.env["IOLENS_INCLUDE" if includes else "IOLENS_EXCLUDE"] = f"{job.data}/{rule}"
    job.env.setdefault("IOLENS_EXCLUDE", str(job.data))
    code = write("other/a", "real/deep/sub/f", "link/sub/f", "chain/sub/f")
    script(job, code + "chdir('link/sub');" + write("f"))
    assert Figures(job).of("writes") == ({"real/deep/sub/f": 4} if includes else {"other/a": 1})


@pytest.mark.parametrize("changes", [256, 512, 1024])
def test_no_number_of_changes_brings_an_old_target_back(job, changes):
    code = f"""
if fork() == 0:
    unlink('link'); symlink('other', 'link')
    for number in range({changes} - 2): symlink('x', f'other/{{number}}')
    _exit(0)
wait()
"""
    script(job, write("link/f") + code + write("link/f"))
    assert Figures(job).of("writes") == {"real/deep/f": 1, "other/f": 1}


def test_old_targets_stay_forgotten_while_changes_keep_coming(job):
    for number in range(600):
        (job.data / f"to{number}").symlink_to("real")
    code = """
        for number in range(600): stat(f"to{number}/deep")
        if fork() == 0:
            for number in range(600): unlink(f"to{number}"); symlink("other", f"to{number}")
            _exit(0)
        wait()
        for number in range(600):
            f = create(f"to{number}/f"); put(f, 1); close(f)
            rename("real", "moved"); rename("moved", "real")
    """
    script(job, code)
    assert Figures(job).of("writes") == {"other/f": 600}


def test_renaming_and_removing_files_leaves_what_others_know_of_folders(job):
    def questions(rounds):
        for number in range(rounds):
            (job.data / f"other/{number}").touch()
        code = f"""
            for number in range({rounds}):
                stat("link/sub")
                if fork() == 0:
                    rename(f"other/{{number}}", "other/moved"); unlink("other/moved"); _exit(0)
                wait()
        """
        trace = job.root / "trace"
        strace = [need("strace"), "-o", trace, "-e", "trace=readlink,readlinkat"]
        job.run([*strace, *profiled(job), *python(code)], preload=False)
        return trace.read_text().count('link"')

    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 12):
        pytest.skip("this kernel's cache cannot be asked")
    assert questions(1) == questions(10) == 1


def run_with_empty(job, folder, code):
    """Run `code` with a new file system on `folder`, and `data/scratch` a link to that."""
    mounted = [*UNSHARE, "sh", "-c", f'mount -t tmpfs none {folder} && exec "$@"', "sh"]
    if job.run([*mounted, "true"], preload=False, status=None).status != 0:
        pytest.skip(f"nothing can be mounted on {folder} here")
    (job.data / "scratch").symlink_to(folder)
    job.run([*mounted, *profiled(job), *python(code)], preload=False)


@pytest.mark.parametrize("folder", ["/var/cache", "/var/log", "/opt", "/run", "/usr/src"])
def test_data_behind_a_link_into_a_system_folder_counts(job, folder):
    code = "path.exists('scratch/d/f'); mkdir('scratch/d')\n" + write("scratch/d/f", "scratch/g")
    code += f"put(create('{folder}/g'), 1); f = create('scratch/d/f')\n"
    code += "if fork() == 0: put(f, 1); _exit(0)\nwait()"
    run_with_empty(job, folder, code)
    assert counted(job, "writes") == {f"{folder}/d/f": (2,), f"{folder}/g": (2,)}
    assert folder in [mount["path"] for mount in job.summary()["job"]["mounts"]]


@pytest.mark.parametrize(
    "code",
    [
        "chdir('scratch'); put(create('f'), 1)",
        "put(create('f', dir_fd=open('scratch', O_RDONLY)), 1)",
        "close(create('/usr/src/f')); symlink('/usr/src/f', 'one'); put(create('one'), 1)",
        "symlink('scratch', 'outer'); put(create('outer/f'), 1)",
        "symlink('.', '/usr/src/me'); symlink('/usr/src/me', 'outer'); put(create('outer/f'), 1)",
    ],
)
def test_every_way_through_such_a_link_counts(job, code):
    run_with_empty(job, "/usr/src", code)
    assert counted(job, "writes") == {"/usr/src/f": (1,)}


def test_a_link_may_lead_through_a_system_folder_and_out_again(job):
    code = f"symlink('{job.data}/other', '/usr/src/back'); symlink('/usr/src/back', 'via')\n"
    run_with_empty(job, "/usr/src", code + write("via/f"))
    assert counted(job, "writes") == {"other/f": (1,)}


@pytest.mark.parametrize("rule", ["/usr/src", "/usr/src/d", "scratch", "scratch/d"])
def test_the_users_exclusion_holds_behind_such_a_link(job, rule):
    job.env["IOLENS_EXCLUDE"] = str(job.data / rule)
    code = "mkdir('scratch/d'); symlink('/usr/src', 'second')\n"
    run_with_empty(job, "/usr/src", code + write("scratch/d/f", "second/d/f", "a"))
    assert counted(job, "writes") == {"a": (1,)}


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("/usr/bin", "to/env"),
        ("/usr/bin/env", "to"),
        ("/usr", "to/bin/env"),
        ("/bin", "to/sh"),
        ("/usr/lib", "to/os-release"),
        ("/proc", "to/uptime"),
        ("/proc/self", "to/status"),
    ],
)
def test_the_systems_own_files_stay_excluded_behind_a_link(job, elsewhere, target, name):
    (elsewhere / "to").symlink_to(target)
    script(job, f"read(open('{elsewhere}/{name}', O_RDONLY), 1)\n" + write("a"))
    names = {"a", Path(name).name, (elsewhere / name).resolve().name}
    assert [found for found in job.files() if Path(found).name in names] == ["a"]


def test_mpiio_and_posix_agree_on_the_name(job, any_mpi):
    job.calls("mpi_open link/f", "mpi_write_at 10 %r*10", "mpi_close", mpi=any_mpi, ranks=2)
    for layer in ("mpiio", "posix"):
        assert job.files(layer)["real/deep/f"]["bytes_written"] == 20


def test_hdf5_and_posix_agree_on_the_name(job):
    job.run([sys.executable, "-c", "import h5py; h5py.File('chain/f.h5', 'w')['x'] = [1]"])
    assert set(job.files("hdf5")) == {"real/deep/f.h5", "real/deep/f.h5:/x"}
    assert job.files()["real/deep/f.h5"]["writes"] > 0


def test_links_cost_system_calls_once_per_folder(job):
    def questions(files):
        trace = job.root / "trace"
        strace = [need("strace"), "-o", trace, "-e", "trace=readlink,readlinkat,openat2,statx"]
        steps = [f"{files}* open {top}/{files}-%i; close; stat {top}/{files}-%i" for top in tops]
        job.run([*strace, *profiled(job), job.build("calls"), *steps * 3], preload=False)
        # A file's first open asks its descriptor for its type.
        return sum('statx(3, ""' not in line for line in trace.read_text().splitlines())

    tops = ["link", "chain/sub", "other"]
    assert questions(2) == questions(50)
