/* A preload that does only what no profiler can avoid: it reads the cycle counter before and after
 * a system call or a copy, and adds to counters of the thread's own. A buffered read is not timed,
 * and dlsym is left alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* Not static, so that the compiler must keep the additions. */
__attribute__((tls_model("initial-exec"))) _Thread_local struct {
    uint64_t calls, bytes, cycles;
} floor_totals;

static __typeof__(open) *next_open;
static __typeof__(close) *next_close;
static __typeof__(pread) *next_pread;
static __typeof__(write) *next_write;
static __typeof__(fread) *next_fread;
static int (*next_copy)(uintptr_t, const void *, size_t);
static int (*next_enqueue)(uintptr_t, const void *, size_t, void *);

/* Enough for percall, which has no library that does I/O before this has run. */
__attribute__((constructor)) static void find_next(void) {
    next_open = dlsym(RTLD_NEXT, "open");
    next_close = dlsym(RTLD_NEXT, "close");
    next_pread = dlsym(RTLD_NEXT, "pread");
    next_write = dlsym(RTLD_NEXT, "write");
    next_fread = dlsym(RTLD_NEXT, "fread");
    next_copy = dlsym(RTLD_NEXT, "cuMemcpyHtoD_v2");
    next_enqueue = dlsym(RTLD_NEXT, "cuMemcpyHtoDAsync_v2");
}

static inline uint64_t cycles(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t now;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(now));
    return now;
#else
#error "the floor needs this processor's cycle counter"
#endif
}

static inline void count(uint64_t bytes) {
    floor_totals.calls++;
    floor_totals.bytes += bytes;
}

static inline void count_since(uint64_t start, uint64_t bytes) {
    floor_totals.cycles += cycles() - start;
    count(bytes);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    uint64_t start = cycles();
    int fd = next_open(path, flags, mode);
    count_since(start, 0);
    return fd;
}

int close(int fd) {
    uint64_t start = cycles();
    int result = next_close(fd);
    count_since(start, 0);
    return result;
}

ssize_t pread(int fd, void *data, size_t size, off_t offset) {
    uint64_t start = cycles();
    ssize_t moved = next_pread(fd, data, size, offset);
    count_since(start, moved);
    return moved;
}

ssize_t write(int fd, const void *data, size_t size) {
    uint64_t start = cycles();
    ssize_t moved = next_write(fd, data, size);
    count_since(start, moved);
    return moved;
}

size_t fread(void *data, size_t size, size_t items, FILE *stream) {
    size_t moved = next_fread(data, size, items, stream);
    count(moved * size);
    return moved;
}

int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t size) {
    uint64_t start = cycles();
    int result = next_copy(to, from, size);
    count_since(start, size);
    return result;
}

int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t size, void *stream) {
    uint64_t start = cycles();
    int result = next_enqueue(to, from, size, stream);
    count_since(start, size);
    return result;
}
