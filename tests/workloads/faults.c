/* faults CODE planted|mended: does one piece of work with the fault that `iolens diagnose` calls
 * CODE, or as its advice says. The test makes the input, `in`, of 16 MiB. */
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { KIB = 1 << 10, MIB = 1 << 20, INPUT = 16 * MIB };

static char buffer[MIB] __attribute__((aligned(4096)));

static int opened(const char *name, int flags) {
    int file = open(name, flags, 0600);
    CHECK(file >= 0);
    return file;
}

static int created(const char *name) { return opened(name, O_WRONLY | O_CREAT); }

static void get(int file, long size, long offset) { CHECK(pread(file, buffer, size, offset) == size); }

static void put(int file, long size, long offset) { CHECK(pwrite(file, buffer, size, offset) == size); }

/* Visits each of `count` places, a power of two, once and in no order. */
static long next_place(long place, long count) { return (place * 1664525 + 1013904223) % count; }

int main(int argc, char **argv) {
    CHECK(argc == 3);
    bool planted = strcmp(argv[2], "planted") == 0;
    time_t start = time(NULL);
    char name[32];
    struct stat status;
#define IS(code) (strcmp(argv[1], code) == 0)
    if (IS("small-reads") || IS("small-writes")) {
        int file = IS("small-reads") ? opened("in", O_RDONLY) : created("out");
        long size = planted ? 64 : MIB;
        void (*move)(int, long, long) = IS("small-reads") ? get : put;
        for (long at = 0; at < 6 * MIB; at += size) move(file, size, at);
    } else if (IS("random-access")) {
        int file = opened("in", O_RDONLY);
        long count = INPUT / 128;
        for (long n = 0, place = 0; n < count; n++, place = next_place(place, count))
            get(file, 128, 128 * (planted ? place : n));
    } else if (IS("misaligned")) {
        int file = created("out");
        CHECK(fstat(file, &status) == 0 && status.st_blksize <= MIB);
        long block = status.st_blksize;
        for (long n = 0; n < 20000; n++) put(file, block, n % 16 * 2 * block + planted);
    } else if (IS("frequent-sync")) {
        int file = created("out");
        /* A sync takes a microsecond on tmpfs and many milliseconds on a disk. */
        for (long n = 0; n < 30 || (n < 100000 && time(NULL) < start + 2); n++) {
            put(file, 64, 64 * n);
            if (planted) CHECK(fsync(file) == 0);
        }
        CHECK(fsync(file) == 0);
    } else if (IS("many-small-files")) {
        CHECK(mkdir("samples", 0700) == 0);
        for (int n = 0; n < (planted ? 3000 : 3); n++) {
            sprintf(name, "samples/%d", n);
            int file = created(name);
            put(file, planted ? KIB : 1000 * KIB, 0);
            CHECK(close(file) == 0);
        }
    } else if (IS("failed-lookups")) {
        for (int n = 0; n < (planted ? 100000 : 1); n++) CHECK(stat("ready", &status) != 0);
        created("done");
    } else if (IS("metadata-bound")) {
        for (int n = 0; n < (planted ? 100000 : 1); n++) CHECK(stat("in", &status) == 0);
    } else if (IS("repeated-reads")) {
        int file = opened("in", O_RDONLY);
        for (long n = 0; n < (planted ? 30 : 1) * INPUT / MIB; n++) get(file, MIB, n * MIB % INPUT);
    } else {
        return 2;
    }
    return 0;
}
