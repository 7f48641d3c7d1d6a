/* percall CALL THREADS own|shared FOLDER: the nanoseconds that a preloaded library adds to a call.
 *
 * One process takes turns between a batch of calls as a program makes them and a batch sent
 * straight to libc or to driver.c, and keeps the median difference. So whatever slows the machine
 * for longer than a batch slows both sides, and whatever is briefer is an outlier.
 *
 * With PERCALL_QUERIES set, the bare side of a copy also makes the queries that iolens makes of
 * the driver, so that they drop out of the difference.
 *
 * With PERCALL_CROWD set to a number, the preload first sees that many other files of the folder
 * opened and closed.
 *
 * Prints the time added, the time of a bare call, and how many calls went through the preload.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "../workloads/unhooked.h"
#include "timing.h"

enum { ROUNDS = 151, BATCH = 2048, BLOCK = 64, ITEM = 16, MOST_THREADS = 64, IN_TURN = 1000 };

int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t size);
int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t size, void *stream);
int cuPointerGetAttributes(unsigned count, const int *attributes, void **answers, uintptr_t at);
int cuStreamIsCapturing(void *stream, int *status);

/* A way to the C library and the driver. */
struct route {
    __typeof__(open) *open;
    __typeof__(close) *close;
    __typeof__(lseek) *lseek;
    __typeof__(pread) *pread;
    __typeof__(write) *write;
    __typeof__(fopen) *fopen;
    __typeof__(rewind) *rewind;
    __typeof__(fread) *fread;
    __typeof__(dlsym) *dlsym;
    __typeof__(cuMemcpyHtoD_v2) *copy;
    __typeof__(cuMemcpyHtoDAsync_v2) *enqueue;
    bool queries;
};

/* Each route has its own descriptor and stream, so that the preload sees all that happens to the
 * ones that it knows. */
struct side {
    const struct route *route;
    char path[4096];
    int fd;
    FILE *stream;
};

enum { BARE, PRELOADED };

struct worker {
    pthread_t thread;
    struct side sides[2];
    double added, bare;
};

static void run_pread(const struct side *side, char *data) {
    /* An odd step visits every block, and no two in a row. */
    for (long i = 0; i < BATCH; i++)
        CHECK(side->route->pread(side->fd, data, BLOCK, i * 101 % BATCH * BLOCK) == BLOCK);
}

/* No two gaps are alike, so each one is looked for in a full table of strides. */
static void run_scattered(const struct side *side, char *data) {
    uint32_t state = 1;
    for (long i = 0; i < BATCH; i++) {
        state = state * 1664525 + 1013904223;
        CHECK(side->route->pread(side->fd, data, BLOCK, (state >> 16) % BATCH * BLOCK) == BLOCK);
    }
}

static void run_write(const struct side *side, char *data) {
    for (long i = 0; i < BATCH; i++) CHECK(side->route->write(side->fd, data, BLOCK) == BLOCK);
}

static void run_fread(const struct side *side, char *data) {
    for (long i = 0; i < BATCH; i++) CHECK(side->route->fread(data, 1, ITEM, side->stream) == ITEM);
}

static void run_open(const struct side *side, char *data) {
    (void)data;
    for (long i = 0; i < BATCH; i++)
        CHECK(side->route->close(side->route->open(side->path, O_RDONLY)) == 0);
}

static char in_turn[IN_TURN][256];

static void run_open_in_turn(const struct side *side, char *data) {
    (void)data;
    for (long i = 0; i < BATCH; i++)
        CHECK(side->route->close(side->route->open(in_turn[i % IN_TURN], O_RDONLY)) == 0);
}

enum { ON_DEVICE = 64 };
static void *driver;

static inline void ask_about(uintptr_t address) {
    static const int attributes[] = {2, 9};
    int type, device;
    CHECK(cuPointerGetAttributes(2, attributes, (void *[]){&type, &device}, address) == 0);
}

static inline void ask_about_ends(char *data) {
    ask_about((uintptr_t)data);
    ask_about(ON_DEVICE);
}

static void run_copy(const struct side *side, char *data) {
    for (long i = 0; i < BATCH; i++) {
        CHECK(side->route->copy(ON_DEVICE, data, 1 << 20) == 0);
        if (side->route->queries) ask_about_ends(data);
    }
}

static void run_enqueue(const struct side *side, char *data) {
    for (long i = 0; i < BATCH; i++) {
        int status;
        CHECK(side->route->enqueue(ON_DEVICE, data, 1 << 20, &driver) == 0);
        if (!side->route->queries) continue;
        CHECK(cuStreamIsCapturing(&driver, &status) == 0);
        ask_about_ends(data);
    }
}

static void run_dlsym(const struct side *side, char *data) {
    (void)data;
    for (long i = 0; i < BATCH; i++) CHECK(side->route->dlsym(RTLD_DEFAULT, "strtod"));
}

