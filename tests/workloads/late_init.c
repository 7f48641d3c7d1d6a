/* To be preloaded into Open MPI's ranks: rank LATE_RANK leaves the real MPI_Init 9 s late, as if it
 * had been stopped. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void ompi_hook_base_mpi_init_bottom(void) {
    if (strcmp(getenv("OMPI_COMM_WORLD_RANK"), getenv("LATE_RANK")) == 0) sleep(9);
}
