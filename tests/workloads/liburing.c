/* io_uring through liburing. A scenario's option is the ring's set-up flags. */
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

#include "requests.h"

enum { DEPTH = 8, MANY = 5000 };

static struct io_uring ring;
static uint64_t tags;

static void set_up(void) {
    int result = io_uring_queue_init(DEPTH, &ring, OPTION);
    if (result < 0) unsupported("io_uring with these flags", -result);
}

static struct io_uring_sqe *last;

static struct io_uring_sqe *next(void) {
    while (!(last = io_uring_get_sqe(&ring))) CHECK(io_uring_sqring_wait(&ring) >= 0);
    return last;
}

/* Prepares a request with a tag of its own. */
#define ADD(operation, flags, ...)                                                                \
    (io_uring_prep_##operation(next(), ##__VA_ARGS__), io_uring_sqe_set_flags(last, flags),       \
     last->user_data = ++tags)

static int take(void) {
    struct io_uring_cqe *cqe;
    CHECK(io_uring_wait_cqe(&ring, &cqe) == 0);
    int result = cqe->res;
    io_uring_cqe_seen(&ring, cqe);
    return result;
}

/* Submits, takes `count` completions, and returns the last one's result. */
static int run(int count) {
    int result = 0;
    CHECK(io_uring_submit(&ring) >= 0);
    while (count--) result = take();
    return result;
}

/* Takes completions with no call that the library could see. */
static void take_inline(int count) {
    for (; count--; io_uring_cq_advance(&ring, 1))
        while (io_uring_cq_ready(&ring) == 0) sched_yield();
}

SCENARIO(every_operation) {
    set_up();
    int fd = create("a");
    struct iovec whole = {memory, 4096}, pieces[] = {{memory, 100}, {memory + 101, 200}};
    struct io_uring_cqe *cqe;
    CHECK(io_uring_register_buffers(&ring, &whole, 1) == 0);
    ADD(write, IOSQE_IO_LINK, fd, memory, 1000, 0);
    ADD(write_fixed, IOSQE_IO_LINK, fd, memory, 1000, 1000, 0);
    ADD(writev, IOSQE_IO_LINK, fd, pieces, 2, 2000);
    ADD(fsync, 0, fd, 0);
    ADD(nop, 0);
    run(5);
    ADD(fsync, 0, fd, IORING_FSYNC_DATASYNC);
    CHECK(io_uring_submit_and_wait(&ring, 1) >= 0 && take() == 0);
    ADD(read, IOSQE_IO_LINK, fd, memory, 50, 0);
    ADD(read_fixed, IOSQE_IO_LINK, fd, memory, 50, 50, 0);
    ADD(readv, IOSQE_IO_LINK, fd, pieces, 1, 100);
    ADD(read, 0, fd, memory, 5000, 2290);
    struct __kernel_timespec patience = {.tv_sec = 600};
    CHECK(io_uring_submit_and_wait_timeout(&ring, &cqe, 1, &patience, NULL) >= 0);
    CHECK(io_uring_wait_cqe_timeout(&ring, &cqe, &patience) == 0);
    CHECK(run(4) == 10);
    io_uring_queue_exit(&ring);
}

SCENARIO(current_position) {
    set_up();
    int fd = create("a");
    CHECK(write(fd, memory, 10) == 10);
    ADD(write, IOSQE_IO_LINK, fd, memory, 10, -1);
    ADD(write, 0, fd, memory, 10, -1);
    CHECK(io_uring_submit_and_wait(&ring, 2) == 2 && run(2) == 10);
    CHECK(write(fd, memory, 10) == 10);
}

SCENARIO(registered_files) {
    set_up();
    int files[] = {create("a"), create("b"), -1}, ends[2];
    CHECK(io_uring_register_files(&ring, files, 3) == 0 && pipe(ends) == 0);
    CHECK(close(files[0]) == 0 && create("c") == files[0]);
    ADD(write, IOSQE_FIXED_FILE, 0, memory, 1, 0);
    ADD(write, IOSQE_FIXED_FILE, 1, memory, 2, 0);
    run(2);
    int update[] = {files[0], IORING_REGISTER_FILES_SKIP, ends[1]};
    CHECK(io_uring_register_files_update(&ring, 0, update, 3) == 3);
    for (int slot = 0; slot < 3; slot++) ADD(write, IOSQE_FIXED_FILE, slot, memory, 10, 0);
    run(3);
    ADD(files_update, IOSQE_IO_LINK, &files[1], 1, 0);
    ADD(write, IOSQE_FIXED_FILE, 0, memory, 100, 0);
    CHECK(run(2) == 100 && io_uring_unregister_files(&ring) == 0);
    ADD(write, IOSQE_FIXED_FILE, 0, memory, 1000, 0);
    CHECK(run(1) == -EBADF);
}

