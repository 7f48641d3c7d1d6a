/* training_loop SCENE STEPS: a lead thread that takes each step's input from a worker, and then
 * computes a little and sleeps, as it would while a GPU works. It prints the seconds for which it waited for input.
 *
 *   decode-process, decode-thread   the worker computes for longer than a step takes
 *   hidden-reads                    the worker reads in small calls, well ahead of the steps
 *   slow-reads                      the worker's small reads take longer than a step
 *   outside                         the input comes from standard input, and there is no worker
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { STEP_MS = 10, DECODE_MS = 60, AHEAD = 4, SAMPLE = 64, SAMPLES = 4096 };

static int ready[2], wanted[2], steps;
static const char *scene;

static int is(const char *name) { return strcmp(scene, name) == 0; }

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Works for `ms` of this thread's time on a core, with reads of `fd` if that is open. */
static void work(double ms, int fd) {
    char sample[SAMPLE];
    double until = seconds(CLOCK_THREAD_CPUTIME_ID) + ms / 1e3;
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < until) {
        for (int i = 0; i < 50 && fd >= 0; i++) CHECK(pread(fd, sample, SAMPLE, i * SAMPLE) == SAMPLE);
        for (volatile int i = 0; i < 50000 && fd < 0; i++) {}
    }
}

static void *worker(void *unused) {
    char byte;
    int fd = open("samples", O_RDONLY);
    CHECK(fd >= 0 && read(fd, &byte, 1) == 1);
    for (int step = 0; step < steps && read(wanted[0], &byte, 1) == 1; step++) {
        if (is("hidden-reads")) work(STEP_MS / 4.0, fd);
        else work(DECODE_MS, is("slow-reads") ? fd : -1);
        CHECK(write(ready[1], "", 1) == 1);
    }
    return unused;
}

int main(int argc, char **argv) {
    static char samples[SAMPLE * SAMPLES], ahead[AHEAD];
    CHECK(argc == 3 && pipe(ready) == 0 && pipe(wanted) == 0);
    scene = argv[1], steps = atoi(argv[2]);
    int fd = creat("samples", 0600);
    CHECK(write(fd, samples, sizeof samples) == sizeof samples && close(fd) == 0);
    CHECK(write(wanted[1], ahead, AHEAD) == AHEAD);

    pthread_t thread;
    if (is("outside")) ready[0] = 0;
    else if (is("decode-thread")) CHECK(pthread_create(&thread, NULL, worker, NULL) == 0);
    else if (fork() == 0) exit(worker(NULL) != NULL);

    double waited = 0;
    for (int step = 0; step < steps; step++) {
        double start = seconds(CLOCK_MONOTONIC);
        CHECK(read(ready[0], ahead, 1) == 1);
        waited += seconds(CLOCK_MONOTONIC) - start;
        CHECK(write(wanted[1], "", 1) == 1);
        work(STEP_MS / 2.0, -1);
        usleep(1000 * (is("hidden-reads") ? 4 * STEP_MS : STEP_MS));
    }
    if (is("decode-thread")) CHECK(pthread_join(thread, NULL) == 0);
    while (wait(NULL) > 0) {}
    printf("%f\n", waited);
    return 0;
}
