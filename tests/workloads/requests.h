/* What the workloads of asynchronous I/O and of syscall() share. Each is a single file. */
#ifndef REQUESTS_H
#define REQUESTS_H

#include <stdint.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "scenario.h"

SCENARIO_MAIN

/* The status of a workload whose kernel lacks what it tests. It says why on standard error. */
#define UNSUPPORTED 77

/* The number after the scenario's name. */
#define OPTION (words[0] ? atoi(words[0]) : 0)

static _Alignas(4096) char memory[1 << 16];

static inline int create(const char *name) {
    int fd = open(name, O_RDWR | O_CREAT, 0644);
    CHECK(fd >= 0);
    return fd;
}

/* A file of `size` bytes, which were not written. */
static inline int sized(const char *name, off_t size) {
    int fd = create(name);
    CHECK(ftruncate(fd, size) == 0);
    return fd;
}

/* An address that cannot be read. */
static inline void *forbidden(void) {
    void *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

static inline void unsupported(const char *what, int error) {
    fprintf(stderr, "the kernel refuses %s: %s\n", what, strerror(error));
    exit(UNSUPPORTED);
}

#endif
