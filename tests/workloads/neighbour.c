/* A library beside ours. Like another profiler it wraps calls through dlsym(RTLD_NEXT), and it does
 * I/O at every stage of a process's life. With NEIGHBOUR_STALLS set, its fsync never returns. */
#include <dlfcn.h>
#include <stdarg.h>

#include "scenario.h"

static long writes;

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open");
    return next(path, flags, mode);
}

ssize_t write(int fd, const void *bytes, size_t size) {
    __typeof__(write) *next = dlsym(RTLD_NEXT, "write");
    free(malloc(size));
    writes++;
    return next(fd, bytes, size);
}

int fsync(int fd) {
    if (getenv("NEIGHBOUR_STALLS")) await_test();
    __typeof__(fsync) *next = dlsym(RTLD_NEXT, "fsync");
    return next(fd);
}

static void at_exit(void) { append("neighbour", 10); }

static void at_very_end(int status, void *unused) {
    (void)status, (void)unused;
    append("neighbour", 1000);
    dprintf(STDERR_FILENO, "the neighbour saw %ld writes\n", writes);
}

__attribute__((constructor)) static void start(void) {
    append("neighbour", 1);
    on_exit(at_very_end, NULL);
    atexit(at_exit);
}

__attribute__((destructor)) static void stop(void) { append("neighbour", 100); }
