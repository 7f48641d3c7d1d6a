/* threads THREADS CALLS: all at once, each thread makes CALLS calls of each of these kinds:
 *     pwrite of 64 bytes to `shared`, through one descriptor
 *     write of 32 bytes to `queue`, through one descriptor and so at one position
 *     fwrite of 16 bytes to `stream`, through one stream
 *     write of 8 bytes to `own.THREAD`
 */
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static long calls;
static int shared, queue;
static FILE *stream;
static pthread_barrier_t start;

static int create(const char *name) {
    int fd = open(name, O_WRONLY | O_CREAT, 0644);
    CHECK(fd >= 0);
    return fd;
}

static void *work(void *argument) {
    long thread = (long)argument;
    char name[32], data[64] = {0};
    snprintf(name, sizeof name, "own.%ld", thread);
    pthread_barrier_wait(&start);
    int own = create(name);
    for (long i = 0; i < calls; i++) {
        CHECK(pwrite(shared, data, 64, (thread * calls + i) * 64) == 64);
        CHECK(write(queue, data, 32) == 32);
        CHECK(fwrite(data, 16, 1, stream) == 1);
        CHECK(write(own, data, 8) == 8);
    }
    CHECK(close(own) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    CHECK(argc == 3);
    long count = atol(argv[1]);
    CHECK(count > 0 && count <= (long)COUNT(threads));
    calls = atol(argv[2]);
    shared = create("shared");
    queue = create("queue");
    CHECK((stream = fopen("stream", "w")));
    CHECK(pthread_barrier_init(&start, NULL, count) == 0);
    for (long i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (long i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(fclose(stream) == 0 && close(queue) == 0 && close(shared) == 0);
    return 0;
}
