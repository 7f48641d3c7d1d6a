/* What a stand-in job and the stand-in NVML share, in the file that STANDIN_BOARD names: how long
 * each GPU has computed, and how often NVML was asked about it. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../../check.h"

enum { GPUS = 2 };

struct gpu {
    /* The nanoseconds of its finished kernels; while one runs, that less the time of its start,
     * which is negative. One word, so that a reader never sees half an update. */
    _Atomic int64_t busy;
    _Atomic int64_t queries;
};

static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline struct gpu *open_board(void) {
    int file = open(getenv("STANDIN_BOARD"), O_RDWR);
    void *board =
        mmap(NULL, GPUS * sizeof(struct gpu), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(board != MAP_FAILED && close(file) == 0);
    return board;
}
