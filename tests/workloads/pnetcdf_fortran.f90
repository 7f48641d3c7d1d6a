! Each rank writes a column of ten reals through PnetCDF's Fortran 90 and Fortran 77 interfaces,
! and reads it back.
program pnetcdf_fortran
  use mpi
  use pnetcdf
  implicit none
  integer :: error, rank, ranks, file, dimensions(2), field, requests(1), statuses(1)
  integer(kind=MPI_OFFSET_KIND) :: start(2), count(2)
  real :: column(10) = 1.5, again(10) = 0

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  start = [1, rank + 1]
  count = [10, 1]
  call check(nf90mpi_create(MPI_COMM_WORLD, "out.nc", NF90_CLOBBER, MPI_INFO_NULL, file))
  call check(nf90mpi_def_dim(file, "x", count(1), dimensions(1)))
  call check(nf90mpi_def_dim(file, "y", int(ranks, MPI_OFFSET_KIND), dimensions(2)))
  call check(nf90mpi_def_var(file, "field", NF90_FLOAT, dimensions, field))
  call check(nf90mpi_enddef(file))
  call check(nf90mpi_put_var_all(file, field, column, start, count))
  call check(nfmpi_iput_vara_real(file, field, start, count, column, requests(1)))
  call check(nfmpi_wait_all(file, 1, requests, statuses))
  call check(nfmpi_get_vara_real_all(file, field, start, count, again))
  call check(nf90mpi_close(file))
  if (any(again /= column)) error stop "other values were read"
  call MPI_Finalize(error)

contains
  subroutine check(status)
    integer, intent(in) :: status
    if (status /= NF90_NOERR) error stop nf90mpi_strerror(status)
  end subroutine
end program
