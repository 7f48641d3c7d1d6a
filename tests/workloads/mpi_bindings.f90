! Through the binding that is defined, each rank writes 400 bytes to `all` with the others, and reads
! 200 back by itself.
program bindings
#if defined(F08)
    use mpi_f08
    implicit none
    type(MPI_File) :: file
#elif defined(MODULE)
    use mpi
    implicit none
    integer :: file
#else
    implicit none
    include 'mpif.h'
    integer :: file
#endif
    integer :: error, rank, given, numbers(100)
    integer(MPI_OFFSET_KIND) :: offset

#if defined(MODULE)
    call MPI_Init_thread(MPI_THREAD_FUNNELED, given, error)
#else
    call MPI_Init(error)
#endif
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    numbers = rank
    offset = 400 * rank
    call MPI_File_open(MPI_COMM_WORLD, 'all', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, error)
    if (error /= MPI_SUCCESS) error stop 'open'
    call MPI_File_write_at_all(file, offset, numbers, 100, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    if (error /= MPI_SUCCESS) error stop 'write'
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call MPI_File_read_at(file, offset, numbers, 50, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    if (error /= MPI_SUCCESS .or. any(numbers /= rank)) error stop 'read'
    call MPI_File_close(file, error)
    call MPI_Finalize(error)
end program
