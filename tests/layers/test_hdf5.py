"""HDF5's files and datasets, in Debian's two builds and in the one that h5py brings."""

import subprocess
import sys

import pytest

from support.darshan_log import ALL_RANKS
from support.mpi import need_mpi
from support.tools import lacking, need
from support.workloads import SOURCES

SCRIPT = [sys.executable, SOURCES / "hdf5_python.py"]


def pkg_config(flavour, *questions):
    asked = [need("pkg-config"), *questions, f"hdf5-{flavour}"]
    answer = subprocess.run(asked, capture_output=True, text=True)
    return answer.stdout.split() or lacking(f"Debian's {flavour} HDF5 is not installed")


def program(build, flavour, mpi=None):
    return build("hdf5_calls", mpi, flags=pkg_config(flavour, "--cflags", "--libs"))


def pick(counters, *names):
    return tuple(counters[name] for name in names)


@pytest.mark.parametrize("flavour", ["serial", "openmpi"])
def test_calls_are_counted_and_hdf5_is_left_as_it_would_be(job, build, flavour):
    argv = [program(build, flavour)]
    bare, profiled = job.run(argv, preload=False), job.run(argv)
    assert (profiled.stdout, profiled.stderr) == (bare.stdout, bare.stderr)
    assert "failed, 0 errors" not in bare.stdout

    files = job.files("hdf5")
    names = {"absent.h5", "out.h5", "out.h5:/x", "out.h5:/group/grows", "out.h5:/<unnamed>"}
    assert set(files) == names
    assert pick(files["absent.h5"], "opens", "failed_other") == (0, 1)
    assert pick(files["out.h5"], "opens", "flushes", "failed_other", "uses_mpiio") == (1, 1, 1, 0)
    grows = files["out.h5:/group/grows"]
    assert pick(grows, "opens", "writes", "bytes_written") == (2, 2, 20 + 200)
    assert pick(grows, "elements", "truncates", "uses_deprecated") == (100, 1, 1)
    assert pick(files["out.h5:/<unnamed>"], "opens", "bytes_read") == (1, 200)
    assert files["out.h5:/x"]["failed_reads"] == 1
    assert pick(job.summary()["layers"]["hdf5"], "files", "writes", "reads") == (1, 4, 5)

    log = job.darshan()
    assert log.record("out.h5", "H5F").exact() == {"OPENS": 1, "FLUSHES": 1}
    grid = log.record("out.h5:/x", "H5D")
    assert grid.exact() == {
        **{"OPENS": 1, "READS": 4, "WRITES": 2, "FLUSHES": 1, "RW_SWITCHES": 3},
        **{"BYTES_READ": 3 * 140 + 8, "BYTES_WRITTEN": 9600 + 28},
        **{"REGULAR_HYPERSLAB_SELECTS": 3, "IRREGULAR_HYPERSLAB_SELECTS": 1, "POINT_SELECTS": 1},
        **{"SIZE_READ_AGG_0_100": 1, "SIZE_READ_AGG_100_1K": 3},
        **{"SIZE_WRITE_AGG_0_100": 1, "SIZE_WRITE_AGG_1K_10K": 1},
        **{"ACCESS1_ACCESS": 140, "ACCESS1_COUNT": 3},
        **{"ACCESS1_LENGTH_D5": 5, "ACCESS1_LENGTH_D4": 7},
        **{"ACCESS1_STRIDE_D5": 4, "ACCESS1_STRIDE_D4": 2},
        **{"ACCESS2_ACCESS": 9600, "ACCESS3_ACCESS": 28, "ACCESS4_ACCESS": 8},
        **{"ACCESS2_COUNT": 1, "ACCESS3_COUNT": 1, "ACCESS4_COUNT": 1},
        **{"DATASPACE_NDIMS": 2, "DATASPACE_NPOINTS": 2400, "DATATYPE_SIZE": 4},
        **{"CHUNK_SIZE_D1": 20, "CHUNK_SIZE_D2": 10},
    }
    order = ["OPEN_START", "WRITE_START", "READ_START", "READ_END", "CLOSE_END"]
    stamps = [grid.times[f"F_{name}_TIMESTAMP"] for name in order]
    assert stamps == sorted(stamps)


def test_parallel_hdf5_is_reduced_to_one_record_for_each_dataset(job, build):
    mpi = need_mpi("openmpi")
    job.run([*mpi.launcher(3), program(build, "openmpi", mpi)])
    log = job.darshan()
    assert log.record("out.h5", "H5F").exact() == {"OPENS": 3, "USE_MPIIO": 1}
    for name, collective in (("together", 1), ("alone", 0)):
        record = log.record(f"out.h5:/{name}", "H5D")
        assert record.rank == ALL_RANKS
        figures = record.pick("WRITES", "BYTES_WRITTEN", "USE_MPIIO_COLLECTIVE")
        assert figures == (3, 3 * 2400, collective)
        assert record.pick("ACCESS1_LENGTH_D5", "ACCESS1_LENGTH_D4") == (1, 600)
    assert log.record("out.h5", "MPI-IO")["BYTES_WRITTEN"] > 6 * 2400