SCENARIO(opens_and_closes) {
    set_up();
    int fd = create("a");
    ADD(write, IOSQE_IO_LINK, fd, memory, 1, 0);
    ADD(close, IOSQE_IO_LINK, fd);
    ADD(openat, 0, AT_FDCWD, "b", O_WRONLY | O_CREAT, 0600);
    CHECK(run(3) == fd && write(fd, memory, 2) == 2);

    CHECK(io_uring_register_files_sparse(&ring, 4) == 0);
    ADD(openat_direct, IOSQE_IO_LINK, AT_FDCWD, "c", O_WRONLY | O_CREAT, 0600, 3);
    ADD(write, IOSQE_IO_LINK | IOSQE_FIXED_FILE, 3, memory, 3, 0);
    ADD(close_direct, 0, 3);
    CHECK(run(3) == 0);
    ADD(openat, 0, AT_FDCWD, "d", O_WRONLY | O_CREAT, 0600);
    last->file_index = IORING_FILE_INDEX_ALLOC;
    int slot = run(1);
    ADD(write, IOSQE_FIXED_FILE, slot, memory, 4, 0);
    CHECK(run(1) == 4);
    ADD(openat, 0, AT_FDCWD, "missing", O_RDONLY, 0);
    CHECK(run(1) == -ENOENT);
}

SCENARIO(spliced) {
    set_up();
    int ends[2];
    CHECK(pipe(ends) == 0);
    ADD(splice, IOSQE_IO_LINK, sized("a", 1000), 100, ends[1], -1, 300, 0);
    ADD(splice, 0, ends[0], -1, create("b"), 1000, 300, 0);
    CHECK(run(2) == 300);
}

/* All have tag zero, and the first write waits for a read of a pipe while the others complete. */
static void share_a_tag(int piped) {
    set_up();
    int a = create("a"), b = create("b"), ends[2];
    CHECK(pipe(ends) == 0);
    ADD(read, IOSQE_IO_HARDLINK, ends[0], memory, 8, 0), last->user_data = 0;
    ADD(write, 0, a, memory, 30, 0), last->user_data = 0;
    ADD(write, 0, b, memory, 20, 0), last->user_data = 0;
    ADD(write, 0, b, memory, 20, 20), last->user_data = 0;
    ADD(nop, 0), last->user_data = 0;
    run(3);
    CHECK(write(ends[1], memory, piped) == piped && run(2) == 30);
}

SCENARIO(equal_tags) { share_a_tag(8); }
/* The short read's result could be a short write's. */
SCENARIO(ambiguous_tags) { share_a_tag(1); }

SCENARIO(failed_and_cancelled) {
    set_up();
    int fd = sized("a", 5), ends[2];
    CHECK(pipe(ends) == 0);
    /* A short read breaks a chain. */
    ADD(read, IOSQE_IO_LINK, fd, memory, 10, 0);
    ADD(write, 0, fd, memory, 10, 0);
    CHECK(run(2) == -ECANCELED);
    uint64_t poll = ADD(poll_add, IOSQE_IO_LINK, ends[0], POLLIN);
    ADD(write, 0, fd, memory, 10, 0);
    run(0);
    ADD(cancel64, 0, poll, 0);
    run(3);
    ADD(readv, 0, fd, forbidden(), 2, 0);
    CHECK(run(1) == -EFAULT);
    ADD(openat, 0, AT_FDCWD, forbidden(), O_RDONLY, 0);
    CHECK(run(1) == -EFAULT);
}

SCENARIO(silent) {
    set_up();
    if (!(ring.features & IORING_FEAT_CQE_SKIP)) unsupported("IOSQE_CQE_SKIP_SUCCESS", EINVAL);
    int a = create("a"), b = sized("b", 5), c = create("c");
    int quiet = IOSQE_CQE_SKIP_SUCCESS, chained = quiet | IOSQE_IO_LINK;
    for (int i = 0; i < 3; i++) ADD(write, chained, a, memory, 10, i * 10);
    ADD(fsync, 0, a, 0);
    CHECK(run(1) == 0);
    /* The short read speaks, and the write after it is cancelled in silence. */
    ADD(read, chained, b, memory, 2, 0);
    ADD(read, chained, b, memory, 10, 0);
    ADD(write, 0, b, memory, 10, 0);
    CHECK(run(1) == 5);
    /* Nothing ever tells of these but the file's size. */
    for (int i = 0; i < MANY; i++) {
        ADD(write, quiet, c, memory, 1, i);
        run(0);
        while (lseek(c, 0, SEEK_END) <= i) sched_yield();
    }
}

