/* Short-lived threads in a long-lived process: some end, and some are cancelled. */
#include "endure.h"

enum { HIRED = 3, STACK = 128 << 10, SHIFTS = 1024, SHIFT = 64 };

/* A thread's state lies at the top of its stack. These stacks seldom end where an earlier one did,
 * as in a job whose threads ask for many sizes, and yet their memory is the same throughout. */
static _Alignas(4096) char stacks[HIRED][STACK + SHIFTS * SHIFT];

struct hire {
    struct worker *worker;
    int place;
    unsigned seed;
    bool is_cancelled;
    pthread_t thread;
};

static void *serve(void *argument) {
    struct hire *hire = argument;
    enlist(hire->worker, hire->place, hire->seed);
    /* It opens nothing, since a cancelled open may leave a descriptor behind. */
    while (hire->is_cancelled) use_inherited(EXPOSED);
    make_alarm();
    work(1 + pick(8));
    drop_alarm();
    doing("ending");
    return NULL;
}

void hire_threads(struct worker *worker) {
    struct hire hires[HIRED];
    int count = 1 + pick(HIRED);
    if (worker->rounds == 0) memset(stacks, 0, sizeof stacks);
    doing("pthread_create");
    for (int i = 0; i < count; i++) {
        pthread_attr_t attributes;
        hires[i] = (struct hire){worker, 1 + i, pick(RAND_MAX), pick(6) == 0, 0};
        CHECK(pthread_attr_init(&attributes) == 0);
        CHECK(pthread_attr_setstack(&attributes, stacks[i], STACK + pick(SHIFTS) * SHIFT) == 0);
        CHECK(pthread_create(&hires[i].thread, &attributes, serve, &hires[i]) == 0);
        CHECK(pthread_attr_destroy(&attributes) == 0);
        ledger->events[threads]++;
    }
    nap(pick_scale(8));
    for (int i = 0; i < count; i++) {
        if (hires[i].is_cancelled) CHECK(pthread_cancel(hires[i].thread) == 0);
        ledger->events[cancellations] += hires[i].is_cancelled;
    }
    doing("pthread_join");
    for (int i = 0; i < count; i++) CHECK(pthread_join(hires[i].thread, NULL) == 0);
}
