/* Threads that do I/O in an MPI job. Four write 50 times 100 bytes each to `mpi.RANK.THREAD`, all at
 * once. A fifth writes single bytes to `steady.RANK` from before MPI starts until it has ended. The
 * files' access modes have every flag between them. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "check.h"

#define WRITERS 4

static const int modes[] = {
    MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_EXCL,
    MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_UNIQUE_OPEN,
    MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_APPEND,
    MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
    MPI_MODE_RDONLY | MPI_MODE_SEQUENTIAL,
};
static MPI_File files[COUNT(modes)];
static atomic_bool ended;

static void *write_through_mpi(void *file) {
    char bytes[100] = {0};
    for (int i = 0; i < 50; i++)
        CHECK(MPI_File_write_at(*(MPI_File *)file, i * 100, bytes, 100, MPI_BYTE,
                                MPI_STATUS_IGNORE) == MPI_SUCCESS);
    return NULL;
}

static void *write_steadily(void *name) {
    int fd = open(name, O_CREAT | O_WRONLY, 0600);
    for (bool last = false; !last; usleep(20)) {
        last = ended;
        CHECK(write(fd, "x", 1) == 1);
    }
    CHECK(close(fd) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t steady, writers[WRITERS];
    char steady_name[32], name[32];
    int given, rank;
    const char *told = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("OMPI_COMM_WORLD_RANK");
    snprintf(steady_name, sizeof steady_name, "steady.%s", told);
    CHECK(pthread_create(&steady, NULL, write_steadily, steady_name) == 0);

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &given);
    CHECK(given == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < (int)COUNT(modes); i++) {
        snprintf(name, sizeof name, "mpi.%d.%d", rank, i);
        if (modes[i] & MPI_MODE_RDONLY) CHECK(close(creat(name, 0600)) == 0);
        CHECK(MPI_File_open(MPI_COMM_SELF, name, modes[i], MPI_INFO_NULL, &files[i]) == MPI_SUCCESS);
    }
    for (int i = 0; i < WRITERS; i++)
        CHECK(pthread_create(&writers[i], NULL, write_through_mpi, &files[i]) == 0);
    for (int i = 0; i < WRITERS; i++) CHECK(pthread_join(writers[i], NULL) == 0);
    for (size_t i = 0; i < COUNT(modes); i++) CHECK(MPI_File_close(&files[i]) == MPI_SUCCESS);
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    ended = true;
    return pthread_join(steady, NULL);
}