/* The last completion comes after the last call on the ring. */
static void ended_by(void (*end)(void)) {
    set_up();
    int fd = create("a"), ends[2];
    CHECK(pipe(ends) == 0);
    ADD(poll_add, IOSQE_IO_LINK, ends[0], POLLIN);
    ADD(write, 0, fd, memory, 10, 0);
    CHECK(run(0) == 0 && write(ends[1], "", 1) == 1);
    take_inline(2);
    end();
}

static void queue_exit(void) { io_uring_queue_exit(&ring); }
static void quit(void) { _exit(0); }
static void replace(void) { execlp("true", "true", NULL); }

static void fork_twice(void) {
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        if (child == 0 && i) io_uring_queue_exit(&ring);
        if (child == 0) exit(0);
        reap(child);
    }
}

static void unmap(void) {
    CHECK(munmap(ring.sq.ring_ptr, ring.sq.ring_sz) == 0);
}

SCENARIO(then_queue_exit) { ended_by(queue_exit); }
SCENARIO(then_quit) { ended_by(quit); }
SCENARIO(then_exec) { ended_by(replace); }
SCENARIO(then_fork) { ended_by(fork_twice); }
SCENARIO(then_unmap) { ended_by(unmap); }

/* Many rings in turn, each moved to another struct and entered by a registered index. */
SCENARIO(many_rings) {
    for (int i = 0, fd = create("a"); i < 40; i++) {
        struct io_uring first;
        int result = io_uring_queue_init(2 << i % 4, &first, 0);
        if (result == 0) result = io_uring_register_ring_fd(&first);
        if (result < 0) unsupported("a registered ring", -result);
        ring = first;
        ADD(write, 0, fd, memory, 10, 0);
        CHECK(run(1) == 10);
        io_uring_queue_exit(&ring);
    }
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(memory, sizeof memory, maps)) CHECK(!strstr(memory, "[io_uring]"));
}

static sem_t room;

static void *reaper(void *unused) {
    for (int i = 0; i < MANY; i++) CHECK(take() == 10 && sem_post(&room) == 0);
    return unused;
}

SCENARIO(threads) {
    set_up();
    pthread_t thread;
    CHECK(sem_init(&room, 0, DEPTH) == 0 && pthread_create(&thread, NULL, reaper, NULL) == 0);
    for (int i = 0, fd = create("a"); i < MANY; i++) {
        CHECK(sem_wait(&room) == 0);
        ADD(write, 0, fd, memory, 10, i * 10);
        run(0);
    }
    CHECK(pthread_join(thread, NULL) == 0);
}

/* More requests in flight than the completion queue holds, each let go by a byte in a pipe. */
static void lap(int fd) {
    enum { CHAINS = 3 * DEPTH };
    int ends[CHAINS][2];
    for (int i = 0; i < CHAINS; i++) {
        CHECK(pipe(ends[i]) == 0);
        ADD(poll_add, IOSQE_IO_LINK, ends[i][0], POLLIN);
        ADD(write, 0, fd, memory, 10, 0);
        run(0);
    }
    for (int i = 0; i < CHAINS; i++) {
        CHECK(write(ends[i][1], "", 1) == 1);
        take_inline(2);
    }
    io_uring_queue_exit(&ring);
}

SCENARIO(lapped) {
    set_up();
    lap(create("a"));
}

SCENARIO(lapped_without_files) {
    set_up();
    int ends[2];
    CHECK(close(create("a")) == 0 && pipe(ends) == 0);
    lap(ends[1]);
}

/* Deep batches with one tag each: writes to two files by turns, then reads that all fall short. */
SCENARIO(crowded_tags) {
    enum { DEEP = 512 };
    int files[] = {create("a"), create("b")}, result = io_uring_queue_init(DEEP, &ring, 0);
    if (result < 0) unsupported("a deep io_uring", -result);
    for (int batch = 0; batch < 10; batch++) {
        for (int i = 0; i < DEEP; i++) {
            if (batch % 2) ADD(read, 0, files[0], memory, 100, 0);
            else ADD(write, 0, files[i % 2], memory, 10 + i % 2, 0);
            last->user_data = batch / 3;
        }
        run(DEEP);
    }
}

SCENARIO(killed) {
    set_up();
    ADD(write, 0, create("a"), memory, 10, 0);
    CHECK(io_uring_submit_and_wait(&ring, 1) == 1);
    raise(SIGKILL);
}
