/* io_uring with no library. A scenario's option is the ring's set-up flags. */
#include <linux/io_uring.h>
#include <sched.h>
#include <sys/syscall.h>

#include "requests.h"

#ifndef IORING_SETUP_NO_SQARRAY
#define IORING_SETUP_NO_SQARRAY (1U << 16)
#endif

enum { DEPTH = 8 };

static struct io_uring_params params;
static int ring;
static char *rings, *entries;
static size_t rings_size, entries_size;

#define WORD(offset) (*(_Atomic unsigned *)(rings + params.offset))

static void *map(size_t size, off_t offset) {
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, offset);
    CHECK(address != MAP_FAILED);
    return address;
}

static void set_up(void) {
    params = (struct io_uring_params){.flags = OPTION, .sq_thread_idle = 600000};
    ring = syscall(SYS_io_uring_setup, DEPTH, &params);
    if (ring < 0) unsupported("io_uring with these flags", errno);
    rings_size = OPTION & IORING_SETUP_NO_SQARRAY
                     ? params.cq_off.cqes + params.cq_entries * sizeof(struct io_uring_cqe)
                     : params.sq_off.array + DEPTH * sizeof(unsigned);
    entries_size = DEPTH * (OPTION & IORING_SETUP_SQE128 ? 128 : 64);
    rings = map(rings_size, IORING_OFF_SQ_RING);
    entries = map(entries_size, IORING_OFF_SQES);
}

static void tear_down(void) {
    CHECK(munmap(rings, rings_size) == 0 && munmap(entries, entries_size) == 0 && close(ring) == 0);
}

/* Publishes a write of ten bytes. Where it can, it uses the slots backwards. */
static void add_write(int fd, int flags) {
    unsigned tail = WORD(sq_off.tail), index = tail % DEPTH;
    unsigned slot = OPTION & (IORING_SETUP_NO_SQARRAY | IORING_SETUP_SQPOLL) ? index : DEPTH - 1 - index;
    *(struct io_uring_sqe *)(entries + slot * (entries_size / DEPTH)) = (struct io_uring_sqe){
        .opcode = IORING_OP_WRITE, .flags = flags, .fd = fd, .off = tail * 10,
        .addr = (uintptr_t)memory, .len = 10, .user_data = tail};
    if (!(OPTION & IORING_SETUP_NO_SQARRAY)) ((unsigned *)(rings + params.sq_off.array))[index] = slot;
    WORD(sq_off.tail) = tail + 1;
}

static void take(int count) {
    for (; count--; WORD(cq_off.head)++)
        while (WORD(cq_off.head) == WORD(cq_off.tail)) sched_yield();
}

static long enter(int fd, int count, int flags) {
    return syscall(SYS_io_uring_enter, fd, count, 0, flags, NULL, 0L);
}

/* Submits one entry as fio does, where no hook can see it. */
static void enter_inline(void) {
    long result = SYS_io_uring_enter;
    __asm__ volatile("xor %%r10d, %%r10d; xor %%r8d, %%r8d; xor %%r9d, %%r9d; syscall"
                     : "+a"(result)
                     : "D"((long)ring), "S"(1L), "d"(0L)
                     : "rcx", "r8", "r9", "r10", "r11", "memory");
    CHECK(result == 1);
}

/* Thirty writes, of which each call submits fewer than are published. */
static void write_thirty(void) {
    set_up();
    for (int i = 0, fd = create("a"); i < 10; i++) {
        for (int j = 0; j < 3; j++) add_write(fd, 0);
        CHECK(enter(ring, 2, 0) == 2 && enter(ring, 5, 0) == 1);
        take(3);
    }
}

SCENARIO(seen) {
    write_thirty();
    add_write(create("never"), 0);
    tear_down();
}

SCENARIO(seen_and_left_open) { write_thirty(); }

SCENARIO(seen_and_killed) {
    write_thirty();
    CHECK(enter(ring, 0, 0) == 0);
    raise(SIGKILL);
}

SCENARIO(registered) {
    set_up();
    int files[] = {create("a"), create("b")}, copy = dup(ring);
    CHECK(syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES, files, 2) == 0);
    add_write(0, IOSQE_FIXED_FILE);
    CHECK(enter(copy, 1, 0) == 1 && close(copy) == 0);
    struct io_uring_files_update update = {.offset = 0, .fds = (uintptr_t)&files[1]};
    CHECK(syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES_UPDATE, &update, 1) == 1);
    struct io_uring_rsrc_update self = {.offset = -1, .data = ring};
    if (syscall(SYS_io_uring_register, ring, IORING_REGISTER_RING_FDS, &self, 1) != 1)
        unsupported("a registered ring", errno);
    CHECK(close(ring) == 0);
    add_write(0, IOSQE_FIXED_FILE);
    add_write(1, IOSQE_FIXED_FILE);
    CHECK(enter(self.offset, 2, IORING_ENTER_REGISTERED_RING) == 2);
    take(3);
}

SCENARIO(idle) {
    close(create("a"));
    CHECK(syscall(SYS_io_uring_setup, DEPTH, forbidden()) == -1);
    set_up();
    tear_down();
    set_up();
    CHECK(munmap(rings, rings_size) == 0 && enter(ring, 1, 0) == 0);
    set_up();
}

SCENARIO(unseen_and_left_open) {
    set_up();
    for (int i = 0, fd = create("a"); i < 3; i++) {
        add_write(fd, 0);
        enter_inline();
        take(1);
    }
}

SCENARIO(unseen) {
    scenario_unseen_and_left_open();
    tear_down();
}

SCENARIO(unseen_and_killed) {
    scenario_unseen_and_left_open();
    raise(SIGKILL);
}

SCENARIO(partly_seen) {
    set_up();
    for (int i = 0, fd = create("a"); i < 5; i++) {
        add_write(fd, 0);
        if (i % 2) enter_inline();
        else CHECK(enter(ring, 1, 0) == 1);
        take(1);
    }
    tear_down();
}

/* The kernel's thread takes `batch` entries between two calls. */
static void poll_in_batches(int batch) {
    set_up();
    CHECK(enter(ring, 0, IORING_ENTER_SQ_WAKEUP) == 0);
    for (int i = 1, fd = create("a"); i <= 30; i++) {
        add_write(fd, 0);
        /* The thread starts asleep, and never sleeps again. */
        if (i == 1) CHECK(enter(ring, 0, IORING_ENTER_SQ_WAKEUP) == 0);
        take(1);
        if (i % batch == 0) CHECK(enter(ring, 0, IORING_ENTER_GETEVENTS) == 0);
    }
    tear_down();
}

SCENARIO(polled) { poll_in_batches(5); }
SCENARIO(overrun) { poll_in_batches(15); }
