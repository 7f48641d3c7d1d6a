"""Files' layouts, from a stand-in for Lustre's client to PyDarshan."""

import random

import darshan
import pytest

from support import lustre
from support.lustre import END, INSTANTIATED, MIB, ON_METADATA_SERVER, composite, plain


def run(job, *script, launcher=(), mpi=None, **options):
    argv = [*launcher, *lustre.mounted(job), job.build("calls", mpi), *script]
    return job.run(argv, preload=False, **options)


def layouts(job):
    """By file, each component as PyDarshan reads it."""
    report = darshan.DarshanReport(str(job.darshan().path))
    report.mod_read_all_lustre_records(dtype="dict")
    found = {}
    for record in report.records.get("LUSTRE", []):
        name = report.name_records[record["id"]].removeprefix(f"{job.data}/")
        found[name] = [
            (
                *(
                    of["counters"][f"LUSTRE_COMP_{n}"]
                    for n in ("EXT_START", "EXT_END", "STRIPE_SIZE")
                ),
                of["pool_name"],
                list(of["ost_ids"]),
            )
            for of in record["components"]
        ]
    return found


def asked(job):
    return (job.root / "asked").read_text().splitlines()


def test_plain_pooled_wide_and_growing_layouts_reach_darshans_module(job):
    small = (0, 65536, INSTANTIATED, plain(65536, [], pattern=ON_METADATA_SERVER))
    last = (4 * MIB, END, 0, plain(4 * MIB, []))
    grown = (65536, 4 * MIB, INSTANTIATED, plain(MIB, [7, 300], "flash"))
    for name, layout in {
        "plain.lov": plain(MIB, [3, 1, 2]),
        "stream.lov": plain(2 * MIB, [9], "disk"),
        "wide.lov": plain(MIB, range(2000)),
        "grows.lov": composite(small, (65536, 4 * MIB, 0, plain(MIB, [])), last),
        "grows.grown": composite(small, grown, last),
    }.items():
        (job.data / name).write_bytes(layout)
    names = ["plain", "plain", "wide", "grows", "no_layout"]
    steps = [f"open {name}; write 10; close" for name in names]
    run(job, *steps, "fopen stream w; fputs text; fclose")
    assert layouts(job) == {
        "plain": [(0, -1, MIB, "", [3, 1, 2])],
        "stream": [(0, -1, 2 * MIB, "disk", [9])],
        "wide": [(0, -1, MIB, "", list(range(2000)))],
        "grows": [(0, 65536, 65536, "", []), (65536, 4 * MIB, MIB, "flash", [7, 300])],
    }
    assert asked(job).count(f"{job.data}/plain") == 1


def test_bytes_follow_the_stripes_to_their_targets_through_the_reduction(job, any_mpi):
    (job.data / "shared.lov").write_bytes(plain(MIB, [5, 6, 7, 8]))
    steps = ["open shared", f"pwrite {3 * MIB} %r*{3 * MIB}", "close"]
    run(job, *steps, launcher=any_mpi.launcher(2), mpi=any_mpi)
    assert layouts(job) == {"shared": [(0, -1, MIB, "", [5, 6, 7, 8])]}
    written = {of["target"]: of["bytes_written"] for of in job.summary()["targets"]}
    assert written == {5: 2 * MIB, 6: 2 * MIB, 7: MIB, 8: MIB}


def test_a_killed_jobs_layouts_are_recovered(job):
    (job.data / "out.lov").write_bytes(plain(MIB, [4]))
    script = "exec 3> out; echo text >&3; kill -9 $$"
    job.run([*lustre.mounted(job), "sh", "-c", script], preload=False, status=-9)
    job.iolens("recover")
    assert layouts(job) == {"out": [(0, -1, MIB, "", [4])]}


@pytest.mark.parametrize(("is_inside", "questions"), [(False, 1), (True, 8)])
def test_another_file_system_is_soon_left_alone(job, is_inside, questions):
    folder = job.data if is_inside else job.root
    for n in range(30):
        (folder / f"f{n}").touch()
    run(job, f"30* stat {folder}/f%i", f"30* open {folder}/f%i; write 1; close")
    assert len(asked(job)) == questions
    assert layouts(job) == {}


def test_a_damaged_layout_harms_nothing(job):
    rng = random.Random(7)
    whole = composite(
        (0, MIB, INSTANTIATED, plain(MIB, [1], "p")), (MIB, END, INSTANTIATED, plain(MIB, [2, 3]))
    )
    for n in range(300):
        damaged = bytearray(whole[: rng.choice([len(whole), rng.randrange(len(whole))])] or b"\0")
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 0xFF, rng.randrange(256)])
        (job.data / f"f{n}.lov").write_bytes(damaged)
    run(job, "300* open f%i; write 5; close")
    assert job.summary()["layers"]["posix"]["bytes_written"] == 1500
    assert 100 < len(layouts(job)) < 300
