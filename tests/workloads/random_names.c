// Each rank looks at files with long random names, so that the log is far larger than the job's I/O.
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank;
    char name[241] = {0};
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    srand(rank + 1);
    for (int file = 0; file < 6000; file++) {
        for (size_t at = 0; at < sizeof name - 1; at++) name[at] = '0' + rand() % 10 + rand() % 2 * 49;
        close(open(name, O_CREAT | O_WRONLY, 0600));
        unlink(name);
    }
    return MPI_Finalize();
}
