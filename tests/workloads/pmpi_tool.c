/* Another PMPI tool. It counts the job's calls, and any of those that the reduction makes, and prints
 * the counts from `MPI_Finalize`. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int inits, opens, writes, closes, others;

int MPI_Init(int *count, char ***arguments) {
    inits++;
    return PMPI_Init(count, arguments);
}

int MPI_File_open(MPI_Comm ranks, const char *name, int mode, MPI_Info info, MPI_File *file) {
    opens++;
    return PMPI_File_open(ranks, name, mode, info, file);
}

int MPI_File_write_at(MPI_File file, MPI_Offset at, const void *data, int count, MPI_Datatype type,
                      MPI_Status *status) {
    writes++;
    return PMPI_File_write_at(file, at, data, count, type, status);
}

int MPI_File_close(MPI_File *file) {
    closes++;
    return PMPI_File_close(file);
}

int MPI_Comm_idup(MPI_Comm ranks, MPI_Comm *copy, MPI_Request *request) {
    others++;
    return PMPI_Comm_idup(ranks, copy, request);
}

int MPI_Test(MPI_Request *request, int *done, MPI_Status *status) {
    others++;
    return PMPI_Test(request, done, status);
}

int MPI_Finalize(void) {
    int result = PMPI_Finalize();
    char line[80];
    int length = snprintf(line, sizeof line, "init %d open %d write %d close %d other %d\n", inits,
                          opens, writes, closes, others);
    return write(STDOUT_FILENO, line, length) == length ? result : 1;
}
