/* A stand-in for an MPI with an ABI of its own, which stops at any handle that is not its own. With
 * PROGRAM defined, this is its user, which writes 100 bytes to the file that it is given.
 *
 * With FOREIGN_LOADS it first loads that library, as a layer does that translates for another MPI. */
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "check.h"

enum { WORLD = 7001, BYTE, NO_INFO, CREATE };

int MPI_Init(int *count, char ***arguments);
int MPI_File_open(int ranks, const char *name, int mode, int info, int *file);
int MPI_File_write_at(int file, long offset, const void *data, int count, int type, int *status);
int MPI_File_read_at(int file, long offset, void *data, int count, int type, int *status);
int MPI_File_close(int *file);
int MPI_Finalize(void);

#ifdef PROGRAM
int main(int argc, char **argv) {
    char bytes[100] = {0};
    int file, status = 0;
    CHECK(MPI_Init(&argc, &argv) == 0);
    CHECK(MPI_File_open(WORLD, argv[1], CREATE, NO_INFO, &file) == 0);
    CHECK(MPI_File_write_at(file, 0, bytes, 100, BYTE, &status) == 0 && status == 100);
    CHECK(MPI_File_read_at(file, 60, bytes, 100, BYTE, NULL) == 0);
    return MPI_File_close(&file) || MPI_Finalize();
}
#else
__attribute__((constructor)) static void load(void) {
    if (getenv("FOREIGN_LOADS")) CHECK(dlopen(getenv("FOREIGN_LOADS"), RTLD_LAZY | RTLD_LOCAL));
}

int MPI_Init(int *count, char ***arguments) { return !(*count == 2 && *arguments); }

int PMPI_Comm_rank(int ranks, int *rank) {
    CHECK(ranks == WORLD);
    return *rank = 0;
}

int MPI_File_open(int ranks, const char *name, int mode, int info, int *file) {
    CHECK(ranks == WORLD && mode == CREATE && info == NO_INFO);
    *file = open(name, O_CREAT | O_RDWR, 0600);
    return *file < 0;
}

int MPI_File_write_at(int file, long offset, const void *data, int count, int type, int *status) {
    CHECK(type == BYTE);
    *status = pwrite(file, data, count, offset);
    return 0;
}

int MPI_File_read_at(int file, long offset, void *data, int count, int type, int *status) {
    CHECK(type == BYTE && !status);
    return pread(file, data, count, offset) < 0;
}

int MPI_File_close(int *file) { return close(*file); }

int MPI_Finalize(void) { return 0; }
#endif
