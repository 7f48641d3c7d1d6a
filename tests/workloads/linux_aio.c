/* Linux AIO: through libaio, or through syscall() if DIRECT is defined. */
#include <libaio.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>

#include "requests.h"

#ifdef DIRECT
static inline int negated(long result) { return result < 0 ? -errno : result; }
#define io_setup(...) negated(syscall(SYS_io_setup, __VA_ARGS__))
#define io_destroy(...) negated(syscall(SYS_io_destroy, __VA_ARGS__))
#define io_submit(context, n, list) negated(syscall(SYS_io_submit, context, (long)(n), list))
#define io_cancel(...) negated(syscall(SYS_io_cancel, __VA_ARGS__))
#define io_getevents(context, least, most, ...)                                                   \
    negated(syscall(SYS_io_getevents, context, (long)(least), (long)(most), __VA_ARGS__))
#define io_pgetevents(context, least, most, ...)                                                  \
    negated(syscall(SYS_io_pgetevents, context, (long)(least), (long)(most), __VA_ARGS__))
#endif

enum { DEPTH = 16, MANY = 5000 };

static io_context_t context;
static struct iocb blocks[DEPTH], *list[DEPTH];
static struct io_event events[DEPTH];

__attribute__((constructor)) static void set_up(void) {
    int result = io_setup(DEPTH, &context);
    if (result < 0) unsupported("Linux AIO", -result);
    for (int i = 0; i < DEPTH; i++) list[i] = &blocks[i];
}

static void take(int count) { CHECK(io_getevents(context, count, count, events, NULL) == count); }

static void run(int count) {
    CHECK(io_submit(context, count, list) == count);
    take(count);
}

SCENARIO(every_command) {
    int fd = create("a");
    struct iovec pieces[] = {{memory, 100}, {memory + 101, 200}};
    for (int i = 0; i < 3; i++) io_prep_pwrite(&blocks[i], fd, memory, 1000, i * 1000);
    io_prep_pwritev(&blocks[3], fd, pieces, 2, 3000);
    run(4);
    io_prep_pwritev2(&blocks[0], fd, pieces, 1, 0, RWF_APPEND);
    run(1);
    io_prep_fsync(&blocks[0], fd);
    io_prep_fdsync(&blocks[1], fd);
    io_prep_fdsync(&blocks[2], fd);
    io_prep_preadv(&blocks[3], fd, pieces, 1, 0);
    io_prep_pread(&blocks[4], fd, memory, 5000, 3350);
    CHECK(io_submit(context, 5, list) == 5);
    CHECK(io_pgetevents(context, 5, 5, events, NULL, NULL) == 5);
    CHECK(io_destroy(context) == 0);
}

/* Of three writes to "a" the kernel takes two, since a refused one to "b" comes before the third. */
SCENARIO(partial) {
    int fd = create("a"), read_only = open("b", O_RDONLY | O_CREAT, 0644);
    for (int i = 0; i < 4; i++) io_prep_pwrite(&blocks[i], i == 2 ? read_only : fd, memory, 10, 0);
    CHECK(io_submit(context, 4, list) == 2);
    CHECK(io_submit(context, 2, list + 2) == -EBADF);
    CHECK(io_submit(context, 1, list + 3) == 1);
    take(3);
}

SCENARIO(bad_pointers) {
    int fd = create("a");
    io_prep_pwrite(blocks, fd, memory, 10, 0);
    struct iocb *bad[] = {blocks, forbidden(), NULL};
    CHECK(io_submit(context, 1, forbidden()) == -EFAULT);
    CHECK(io_submit(context, 3, bad) == 1);
    CHECK(io_submit(context, 1, bad + 2) == -EFAULT);
    CHECK(io_submit(context, -1, bad) == -EINVAL);
    CHECK(io_submit((io_context_t)forbidden(), 0, bad) == -EINVAL);
    take(1);
    io_prep_preadv(blocks, fd, forbidden(), 2, 0);
    CHECK(io_submit(context, 1, list) == -EFAULT);
    io_prep_pread(blocks, fd, forbidden(), 10, 0);
    run(1);
    CHECK((long)events->res == -EFAULT);
}

/* One block, with one tag, for a write to "a", a poll that stays in flight, and writes to "b". */
SCENARIO(one_block) {
    int a = create("a"), b = create("b"), ends[2];
    CHECK(pipe(ends) == 0);
    io_prep_pwrite(blocks, a, memory, 10, 0);
    CHECK(io_submit(context, 1, list) == 1);
    io_prep_poll(blocks, ends[0], POLLIN);
    CHECK(io_submit(context, 1, list) == 1);
    io_prep_pwrite(blocks, b, memory, 20, 0);
    struct iocb *twice[] = {blocks, blocks};
    CHECK(io_submit(context, 2, twice) == 2);
    take(3);
    CHECK(io_cancel(context, blocks, events) == -EINPROGRESS);
    take(1);
}

/* The kernel's struct aio_ring. */
struct ring {
    unsigned id, entries;
    _Atomic unsigned head, tail;
    unsigned rest[4];
};

/* Syncs complete later, on a kernel thread, and so after the last call on the context. */
SCENARIO(reaped_from_the_ring) {
    struct ring *ring = (struct ring *)context;
    for (int i = 0, fd = create("a"); i <= MANY; i++) {
        if (i < MANY) io_prep_pwrite(blocks, fd, memory, 10, i * 10);
        else io_prep_fsync(blocks, fd);
        CHECK(io_submit(context, 1, list) == 1);
        while (ring->head == ring->tail) sched_yield();
        ring->head = (ring->head + 1) % ring->entries;
    }
    pid_t child = fork();
    if (child == 0) exit(0);
    reap(child);
    if (OPTION) CHECK(io_destroy(context) == 0);
}

static sem_t room;

static void *reaper(void *unused) {
    struct io_event event;
    for (int i = 0; i < MANY; i++) {
        CHECK(io_getevents(context, 1, 1, &event, NULL) == 1 && event.res == 10);
        free(event.obj);
        sem_post(&room);
    }
    return unused;
}

static void *submitter(void *name) {
    for (int i = 0, fd = create(name); i < MANY; i++) {
        struct iocb *block = malloc(sizeof *block);
        io_prep_pwrite(block, fd, memory, 10, i * 10);
        CHECK(sem_wait(&room) == 0 && io_submit(context, 1, &block) == 1);
    }
    return NULL;
}

SCENARIO(threads) {
    pthread_t all[4];
    CHECK(sem_init(&room, 0, DEPTH) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&all[i], NULL, i < 2 ? submitter : reaper, i ? "b" : "a") == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(all[i], NULL) == 0);
}

static int called;

static void callback(io_context_t from, struct iocb *block, long result, long second) {
    (void)second;
    CHECK(result == 10);
    if (++called < 5) CHECK(io_submit(from, 1, &block) == 1);
}

SCENARIO(callbacks) {
    CHECK(io_queue_release(context) == 0 && io_queue_init(DEPTH, &context) == 0);
    io_prep_pwrite(blocks, create("a"), memory, 10, 0);
    io_set_callback(blocks, callback);
    CHECK(io_submit(context, 1, list) == 1);
    while (called < 5) CHECK(io_queue_run(context) == 0);
    CHECK(io_queue_release(context) == 0);
}