static void run_dlsym_of_copy(const struct side *side, char *data) {
    (void)data;
    for (long i = 0; i < BATCH; i++) CHECK(side->route->dlsym(driver, "cuMemcpyHtoD_v2"));
}

static void (*run)(const struct side *, char *);
static pthread_barrier_t in_step;

static double nanoseconds_per_call(const struct side *side) {
    char data[BLOCK] = {0};
    CHECK(side->route->lseek(side->fd, 0, SEEK_SET) == 0);
    side->route->rewind(side->stream);
    pthread_barrier_wait(&in_step);
    long start = now();
    run(side, data);
    return (double)(now() - start) / BATCH;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    double added[ROUNDS], bare[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        /* Neither side always has the caches as the other left them. */
        double cost[2];
        int first = round % 2;
        cost[first] = nanoseconds_per_call(&worker->sides[first]);
        cost[!first] = nanoseconds_per_call(&worker->sides[!first]);
        added[round] = cost[PRELOADED] - cost[BARE];
        bare[round] = cost[BARE];
    }
    worker->added = median(added, ROUNDS);
    worker->bare = median(bare, ROUNDS);
    return NULL;
}

#define FILES(find)                                                                               \
    find(open), find(close), find(lseek), find(pread), find(write), find(fopen), find(rewind),    \
        find(fread)
#define AS_LINKED(name) name
#define IN_LIBC(name) unhooked("libc.so.6", #name)

static void prepare(struct side *side, const struct route *route, const char *folder, int file) {
    side->route = route;
    snprintf(side->path, sizeof side->path, "%s/file.%d", folder, file);
    CHECK((side->fd = route->open(side->path, O_RDWR | O_CREAT, 0600)) >= 0);
    CHECK(ftruncate(side->fd, BATCH * BLOCK) == 0);
    CHECK((side->stream = route->fopen(side->path, "r")));
}

static void touch(const struct route *route, char path[256], const char *folder, const char *kind,
                  long number) {
    CHECK(snprintf(path, 256, "%s/%s.%07ld", folder, kind, number) < 256);
    CHECK(route->close(route->open(path, O_RDONLY | O_CREAT, 0600)) == 0);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        __typeof__(run) run;
    } calls[] = {{"pread", run_pread}, {"write", run_write}, {"fread", run_fread},
                 {"open", run_open},   {"copy", run_copy},   {"enqueue", run_enqueue},
                 {"dlsym", run_dlsym}, {"dlsym-of-copy", run_dlsym_of_copy},
                 {"scattered", run_scattered}, {"open-in-turn", run_open_in_turn}};
    for (size_t i = 0; argc == 5 && i < COUNT(calls); i++)
        if (strcmp(argv[1], calls[i].name) == 0) run = calls[i].run;
    int threads = run ? atoi(argv[2]) : 0;
    if (threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: percall CALL THREADS own|shared FOLDER\n");
        return 2;
    }
    bool shared = strcmp(argv[3], "shared") == 0;

    /* Before glibc 2.34 it was in libdl. */
    __typeof__(dlsym) *find = unhooked("libdl.so.2", "dlsym");
    CHECK((driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)));
    const struct route routes[] = {
        [BARE] = {FILES(IN_LIBC), find, find(driver, "cuMemcpyHtoD_v2"),
                  find(driver, "cuMemcpyHtoDAsync_v2"), getenv("PERCALL_QUERIES") != NULL},
        [PRELOADED] = {FILES(AS_LINKED), dlsym, cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, false},
    };
    char path[256];
    for (long i = 0, crowd = atol(getenv("PERCALL_CROWD") ?: "0"); i < crowd; i++)
        touch(&routes[PRELOADED], path, argv[4], "crowd", i);
    for (int i = 0; run == run_open_in_turn && i < IN_TURN; i++)
        touch(&routes[BARE], in_turn[i], argv[4], "turn", i);
    static struct worker workers[MOST_THREADS];
    for (int i = 0; i < threads; i++)
        for (int side = 0; side < 2; side++) {
            prepare(&workers[i].sides[side], &routes[side], argv[4], shared ? 0 : i);
            /* Streams stay apart: threads on one stream would measure libc's lock. */
            if (shared) workers[i].sides[side].fd = workers[0].sides[side].fd;
        }

    double added = 0, bare = 0;
    CHECK(pthread_barrier_init(&in_step, NULL, threads) == 0);
    for (int i = 0; i < threads; i++)
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    for (int i = 0; i < threads; i++) {
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
        added += workers[i].added / threads;
        bare += workers[i].bare / threads;
    }
    printf("%.2f %.2f %ld\n", added, bare, (long)threads * ROUNDS * BATCH);
    return 0;
}
