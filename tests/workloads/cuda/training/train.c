/* A stand-in for a training job. Each step takes a batch, copies it to the GPU, computes, and logs
 * a line. It prints the seconds for which the GPU stood idle. Its arguments are NAME=NUMBER:
 *
 *   steps, device       the device is by default the rank's number
 *   workers             child processes that load batches ahead; with none, each step loads its own
 *   read, decode        milliseconds to load a batch, in I/O (see slow.c) and outside it
 *   kernel              milliseconds to compute a step
 *   checkpoint          milliseconds of a write half way through
 *   sampled             unless 0, it starts only once the GPU is being sampled
 *   stay                unless 0, it ends only when its input does */
#include <cuda.h>
#include <sys/wait.h>

#include "board.h"

static char **arguments;
static char batch[4096];

static int option(const char *name, int otherwise) {
    for (char **word = arguments; *word; word++)
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=')
            return atoi(*word + strlen(name) + 1);
    return otherwise;
}

static void load(int samples) {
    CHECK(pread(samples, batch, sizeof batch, option("read", 0)) == sizeof batch);
    /* To iolens a sleep is as good as work, and it takes as long on a busy machine. */
    usleep(option("decode", 0) * 1000);
}

int main(int count, char **words) {
    arguments = words;
    const char *rank = getenv("RANK") ?: getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK");
    int device = option("device", rank ? atoi(rank) : 0);
    int steps = option("steps", 4), workers = option("workers", 0);
    struct gpu *gpu = &open_board()[device];
    int samples = open("samples", O_RDONLY), log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);

    CUcontext context;
    CUdeviceptr memory;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, device) && !cuCtxSetCurrent(context));
    gpu->busy -= now();
    CHECK(!cuMemAlloc(&memory, sizeof batch) && !cuMemcpyHtoD(memory, batch, sizeof batch));
    for (int64_t before = gpu->queries; option("sampled", 1) && gpu->queries < before + 3;)
        usleep(1000);
    int64_t start = now(), warm_up = gpu->busy += start;

    /* A worker needs an order for each batch, and two per worker are out at a time. */
    int orders[2], batches[2];
    char token = 0;
    CHECK(pipe(orders) == 0 && pipe(batches) == 0);
    for (int worker = 0; worker < workers; worker++) {
        if (fork() != 0) continue;
        close(orders[1]);
        while (read(orders[0], &token, 1) == 1) {
            load(samples);
            CHECK(write(batches[1], &token, 1) == 1);
        }
        exit(0);
    }
    for (int step = 0, ordered = 0; step < steps; step++) {
        for (; ordered < steps && ordered < step + 2 * workers; ordered++)
            CHECK(write(orders[1], &token, 1) == 1);
        if (workers) CHECK(read(batches[0], &token, 1) == 1);
        else load(samples);
        CHECK(!cuMemcpyHtoD(memory, batch, sizeof batch));
        gpu->busy -= now();
        usleep(option("kernel", 50) * 1000);
        gpu->busy += now();
        CHECK(write(log, "step\n", 5) == 5);
        if (option("checkpoint", 0) && step == steps / 2) {
            int file = open("checkpoint", O_WRONLY | O_CREAT, 0600);
            CHECK(pwrite(file, batch, sizeof batch, option("checkpoint", 0)) == sizeof batch);
            CHECK(close(file) == 0);
        }
    }
    /* The GPU counts as busy from here on, so that the job's end adds no idle time. */
    int64_t end = now(), busy = gpu->busy - warm_up;
    gpu->busy -= end;
    close(orders[1]);
    while (wait(NULL) > 0) continue;
    printf("%f\n", (end - start - busy) / 1e9);
    fflush(stdout);
    while (option("stay", 0) && read(0, &token, 1) == 1) continue;
}
