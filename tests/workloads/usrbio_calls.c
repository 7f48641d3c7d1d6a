/* usrbio_calls SCENE: known requests on the files `a` and `b`. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"
#include "usrbio.h"

enum { MANY = 3000 };

static _Alignas(64) uint8_t memory[1 << 16];
static struct hf3fs_iov iov = {.base = memory, .size = sizeof memory};
static struct hf3fs_cqe results[8];

static struct hf3fs_ior ring_for(bool reading, int depth) {
    struct hf3fs_ior ring;
    CHECK(hf3fs_iorcreate4(&ring, "/3fs", COUNT(results), reading, depth, 0, -1, 0) == 0);
    return ring;
}

static int prepare(struct hf3fs_ior ring, int fd, size_t offset, size_t len) {
    return hf3fs_prep_io(&ring, &iov, ring.for_read, memory, fd, offset, len, NULL);
}

static void collect(struct hf3fs_ior ring, int count) {
    CHECK(hf3fs_submit_ios(&ring) == 0);
    CHECK(hf3fs_wait_for_ios(&ring, results, count, count, NULL) == count);
}

static void *collect_many(void *ring) {
    for (int left = MANY; left > 0;) left -= hf3fs_wait_for_ios(ring, results, 8, 1, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int a = open("a", O_RDWR | O_CREAT, 0644), b = open("b", O_WRONLY | O_CREAT, 0644);
    int copy = hf3fs_reg_fd(a, 0);
    CHECK(copy < 0 && hf3fs_reg_fd(b, 0) < 0 && hf3fs_reg_fd(b, 0) == EINVAL);
    struct hf3fs_ior writes = ring_for(false, 8), reads = ring_for(true, 8);

    if (strcmp(argv[1], "threads") == 0) {
        struct hf3fs_ior eager = ring_for(false, 0);
        pthread_t collector;
        CHECK(pthread_create(&collector, NULL, collect_many, &eager) == 0);
        for (int n = 0; n < MANY; n++)
            while (prepare(eager, n % 3 ? a : b, n, n % 3 ? 10 : 1) == -EAGAIN) usleep(50);
        return pthread_join(collector, NULL);
    }

    for (int n = 0; n < 4; n++)
        CHECK(prepare(writes, a, n * 4096, 4096) >= 0 && prepare(writes, b, n * 100, 10) >= 0);
    CHECK(prepare(writes, a, 0, 1) == -EAGAIN);
    if (strcmp(argv[1], "killed") == 0) raise(SIGKILL);
    if (strcmp(argv[1], "abandoned") == 0) return hf3fs_iordestroy(&writes), 0;
    usleep(50 * 1000);
    collect(writes, 8);

    /* A registered file outlives its descriptor. The first read is short, and `b` is write-only. */
    CHECK(close(a) == 0);
    CHECK(prepare(reads, a, 16000, 1000) >= 0 && prepare(reads, copy, 0, 500) >= 0);
    CHECK(prepare(reads, b, 0, 1) >= 0 && prepare(reads, a, 0, sizeof memory + 1) == -EINVAL);
    collect(reads, 3);
    hf3fs_dereg_fd(a);
    hf3fs_dereg_fd(b);
    hf3fs_iordestroy(&reads);
    hf3fs_iordestroy(&writes);
    return 0;
}
