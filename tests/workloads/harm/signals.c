/* Calls in signal handlers, on small stacks, and beside threads that fork or exit. */
#include <limits.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "../scenario.h"

SCENARIO_MAIN

static volatile sig_atomic_t ticks, wanted = 1000;
static sigjmp_buf back;
static int held;

static void set_timer(long micros) {
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, micros}, {0, micros}}, NULL) == 0);
}

static void on_tick(int number) {
    (void)number;
    if (ticks == wanted) return;
    int saved = errno;
    put(held, 2);
    append("handler", 3);
    ticks++;
    if (word_is("fork")) {
        pid_t child = fork();
        if (child == 0) append("child", 5), _exit(0);
        reap(child);
    }
    if (word_is("_exit") && ticks == wanted) _exit(0);
    if (word_is("siglongjmp")) siglongjmp(back, 1);
    errno = saved;
}

/* The kernel's frame, and 4 KiB for the handler, above a page that faults. */
static void use_small_signal_stack(void) {
    size_t size = (getauxval(AT_MINSIGSTKSZ) ?: (size_t)MINSIGSTKSZ) + 4096;
    char *low = mmap(NULL, 4096 + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(low, 4096, PROT_NONE) == 0);
    CHECK(sigaltstack(&(stack_t){.ss_sp = low + 4096, .ss_size = size}, NULL) == 0);
}

/* timer plain|altstack|siglongjmp|fork|_exit|forever */
SCENARIO(timer) {
    held = appender("a");
    if (word_is("altstack")) use_small_signal_stack();
    if (word_is("fork")) wanted = 50;
    if (word_is("forever")) wanted = -1;
    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART | SA_ONSTACK};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0);
    if (!sigsetjmp(back, 1)) set_timer(word_is("fork") ? 5000 : 200);
    while (ticks < abs(wanted)) put(held, 1);
    if (!word_is("forever")) set_timer(0);
}

static void first_and_last(int number) {
    append("a", number);
    _exit(0);
}

SCENARIO(life_on_signal_stack) {
    use_small_signal_stack();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = first_and_last, .sa_flags = SA_ONSTACK}, 0);
    raise(SIGUSR1);
}

static void *live_and_exit(void *unused) {
    (void)unused;
    append("a", 10);
    FILE *stream = fopen("b", "w");
    fputs("12345", stream);
    exit(0);
}

SCENARIO(life_on_minimal_stack) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&thread, &attributes, live_and_exit, NULL) == 0);
    pthread_join(thread, NULL);
}

static atomic_long rounds;
static atomic_bool stopping;

static void *keep_busy(void *unused) {
    while (!stopping) {
        append("a", 1);
        FILE *stream = fopen("b", "a");
        fputc('x', stream);
        fclose(stream);
        rounds++;
    }
    return unused;
}

/* busy_threads fork|exit */
SCENARIO(busy_threads) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) threads[i] = thread_of(keep_busy, NULL);
    while (rounds < 100) sched_yield();
    if (word_is("exit")) exit(0);
    for (int i = 0; i < 30; i++) {
        pid_t child = fork();
        if (child == 0) append("child", 5), _exit(0);
        reap(child);
    }
    stopping = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}
