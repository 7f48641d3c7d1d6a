/* Two ranks exchange a number, which each receives from any rank and with any tag. */
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    int rank, sent = 42, received = 0;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv(&sent, 1, MPI_INT, 1 - rank, 7, &received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    CHECK(received == sent && status.MPI_TAG == 7);
    CHECK(write(open("out", O_WRONLY | O_CREAT, 0600), "x", 1) == 1);
    return MPI_Finalize();
}
