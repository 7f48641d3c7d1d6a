/* many_files FOLDER FILES FOLDERS THREADS posix|stdio keep|remove
 *
 * Opens each file, writes 100 bytes to it once, and closes it. Then prints its CPU seconds so far
 * and waits for the end of its input, so that counting and writing the log can be measured apart.
 * With `remove`, each file is removed at once by a call that no profiler sees. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "unhooked.h"

static const char *root;
static unsigned long files, folders, threads;
static int through_streams;
static int (*unseen_unlink)(const char *);

static void make(unsigned long number) {
    static const char data[100];
    char path[4096];
    /* 30 characters, ten of which do not compress. */
    unsigned long hash = (number + 1) * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 31) * 0xbf58476d1ce4e5b9 >> 24;
    snprintf(path, sizeof path, "%s/shard-%04lu/sample-%08lu-%010lx.bin", root, number % folders,
             number, hash);
    if (through_streams) {
        FILE *stream = fopen(path, "w");
        CHECK(stream && fwrite(data, sizeof data, 1, stream) == 1 && fclose(stream) == 0);
    } else {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
        CHECK(fd >= 0 && write(fd, data, sizeof data) == sizeof data && close(fd) == 0);
    }
    CHECK(!unseen_unlink || unseen_unlink(path) == 0);
}

static void *work(void *first) {
    for (unsigned long number = (unsigned long)first; number < files; number += threads)
        make(number);
    return NULL;
}

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    pthread_t workers[64];
    char path[4096];
    CHECK(argc == 7);
    root = argv[1], files = atol(argv[2]), folders = atol(argv[3]), threads = atol(argv[4]);
    through_streams = !strcmp(argv[5], "stdio");
    if (!strcmp(argv[6], "remove"))
        unseen_unlink = unhooked("libc.so.6", "unlink");
    CHECK(folders > 0 && threads <= COUNT(workers));
    for (unsigned long folder = 0; folder < folders; folder++) {
        snprintf(path, sizeof path, "%s/shard-%04lu", root, folder);
        CHECK(mkdir(path, 0755) == 0);
    }
    for (unsigned long index = 0; index < threads; index++)
        CHECK(pthread_create(&workers[index], NULL, work, (void *)index) == 0);
    for (unsigned long index = 0; index < threads; index++)
        CHECK(pthread_join(workers[index], NULL) == 0);
    CHECK(printf("%f\n", cpu_seconds()) > 0 && fflush(stdout) == 0);
    while (getchar() != EOF) {}
    return 0;
}
