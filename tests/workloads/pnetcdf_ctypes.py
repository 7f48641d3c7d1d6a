"""Reads a file's first variable through a PnetCDF that is loaded at run time."""

import ctypes
import ctypes.util
import sys

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
pnetcdf = ctypes.CDLL(ctypes.util.find_library("pnetcdf"))
world, no_info = (
    ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}"))
    for name in ("comm_world", "info_null")
)
file, room = ctypes.c_int(), (ctypes.c_double * 24)()
assert mpi.MPI_Init(None, None) == 0
assert pnetcdf.ncmpi_open(world, sys.argv[1].encode(), 0, no_info, ctypes.byref(file)) == 0
assert pnetcdf.ncmpi_get_var_double_all(file, 0, room) == 0
assert pnetcdf.ncmpi_close(file) == 0
assert mpi.MPI_Finalize() == 0
