/* An MPI job that writes a little, and tells when it starts and ends MPI.
 *
 *     finalize PRELOAD FOLDER shared|own WRITES MILLISECONDS_BETWEEN
 *
 * Each rank is a child with PRELOAD, so that its parent sees it exit. They print
 * `EVENT WALL_SECONDS CPU_SECONDS`, by plain writes to a pipe, which no profiler records.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 4096 };

struct moment {
    double wall, cpu;
};

static void check(int holds, const char *what) {
    if (!holds) perror(what), exit(1);
}

static struct moment now(int whose) {
    struct timespec wall;
    struct rusage used;
    clock_gettime(CLOCK_MONOTONIC, &wall);
    getrusage(whose, &used);
    return (struct moment){wall.tv_sec + wall.tv_nsec / 1e9,
                           used.ru_utime.tv_sec + used.ru_stime.tv_sec +
                               (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6};
}

static void tell(const char *event, struct moment at) {
    char line[80];
    int length = snprintf(line, sizeof line, "%s %.6f %.6f\n", event, at.wall, at.cpu);
    check(write(STDOUT_FILENO, line, length) == length, "write");
}

static int rank_main(char **argv) {
    static char block[SIZE];
    char path[4096];
    int rank, shared = strcmp(argv[3], "shared") == 0;
    long writes = atol(argv[4]);
    struct moment init = now(RUSAGE_SELF);
    MPI_Init(NULL, NULL);
    struct moment ready = now(RUSAGE_SELF);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);

    snprintf(path, sizeof path, shared ? "%s/all" : "%s/own.%d", argv[2], rank);
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    check(fd >= 0, path);
    for (long nth = 0; nth < writes; nth++) {
        check(pwrite(fd, block, SIZE, ((shared ? rank * writes : 0) + nth) * SIZE) == SIZE, path);
        usleep(1000 * atol(argv[5]));
    }
    close(fd);

    MPI_Barrier(MPI_COMM_WORLD);
    struct moment finalize = now(RUSAGE_SELF);
    MPI_Finalize();
    struct moment done = now(RUSAGE_SELF);
    tell("init", init), tell("ready", ready), tell("finalize", finalize), tell("done", done);
    return 0;
}

int main(int argc, char **argv) {
    check(argc == 6, "arguments");
    if (getenv("FINALIZE_RANK")) return rank_main(argv);
    pid_t child = fork();
    if (child == 0) {
        setenv("FINALIZE_RANK", "1", 1);
        setenv("LD_PRELOAD", argv[1], 1);
        execv(argv[0], argv);
        _exit(127);
    }
    int status;
    check(child > 0 && waitpid(child, &status, 0) == child, "fork");
    tell("exited", now(RUSAGE_CHILDREN));
    return status != 0;
}
