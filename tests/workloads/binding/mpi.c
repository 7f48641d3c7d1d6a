/* Libraries around MPI. STUB is a serial solver with an MPI of its own, as MUMPS has. TOOL stands in
 * for some of MPI's functions, and finds the real ones by `dlsym`. Otherwise each rank writes 5 bytes. */
#if defined STUB
int MPI_Init(int *count, char ***arguments) { return 70; }
int MPI_Comm_rank(int ranks, int *rank) { return *rank = 0; }
int MPI_Finalize(void) { return 7; }

int work(void) { return MPI_Init(0, 0) + MPI_Finalize(); }
#elif defined TOOL
#include <dlfcn.h>

#define PASS(name)                                                                                 \
    int name(long a, long b, long c, long d, long e, long f) {                                     \
        return ((int (*)(long, long, long, long, long, long))dlsym(RTLD_NEXT, "P" #name))(a, b, c, d, e, f); \
    }

PASS(MPI_Init) PASS(MPI_File_open) PASS(MPI_File_write_at) PASS(MPI_File_close) PASS(MPI_Finalize)
#else
#include <mpi.h>
#include <stddef.h>

int work(void) {
    MPI_File file;
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_File_open(MPI_COMM_WORLD, "out", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at(file, 5 * rank, "12345", 5, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return MPI_Finalize();
}

#ifdef PROGRAM
int main(void) { return work(); }
#endif
#endif
