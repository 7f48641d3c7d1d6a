/* starved_mpi RANK KIB: that rank may map only KIB more during MPI_Finalize. Rank 0 writes once to
 * each of 5,000 files, and rank 1 to one. Each must have the same descriptors afterwards, or fewer. */
#include <fcntl.h>
#include <mpi.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

static rlim_t mapped(void) {
    unsigned long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%lu", &pages) == 1 && fclose(statm) == 0);
    return pages * getpagesize();
}

static void check_no_descriptor_of_the_library(void) {
    for (int fd = 0; fd < 256; fd++) {
        char link[32], target[4096] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, target, sizeof target - 1) < 0) continue;
        CHECK(!strstr(target, getenv("IOLENS_SPOOL_DIR")) && !strstr(target, getenv("IOLENS_LOG_DIR")));
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int nth = 0; nth < (rank == 0 ? 5000 : 1); nth++) {
        char name[32];
        snprintf(name, sizeof name, "own.%d.%d", rank, nth);
        int fd = open(name, O_CREAT | O_WRONLY, 0600);
        CHECK(write(fd, "x", 1) == 1 && unlink(name) == 0 && close(fd) == 0);
    }
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
    struct rlimit tight = {mapped() + (atol(argv[2]) << 10), usual.rlim_max};
    CHECK(rank != atoi(argv[1]) || setrlimit(RLIMIT_AS, &tight) == 0);
    MPI_Finalize();
    CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
    check_no_descriptor_of_the_library();
}
