"""What mpi_bindings.f90 does, through mpi4py."""

from mpi4py import MPI

offset = 400 * MPI.COMM_WORLD.rank
file = MPI.File.Open(MPI.COMM_WORLD, "all", MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Write_at_all(offset, bytes(400))
MPI.COMM_WORLD.Barrier()
file.Read_at(offset, bytearray(200))
file.Close()