@pytest.mark.parametrize("beside", [None, "local"])
def test_h5py_is_counted_in_its_private_hdf5(job, beside):
    folder = pkg_config("serial", "--libs-only-L")[0].removeprefix("-L")
    argv = [*SCRIPT, *([f"{folder}/libhdf5.so", beside] if beside else [])]
    assert job.run(argv).stdout == job.run(argv, preload=False).stdout

    files = job.files("hdf5")
    assert files.pop("other.h5", {"opens": 0})["opens"] == bool(beside)
    assert set(files) == {"out.h5", "out.h5:/a/b <c>", "out.h5:/p", "out.h5:/q"}
    assert files["out.h5"]["opens"] == 2
    assert files["out.h5"]["last_close_s"] > files["out.h5"]["last_open_s"]
    table = files["out.h5:/a/b <c>"]
    assert pick(table, "opens", "writes", "bytes_written") == (2, 11, 11 * 640)
    assert pick(table, "reads", "bytes_read") == (2, 640 + 6400)
    assert pick(files["out.h5:/p"], "bytes_written", "bytes_read") == (3, 0)
    assert pick(files["out.h5:/q"], "bytes_written", "bytes_read") == (5, 5)


def test_the_questions_leave_no_id_open(job):
    # HDF5 numbers its ids in turn, so any that were left open would lie between two of ours.
    script = """
import h5py
from h5py import h5p, h5s, h5t
from h5py._objects import ObjectID
def fresh():
    return [h5s.create(h5s.SCALAR), h5t.NATIVE_INT8.copy(), h5p.create(h5p.FILE_ACCESS)]
with h5py.File("out.h5", "w") as file:
    file["x"] = [1, 2, 3]
    before = fresh()
    file["x"][...]
    between = [n for a, b in zip(before, fresh()) for n in range(a.id + 1, b.id)]
    made = [ObjectID(n) for n in between]
    print(len(between), sum(one.valid for one in made))
    for one in made:
        one.locked = True
"""
    argv = [sys.executable, "-c", script]
    bare, profiled = (job.run(argv, preload=ours).stdout.split() for ours in (False, True))
    assert int(profiled[0]) > int(bare[0])
    assert profiled[1] == bare[1]


def test_a_killed_jobs_datasets_are_recovered(job):
    script = "import h5py, os; h5py.File('out.h5', 'w')['x'] = [1] * 9; os.kill(os.getpid(), 9)"
    job.run([sys.executable, "-c", script], status=-9)
    job.iolens("recover")
    # h5py names this dataset only once it is written.
    files = job.files("hdf5")
    assert set(files) == {"out.h5", "out.h5:/x"}
    assert pick(files["out.h5:/x"], "opens", "bytes_written", "elements") == (1, 72, 9)


def test_a_skipped_layer_leaves_the_others(job, build):
    job.run([program(build, "serial")], env={"IOLENS_SKIP": "hdf5"})
    assert job.files("hdf5") == {}
    assert job.files()["out.h5"]["writes"] > 0


def test_a_program_that_probes_for_hdf5_or_3fs_finds_none(job):
    script = (
        "import ctypes; print([hasattr(ctypes.CDLL(None), n) for n in ('H5Fopen', 'hf3fs_reg_fd')])"
    )
    assert job.run([sys.executable, "-c", script]).stdout == "[False, False]\n"


def test_a_tail_call_reaches_the_callers_own_hdf5(job, build):
    module = build(
        "hdf5_module",
        flags=["-O2", "-shared", "-fPIC", *pkg_config("serial", "--cflags", "--libs")],
    )
    script = f"""
import ctypes, h5py
module = ctypes.CDLL("{module}")
print(module.begin(b"out.h5"), module.end())
"""
    assert job.run([sys.executable, "-c", script]).stdout == "0 0\n"
    assert job.files("hdf5")["out.h5"]["last_close_s"] > 0


def test_a_virtual_dataset_does_not_grow_under_the_program(job):
    script = """
import h5py, numpy
from h5py.h5s import ALL, UNLIMITED
with h5py.File("out.h5", "w") as file:
    source = file.create_dataset("source", data=[1] * 4, maxshape=(None,))
    layout = h5py.VirtualLayout((4,), source.dtype, maxshape=(None,))
    layout[:UNLIMITED] = h5py.VirtualSource(source)[:UNLIMITED]
    virtual = file.create_virtual_dataset("virtual", layout).id
    assert virtual.shape == (4,)
    source.resize((32,))
    source[:] = 1
    for _ in range(2):
        room = numpy.zeros(64, source.dtype)
        virtual.read(ALL, ALL, room)
        print(room.sum())
"""
    argv = [sys.executable, "-c", script]
    assert job.run(argv).stdout == job.run(argv, preload=False).stdout == "4\n4\n"
    assert pick(job.files("hdf5")["out.h5:/virtual"], "reads", "bytes_read") == (2, 64)


def test_datasets_without_a_known_path_count_once_as_unnamed(job):
    script = """
import h5py, os
file = h5py.File("out.h5", "w")
file["group/x"] = [1, 2]
assert file[file["group"].ref]["x"][...].sum() == 3
anonymous = file.create_dataset(None, data=[1, 2, 3])
if os.fork() == 0:
    del anonymous
    os._exit(0)
os.wait()
os._exit(0)
"""
    job.run([sys.executable, "-c", script])
    unnamed = job.files("hdf5")["out.h5:/<unnamed>"]
    assert pick(unnamed, "opens", "bytes_read", "bytes_written", "pending_bytes") == (2, 16, 24, 0)
