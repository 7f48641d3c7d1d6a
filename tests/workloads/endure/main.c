/* endure run SEED REST: the job. Its root starts two residents, which work until its input ends.
 * endure look: its ledger. */
#include <malloc.h>
#include <sys/prctl.h>

#include "endure.h"

SCENARIO_MAIN

static void work_steadily(struct worker *worker) {
    (void)worker;
    work(16);
    use_shared_stream();
}

static void *labour(void *argument) {
    static void (*const roles[WORKERS_PER_RESIDENT])(struct worker *) = {
        work_steadily, work_steadily, hire_threads, host_visitor, host_visitor};
    static char signal_stacks[WORKERS_PER_RESIDENT][256 << 10];
    struct worker *worker = argument;
    int number = worker - ledger->workers, role = number % WORKERS_PER_RESIDENT;
    enlist(worker, 0, ledger->seed * WORKERS + number);
    stack_t stack = {.ss_sp = signal_stacks[role], .ss_size = sizeof *signal_stacks};
    if (number % 2) CHECK(sigaltstack(&stack, NULL) == 0);
    make_alarm();
    for (; !ledger->stopping; worker->rounds++) {
        roles[role](worker);
        doing("resting");
        nap(pick(2 * ledger->rest + 1));
    }
    drop_alarm();
    doing("done");
    return NULL;
}

static void reside(int number) {
    struct worker *workers = &ledger->workers[number * WORKERS_PER_RESIDENT];
    pthread_t threads[WORKERS_PER_RESIDENT];
    /* Or libc would add 64 MiB of addresses whenever two threads first meet in malloc. */
    CHECK(mallopt(M_ARENA_MAX, 1) == 1);
    enlist(workers, 1, 0);
    handle_signals();
    share_stream();
    for (int i = 0; i < WORKERS_PER_RESIDENT; i++) threads[i] = thread_of(labour, &workers[i]);
    for (int i = 0; i < WORKERS_PER_RESIDENT; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

SCENARIO(reside) {
    map_ledger();
    reside(1);
}

static void *stop_when_told(void *unused) {
    await_test();
    ledger->stopping = true;
    return unused;
}

SCENARIO(run) {
    map_ledger();
    ledger->seed = atol(words[0]), ledger->rest = atol(words[1]);
    enlist(ledger->workers, 1, 0);
    make_files();
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    /* One resident is a fork of the root, and the other a program of its own. */
    if (fork() == 0) reside(0), exit(0);
    if (fork() == 0) execl(program, program, "reside", NULL), _exit(99);
    pthread_t listener = thread_of(stop_when_told, NULL);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    CHECK(errno == ECHILD && pthread_join(listener, NULL) == 0);
}
