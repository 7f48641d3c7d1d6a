"""Uses of Python's data libraries, each with a fault and without: scenes.py SCENE FORM SIZE

FORM is `prepare`, `bad` or `mended`. SIZE scales the work, and is 1 for a run of a few seconds.
"""

import sys
import time

import numpy as np

SCENE, FORM, SIZE = sys.argv[1], sys.argv[2], float(sys.argv[3])
IS_BAD = FORM == "bad"
CHANCE = np.random.default_rng(1)


def scaled(number):
    return max(1, int(number * SIZE))


def h5py_rows():
    """Rows of a dataset whose compressed chunks are columns."""
    import h5py

    if FORM == "prepare":
        data = CHANCE.random((4096, 1024), np.float32)
        for name, chunks in (("bad", (4096, 32)), ("mended", (1, 1024))):
            with h5py.File(f"{name}.h5", "w") as file:
                file.create_dataset("x", data=data, chunks=chunks, compression=1)
        return
    with h5py.File(f"{FORM}.h5") as file:
        dataset = file["x"]
        for row in range(scaled(30)):
            dataset[row * 97 % 4096]


def h5py_samples():
    """A data set that opens its file for each sample."""
    import h5py

    if FORM == "prepare":
        with h5py.File("samples.h5", "w") as file:
            file["x"] = CHANCE.random((1024, 32768), np.float32)
        return
    kept = None if IS_BAD else h5py.File("samples.h5")["x"]
    for sample in range(scaled(6000)):
        if IS_BAD:
            with h5py.File("samples.h5") as file:
                file["x"][sample % 1024]
        else:
            kept[sample % 1024]


def h5py_compressed():
    """Writes that take long only because they are compressed. It has no fault."""
    import h5py

    with h5py.File("packed.h5", "w") as file:
        data = CHANCE.random((scaled(8192), 1024), np.float32)
        file.create_dataset("x", data=data, chunks=(64, 1024), compression=9)


def parquet():
    """Two columns of a Parquet file with tiny row groups."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if FORM == "prepare":
        rows = scaled(1_000_000)
        table = pa.table({name: CHANCE.random(rows) for name in "abcd"})
        pq.write_table(table, "bad.parquet", row_group_size=50)
        pq.write_table(table, "mended.parquet")
        return
    pq.ParquetFile(f"{FORM}.parquet", pre_buffer=False).read(use_threads=False)


def zarr_chunks():
    """A Zarr array with chunks of 4 KiB."""
    import zarr

    if FORM != "prepare":
        shape, chunks = (scaled(2048), 1024), (32, 32) if IS_BAD else (512, 512)
        array = zarr.create_array(f"{FORM}.zarr", shape=shape, chunks=chunks, dtype="f4")
        array[:] = CHANCE.random(shape, np.float32)


def duckdb_inserts():
    """A transaction for each row."""
    import duckdb

    if FORM != "prepare":
        with duckdb.connect(f"{FORM}.duckdb") as database:
            database.execute("CREATE TABLE t (a INTEGER)")
            rows = "".join(f"INSERT INTO t VALUES ({row});" for row in range(scaled(1000)))
            database.execute(rows if IS_BAD else f"BEGIN; {rows} COMMIT;")


def mpi_strided():
    """Each rank writes every so many blocks of 64 KiB in a shared file, through a view."""
    from mpi4py import MPI

    if FORM == "prepare":
        return
    world, block, blocks = MPI.COMM_WORLD, 1 << 16, 256
    hints = MPI.Info.Create()
    hints.Set("romio_ds_write", "automatic" if IS_BAD else "disable")
    file = MPI.File.Open(world, f"{FORM}.dat", MPI.MODE_CREATE | MPI.MODE_RDWR, hints)
    view = MPI.BYTE.Create_contiguous(block).Create_resized(0, block * world.size).Commit()
    file.Set_view(block * world.rank, MPI.BYTE, view)
    data = np.ones(block * blocks, np.uint8)
    for step in range(scaled(96)):
        file.Write_at(step % 4 * data.size, data)
    file.Close()


def mpi_late():
    """The last rank has more to do than the others before each collective write."""
    from mpi4py import MPI

    if FORM == "prepare":
        return
    world, data = MPI.COMM_WORLD, np.ones(1 << 16, np.uint8)
    file = MPI.File.Open(world, f"{FORM}.dat", MPI.MODE_CREATE | MPI.MODE_WRONLY)
    for step in range(10):
        if IS_BAD and world.rank == world.size - 1:
            time.sleep(0.2 * SIZE)
        file.Write_at_all((step * world.size + world.rank) * data.size, data)
    file.Close()


globals()[SCENE]()
