/* Rank r writes 100 bytes in each of r + 1 phases. */
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include "../../include/iolens.h"

int main(void) {
    static char block[100];
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int file = open("data", O_WRONLY | O_CREAT, 0600);
    for (int nth = 0; nth <= rank; nth++) {
        iolens_phase_begin("store");
        assert(write(file, block, sizeof block) == sizeof block);
        iolens_phase_end();
    }
    MPI_Finalize();
}
