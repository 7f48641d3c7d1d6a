/* last_calls SCENARIO: calls on the file `a` that come at an awkward moment. */
#include <semaphore.h>
#include <setjmp.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "scenario.h"

static sem_t ready;
static sigjmp_buf back;
static FILE *stream;
static pid_t child = -1;

static void end(const char *how) {
    if (strcmp(how, "_exit") == 0) _exit(0);
    if (strcmp(how, "exec") == 0) CHECK(execl("/bin/true", "true", NULL) == 0);
    exit(0);
}

static void stay(void) {
    sem_post(&ready);
    for (;;) pause();
}

static void start_and_await(void *(*work)(void *)) {
    thread_of(work, NULL);
    while (sem_wait(&ready)) {}
}

static void on_limit(int number) {
    if (words[1]) append("handler", number);
    if (word_is("siglongjmp")) siglongjmp(back, 1);
    if (word_is("pthread_exit")) pthread_exit(NULL);
    if (word_is("fork")) child = fork();
    if (word_is("exit") || word_is("_exit")) end(words[0]);
}

/* handler return|siglongjmp|pthread_exit|fork|exit|_exit [writes]: a write past the limit on a
 * file's size raises its signal while the call is still in its hook. */
SCENARIO(handler) {
    int fd = appender("a");
    struct rlimit limit;
    put(fd, 1);
    CHECK(ftruncate(fd, 1L << 32) == 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1L << 32, limit.rlim_max}) == 0);
    signal(SIGXFSZ, on_limit);
    if (!sigsetjmp(back, 1)) CHECK(write(fd, "x", 1) < 0);
    if (child > 0) reap(child);
}

SCENARIO(jump_between_calls) {
    append("a", 1);
    if (!sigsetjmp(back, 1)) siglongjmp(back, 1);
    append("a", 1);
}

static void *write_for_ever(void *unused) {
    int fd = appender("a");
    put(fd, 1);
    sem_post(&ready);
    for (;;) put(fd, 1);
    return unused;
}

/* busy exit|_exit|exec */
SCENARIO(busy) {
    for (int threads = 0; threads < 4; threads++) start_and_await(write_for_ever);
    end(words[0]);
}

static void *print_and_idle(void *unused) {
    CHECK(fputs("12345", stream) >= 0);
    stay();
    return unused;
}

static void *read_a_pipe(void *unused) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    append("a", 1);
    sem_post(&ready);
    fgetc(fdopen(ends[0], "r"));
    return unused;
}

static void *await_a_lock(void *unused) {
    int fd = appender("a");
    sem_post(&ready);
    flock(fd, LOCK_EX);
    return unused;
}

/* idle exit|_exit|exec MODE: threads that have shared a stream, or wait in a call. */
SCENARIO(idle) {
    CHECK((stream = fopen("b", words[1])) && flock(appender("a"), LOCK_EX) == 0);
    start_and_await(print_and_idle), start_and_await(print_and_idle);
    start_and_await(read_a_pipe), start_and_await(await_a_lock);
    end(words[0]);
}

static ssize_t write_through(void *fd, const char *bytes, size_t size) {
    return write((long)fd, bytes, size);
}

/* Streams on both sides of it in libc's list write to the same file, so the order shows. */
SCENARIO(cookie) {
    cookie_io_functions_t functions = {.write = write_through};
    FILE *older = fopen("a", "a"), *own = fopencookie((void *)(long)appender("a"), "w", functions);
    FILE *newer = fopen("a", "a");
    CHECK(fputs("older", older) >= 0 && fputs("cookie ", own) >= 0 && fputs("newer ", newer) >= 0);
}

static void put_inline(FILE *to, int count) {
    while (count--) CHECK(putc_unlocked('x', to) != EOF);
}

/* by_turns COUNT: so many streams on one descriptor. */
SCENARIO(by_turns) {
    FILE *streams[3];
    int fd = appender("a"), count = atoi(words[0]);
    for (int index = 0; index < count; index++) CHECK(streams[index] = fdopen(fd, "a"));
    for (int turn = 0; turn < 600; turn++) put_inline(streams[turn % count], 50);
}

static void *put_inline_and_idle(void *unused) {
    put_inline(stream, 100);
    stay();
    return unused;
}

/* inlined _exit|exec: this thread and another each have inlined bytes that no hook has seen. */
SCENARIO(inlined) {
    CHECK(stream = fopen("b", "w"));
    start_and_await(put_inline_and_idle);
    put_inline(fopen("a", "w"), 100);
    end(words[0]);
}

/* shared MODE exit|seek|close: inlined bytes on a stream that two threads have called on. */
SCENARIO(shared) {
    CHECK(stream = fopen("a", words[0]));
    put_inline(stream, 100);
    start_and_await(print_and_idle);
    put_inline(stream, 100);
    if (strcmp(words[1], "seek") == 0) rewind(stream);
    if (strcmp(words[1], "exit") != 0) CHECK(fclose(stream) == 0);
}

SCENARIO_MAIN
