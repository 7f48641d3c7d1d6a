/* A thread stalls in a signal handler just as the library reads an AIO ring for it, and goes on only
 * once another thread has destroyed the context. */
#include <linux/aio_abi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static aio_context_t context;
static sem_t stalled, destroyed;

static void stall(int signal) {
    (void)signal;
    static int times;
    if (times++) _exit(98);
    mprotect((void *)context, getpagesize(), PROT_READ | PROT_WRITE);
    sem_post(&stalled);
    sem_wait(&destroyed);
}

static void *reap(void *unused) {
    struct io_event event;
    CHECK(syscall(SYS_io_getevents, context, 0, 1, &event, NULL) == -1 && errno == EINVAL);
    return unused;
}

int main(void) {
    pthread_t reaper;
    signal(SIGSEGV, stall);
    CHECK(sem_init(&stalled, 0, 0) == 0 && sem_init(&destroyed, 0, 0) == 0);
    CHECK(syscall(SYS_io_setup, 8, &context) == 0);
    CHECK(mprotect((void *)context, getpagesize(), PROT_NONE) == 0);
    CHECK(pthread_create(&reaper, NULL, reap, NULL) == 0 && sem_wait(&stalled) == 0);
    CHECK(syscall(SYS_io_destroy, context) == 0);
    CHECK(sem_post(&destroyed) == 0 && pthread_join(reaper, NULL) == 0);
}
