/* The ways to learn that a POSIX AIO request has ended. All but the last few scenarios write 100
 * bytes to each of the first ten hundreds of the file "a". */
#include <aio.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include "requests.h"

enum { REQUESTS = 10, SIZE = 100 };

static struct aiocb blocks[REQUESTS];
static sem_t ended;

static struct aiocb *prepare(struct aiocb *block, int fd, int index) {
    block->aio_fildes = fd;
    block->aio_lio_opcode = LIO_WRITE;
    block->aio_buf = memory;
    block->aio_nbytes = SIZE;
    block->aio_offset = index * SIZE;
    block->aio_sigevent.sigev_notify = SIGEV_NONE;
    return block;
}

static int poll_for(struct aiocb *block) {
    int error;
    while ((error = aio_error(block)) == EINPROGRESS) sched_yield();
    return error;
}

static void wait_for_notice(void) {
    while (sem_wait(&ended) != 0) CHECK(errno == EINTR);
}

static void post(union sigval value) {
    (void)value;
    sem_post(&ended);
}

/* Writes, and waits without asking libc anything. */
static void write_unasked(struct aiocb *block, int fd, int index) {
    prepare(block, fd, index)->aio_sigevent.sigev_notify = SIGEV_THREAD;
    block->aio_sigevent.sigev_notify_function = post;
    CHECK(aio_write(block) == 0);
    wait_for_notice();
}

SCENARIO(error_only) {
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) {
        CHECK(aio_write(prepare(&blocks[i], fd, i)) == 0 && poll_for(&blocks[i]) == 0);
        memset(&blocks[i], 0, sizeof *blocks);
    }
}

SCENARIO(suspend_only) {
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) {
        const struct aiocb *list[] = {NULL, prepare(blocks, fd, i)};
        CHECK(aio_write(blocks) == 0 && aio_suspend(list, 2, NULL) == 0);
        memset(blocks, 0, sizeof *blocks);
    }
}

SCENARIO(asked_again) {
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) {
        const struct aiocb *list[] = {prepare(blocks, fd, i)};
        CHECK(aio_write(blocks) == 0 && aio_suspend(list, 1, NULL) == 0);
        CHECK(aio_error(blocks) == 0 && aio_error(blocks) == 0 && aio_return(blocks) == SIZE);
    }
}

SCENARIO(list_only) {
    struct aiocb nothing = {.aio_lio_opcode = LIO_NOP}, *list[REQUESTS + 2] = {NULL, &nothing};
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) list[i + 2] = prepare(&blocks[i], fd, i);
    CHECK(lio_listio(-1, list, COUNT(list), NULL) == -1 && errno == EINVAL);
    CHECK(lio_listio(LIO_WAIT, list, COUNT(list), NULL) == 0);
    memset(blocks, 0, sizeof blocks);
}

SCENARIO(reused_unasked) {
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) write_unasked(blocks, fd, i);
}

SCENARIO(closed_unasked) {
    int fd = create("a");
    for (int i = 0; i < REQUESTS; i++) write_unasked(&blocks[i], fd, i);
    CHECK(close(fd) == 0 && create("b") == fd);
}

SCENARIO(forked) {
    scenario_closed_unasked();
    pid_t child = fork();
    if (child == 0) exit(aio_error(blocks));
    reap(child);
}

static void collect(union sigval value) {
    CHECK(aio_return(value.sival_ptr) == SIZE);
    sem_post(&ended);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    collect(info->si_value);
}

static void notified(int how) {
    for (int i = 0, fd = create("a"); i < REQUESTS; i++) {
        prepare(&blocks[i], fd, i)->aio_sigevent = (struct sigevent){
            .sigev_notify = how, .sigev_signo = SIGRTMIN, .sigev_value.sival_ptr = &blocks[i]};
        blocks[i].aio_sigevent.sigev_notify_function = collect;
        CHECK(aio_write(&blocks[i]) == 0);
    }
    for (int i = 0; i < REQUESTS; i++) wait_for_notice();
}

SCENARIO(in_handler) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGRTMIN, &action, NULL) == 0);
    notified(SIGEV_SIGNAL);
}

SCENARIO(in_threads) { notified(SIGEV_THREAD); }

/* Waits for a sync in place of the writes, and later makes a second one. */
SCENARIO(synced) {
    int fd = create("a");
    struct aiocb sync = {.aio_fildes = fd, .aio_sigevent.sigev_notify = SIGEV_NONE};
    for (int i = 0; i < REQUESTS; i++) CHECK(aio_write(prepare(&blocks[i], fd, i)) == 0);
    CHECK(aio_fsync(O_SYNC, &sync) == 0 && poll_for(&sync) == 0);
    memset(blocks, 0, sizeof blocks);
    CHECK(aio_fsync(O_DSYNC, &sync) == 0 && poll_for(&sync) == 0);
}

SCENARIO(failures) {
    CHECK(close(sized("a", 30)) == 0);
    int fd = open("a", O_RDONLY);
    CHECK(aio_write(prepare(blocks, fd, 0)) == 0 && poll_for(blocks) == EBADF);
    struct aiocb *list[] = {prepare(&blocks[1], fd, 0), prepare(&blocks[2], fd, 0)};
    blocks[2].aio_lio_opcode = LIO_READ;
    CHECK(lio_listio(LIO_WAIT, list, 2, NULL) == -1 && errno == EIO);
    blocks->aio_reqprio = -1;
    CHECK(aio_read(blocks) == -1 && errno == EINVAL);
}

/* Prints how many of its writes it could cancel. */
SCENARIO(cancelled) {
    int fd = create("a"), count = 0;
    for (int i = 0; i < REQUESTS; i++) CHECK(aio_write(prepare(&blocks[i], fd, i)) == 0);
    CHECK(aio_cancel(fd, NULL) >= 0);
    for (int i = 0; i < REQUESTS; i++) count += poll_for(&blocks[i]) == ECANCELED;
    printf("%d\n", count);
}

static _Atomic int writers = 4;
static int shared;

/* Each block is fresh, so until libc has it, its status is that of a write of nothing. */
static void *write_many(void *unused) {
    for (int i = 0; i < 2500; i++) {
        struct aiocb block = {0}, *list[] = {prepare(&block, shared, 0)};
        CHECK((OPTION ? lio_listio(LIO_NOWAIT, list, 1, NULL) : aio_write(&block)) == 0);
        while (aio_error(&block) == EINPROGRESS) aio_suspend((void *)list, 1, NULL);
        CHECK(aio_return(&block) == SIZE);
    }
    writers--;
    return unused;
}

/* Has the descriptor's requests settled all the while, by cancelling one that has long ended. */
SCENARIO(settled_meanwhile) {
    pthread_t threads[4];
    write_unasked(blocks, shared = create("a"), 0);
    for (int i = 0; i < 4; i++) threads[i] = thread_of(write_many, NULL);
    while (writers) CHECK(aio_cancel(shared, blocks) >= 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

SCENARIO(unmapped_unasked) {
    struct aiocb *block = forbidden();
    CHECK(mprotect(block, 4096, PROT_READ | PROT_WRITE) == 0);
    write_unasked(block, create("a"), 0);
    CHECK(mprotect(block, 4096, PROT_NONE) == 0);
}

__attribute__((constructor)) static void set_up(void) { CHECK(sem_init(&ended, 0, 0) == 0); }
