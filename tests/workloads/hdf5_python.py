"""hdf5_python.py [LIBRARY MODE]: known calls through h5py, and on its private HDF5 by ctypes.

With LIBRARY, that other HDF5 is loaded first, as `local` or `global`, and writes a file of its own.
"""

import ctypes
import sys
from ctypes import byref, c_int64, c_size_t, c_uint64
from pathlib import Path

if len(sys.argv) > 1:
    other = ctypes.CDLL(sys.argv[1], getattr(ctypes, f"RTLD_{sys.argv[2].upper()}"))
    other.H5Fcreate.restype = c_int64
    # It stays open, under the very id that h5py's first file gets.
    assert other.H5Fcreate(b"other.h5", 2, c_int64(0), c_int64(0)) > 0

import h5py
import numpy

with h5py.File("out.h5", "w") as file:
    table = file.create_dataset("a/b <c>", shape=(100, 8), dtype="f8", chunks=(10, 8))
    for row in range(0, 100, 10):
        table[row : row + 10] = numpy.ones((10, 8))
    mask, raw = table.id.read_direct_chunk((0, 0))
    table.id.write_direct_chunk((10, 0), raw, mask)

    [path] = (Path(h5py.__file__).parent.with_name("h5py.libs")).glob("libhdf5-*")
    own = ctypes.CDLL(path)
    sets = [
        file.create_dataset(name, shape=(size,), dtype="u1") for name, size in (("p", 3), ("q", 5))
    ]
    kind = c_int64(h5py.h5t.NATIVE_UINT8.id)
    ids, kinds = (c_int64 * 2)(*(one.id.id for one in sets)), (c_int64 * 2)(kind, kind)
    wholes, zero, room = (c_int64 * 2)(), c_int64(0), ctypes.create_string_buffer(8)
    buffers = (c_uint64 * 2)(*[ctypes.addressof(room)] * 2)
    assert own.H5Dwrite_multi(c_size_t(2), ids, kinds, wholes, wholes, zero, buffers) >= 0
    caller = (b"file", b"function", 1)
    assert (
        own.H5Dread_async(*caller, c_int64(ids[1]), kind, zero, zero, zero, byref(room), zero) >= 0
    )

with h5py.File("out.h5") as file:
    assert file["a"]["b <c>"][...].sum() == 800
    try:
        file["absent"]
    except KeyError as error:
        print(error)
print(h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_ALL))
