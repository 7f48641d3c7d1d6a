/* Writes and reads through MPI 4's large-count functions, found as mpi4py finds them: by weak
 * references. Where the MPI lacks them, it takes the narrow ones. */
#include <mpi.h>

#include "check.h"

#if MPI_VERSION < 4
int MPI_File_write_at_c(MPI_File, MPI_Offset, const void *, MPI_Count, MPI_Datatype, MPI_Status *);
int MPI_File_read_all_c(MPI_File, void *, MPI_Count, MPI_Datatype, MPI_Status *);
#endif
#pragma weak MPI_File_write_at_c
#pragma weak MPI_File_read_all_c

#define WIDEST(name, ...) (name##_c ? name##_c(__VA_ARGS__) : name(__VA_ARGS__))

int main(int argc, char **argv) {
    static int data[300];
    MPI_File file;
    MPI_Init(&argc, &argv);
    CHECK(!!MPI_File_write_at_c + !!MPI_File_read_all_c == (MPI_VERSION < 4 ? 0 : 2));
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
    CHECK(MPI_File_open(MPI_COMM_WORLD, "large", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    CHECK(WIDEST(MPI_File_write_at, file, 0, data, 300, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    CHECK(WIDEST(MPI_File_read_all, file, data, 100, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_File_close(&file);
    return MPI_Finalize();
}
