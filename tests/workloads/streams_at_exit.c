/* streams_at_exit SCENARIO: calls `exit` while other threads are using a stream on the file `a`.
 * A page that cannot be touched stops a thread at a chosen point. */
#include <semaphore.h>
#include <stdint.h>
#include <sys/mman.h>

#include "scenario.h"

enum { PAGE = 4096, SIZE = 100 };

static FILE *stream;
static char *trap, record[SIZE];
static sem_t stopped, resumed, finished;

static void await(sem_t *event) {
    while (sem_wait(event)) {}
}

static void at_fault(int number, siginfo_t *fault, void *context) {
    char *page = (char *)((uintptr_t)fault->si_addr & -PAGE);
    if (page == trap) sem_post(&stopped), await(&resumed);
    else sem_post(&resumed), await(&finished);
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    (void)number, (void)context;
}

static void stay(sem_t *after) {
    sem_post(after);
    for (;;) pause();
}

/* The second call takes the rest of the buffer, refills that, and stops. */
static void *read_into_trap(void *unused) {
    CHECK(fread(record, SIZE, 1, stream) == 1);
    CHECK(fread(trap - (PAGE - SIZE), PAGE, 1, stream) == 1);
    CHECK(fread_unlocked(record, SIZE, 1, stream) == 1);
    stay(&finished);
    return unused;
}

static void open_stream(void) {
    struct sigaction action = {.sa_sigaction = at_fault, .sa_flags = SA_SIGINFO};
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(trap = pages + PAGE, PAGE, PROT_NONE) == 0);
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK((stream = fopen("a", "r")) && setvbuf(stream, malloc(PAGE), _IOFBF, PAGE) == 0);
}

static void start_and_await(void *(*work)(void *)) { thread_of(work, NULL), await(&stopped); }

/* The call goes on when the exit has passed its stream, and come to an older one. */
SCENARIO(a_call_returns_meanwhile) {
    static void *volatile padding[2];
    padding[0] = malloc(2 * PAGE);
    FILE *older = fopen("/dev/null", "r");
    padding[1] = malloc(2 * PAGE);
    CHECK(older && padding[0] && padding[1]);
    open_stream();
    start_and_await(read_into_trap);
    CHECK(mprotect((void *)((uintptr_t)older & -PAGE), PAGE, PROT_NONE) == 0);
}

SCENARIO(a_call_on_a_shared_stream_never_returns) {
    open_stream();
    CHECK(fread(record, SIZE, 1, stream) == 1);
    CHECK(fseek(stream, 0, SEEK_SET) == 0);
    start_and_await(read_into_trap);
}

static void *get_inline(void *stays) {
    for (int i = 0; i < SIZE; i++) CHECK(getc_unlocked(stream) != EOF);
    if (stays) stay(stays);
    return NULL;
}

SCENARIO(an_idle_thread_has_read_inline) {
    open_stream();
    thread_of(get_inline, &stopped), await(&stopped);
}

static void *get_one(void *unused) {
    CHECK(fgetc(stream) != EOF);
    return unused;
}

SCENARIO(those_who_shared_the_stream_have_ended) {
    open_stream();
    get_one(NULL);
    CHECK(pthread_join(thread_of(get_one, NULL), NULL) == 0);
    get_inline(NULL);
}

static void *read_for_ever(void *way) {
    sem_post(&stopped);
    for (int is_locked = word_is("locked");;) {
        if (is_locked) flockfile(stream);
        if (fread(record, SIZE, 1, stream) != 1) CHECK(!"a whole record");
        if (ftell(stream) % (10 * SIZE) == 0) rewind(stream);
        if (is_locked) funlockfile(stream);
    }
    return way;
}

/* Many children exit at any point of a call. Every read is of one record. */
SCENARIO(a_thread_reads_on) {
    for (int children = 0; children < 100; children++) {
        pid_t child = fork();
        if (child == 0) {
            open_stream();
            start_and_await(read_for_ever);
            usleep(children);
            exit(0);
        }
        reap(child);
    }
}

SCENARIO_MAIN
