/* A rank, with or without MPI, that writes 10 bytes to own.RANK, makes the folder ready.RANK, and
 * then does as its argument says. If it comes to its end, it first writes 5 bytes more.
 *
 *     end       nothing
 *     wait      waits for a file named go
 *     stubborn  the same, and ignores SIGTERM and SIGUSR1
 *     late      only rank 0 waits
 *     abort     rank 1 calls MPI_Abort, and the others wait
 *     crash     rank 1 dies of SIGSEGV, and the others wait
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

int main(int argc, char **argv) {
    char name[32], bytes[10] = "";
    int rank = getenv("SLURM_PROCID") ? atoi(getenv("SLURM_PROCID")) : 0;
    CHECK(argc == 2);
    const char *how = argv[1];
    if (!strcmp(how, "stubborn")) signal(SIGTERM, SIG_IGN), signal(SIGUSR1, SIG_IGN);
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    snprintf(name, sizeof name, "own.%d", rank);
    int fd = open(name, O_CREAT | O_WRONLY, 0600);
    CHECK(write(fd, bytes, 10) == 10);
    snprintf(name, sizeof name, "ready.%d", rank);
    mkdir(name, 0700);
#ifdef WITH_MPI
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && !strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
#endif
    if (rank == 1 && !strcmp(how, "crash")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    if (strcmp(how, "end") && (rank == 0 || strcmp(how, "late")))
        while (access("go", F_OK) != 0) usleep(50000);
    CHECK(write(fd, bytes, 5) == 5);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
