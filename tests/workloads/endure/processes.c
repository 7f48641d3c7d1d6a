/* Visitors: short-lived processes that start and end in every way, and are often killed. */
#include <spawn.h>

#include "endure.h"

/* Places in the host's crew. */
enum { VISITOR = 1, COMPANION, STRAGGLER, GRANDCHILD };

static struct worker *host;

struct command {
    char host[16], seed[16];
    char *words[5];
};

static void write_command(struct command *command, struct worker *worker) {
    *command = (struct command){.words = {program, "visit", command->host, command->seed}};
    snprintf(command->host, sizeof command->host, "%d", (int)(worker - ledger->workers));
    snprintf(command->seed, sizeof command->seed, "%ld", pick(RAND_MAX));
}

static void *accompany(void *seed) {
    enlist(host, COMPANION, (size_t)seed);
    make_alarm();
    work(1 + pick(8));
    drop_alarm();
    return NULL;
}

static void *straggle(void *seed) {
    enlist(host, STRAGGLER, (size_t)seed);
    for (;; nap(pick_scale(6))) episode_on(LATE);
    return NULL;
}

/* Nobody kills it, but it may be left an orphan. */
static void fork_grandchild(void) {
    static atomic_int always_open;
    unsigned seed = pick(RAND_MAX);
    doing("fork");
    pid_t child = fork();
    if (child == 0) {
        gate = &always_open;
        enlist(host, GRANDCHILD, seed);
        make_alarm();
        work(1 + pick(4));
        drop_alarm();
        doing("_exit");
        _exit(0);
    }
    ledger->events[forks]++;
    doing("waitpid");
    reap(child);
}

static _Noreturn void depart(void) {
    struct command command;
    int way = pick(5);
    write_command(&command, host);
    leaving = true;
    host->phase = ENDING;
    if (host->fate == DIES_ENDING) {
        *gate = CLOSED;
        light_fuse();
    }
    set_alarm();
    doing(way == 0 ? "exec" : "exit");
    ledger->events[execs] += way == 0;
    if (way == 0) CHECK(execv(program, command.words) == 0);
    (way == 1 ? _exit : way == 2 ? quick_exit : exit)(0);
    abort();
}

static _Noreturn void visit(struct worker *worker, unsigned seed) {
    host = worker, gate = &worker->gate;
    enlist(host, VISITOR, seed);
    host->phase = STARTING;
    if (host->fate == DIES_STARTING) light_fuse();
    make_alarm();
    /* They race for the first call, which makes the segment and compacts those of the dead. */
    pthread_t companion = pick(2) ? thread_of(accompany, (void *)pick(RAND_MAX)) : 0;
    work(1);
    host->phase = WORKING;
    work(pick_scale(6));
    if (pick(8) == 0) fork_grandchild();
    doing("pthread_join");
    if (companion) CHECK(pthread_join(companion, NULL) == 0);
    if (pick(8) == 0) {
        host->phase = ENDING;
        doing("an exec that fails");
        CHECK(execvp("./kept.0", (char *[]){"kept.0", NULL}) < 0);
        work(1 + pick(4));
    }
    if (pick(4) == 0) thread_of(straggle, (void *)pick(RAND_MAX)), nap(pick_scale(8));
    depart();
}

SCENARIO(visit) {
    map_ledger();
    handle_signals();
    visit(&ledger->workers[atoi(words[0])], atoi(words[1]));
}

static __attribute__((noinline)) pid_t start_by_vfork(struct worker *worker, char **command) {
    pid_t child = vfork();
    if (child == 0) {
        if (worker->fate == DIES_STARTING) light_fuse();
        use_inherited(worker->fate == DIES_STARTING ? EXPOSED : KEPT);
        /* From here on the child's descriptors are not its parent's. */
        CHECK(close(STDIN_FILENO) == 0);
        use_inherited(EXPOSED);
        execv(program, command);
        _exit(99);
    }
    return child;
}

static pid_t start_visitor(struct worker *worker) {
    struct command command;
    unsigned seed = pick(RAND_MAX), way = pick(6);
    pid_t child;
    write_command(&command, worker);
    set_alarm();
    if (way == 0) {
        doing("vfork");
        ledger->events[vforks]++;
        return start_by_vfork(worker, command.words);
    }
    if (way == 1) {
        doing("posix_spawn");
        ledger->events[spawns]++;
        CHECK(posix_spawn(&child, program, NULL, NULL, command.words, environ) == 0);
        return child;
    }
    doing("fork");
    ledger->events[forks]++;
    if ((child = fork()) == 0) visit(worker, seed);
    return child;
}

void host_visitor(struct worker *worker) {
    worker->fate = pick(FATES), worker->phase = STARTING;
    worker->gate = worker->fate == DIES_STARTING ? CLOSED : 0;
    pid_t child = start_visitor(worker);
    CHECK(child > 0);
    if (worker->fate == SHOT) {
        nap(8 * pick_scale(10));
        doing("waiting to kill");
        while (!atomic_compare_exchange_strong(&worker->gate, &(int){0}, CLOSED)) nap(20);
        CHECK(kill(child, SIGKILL) == 0);
    }
    doing("waitpid");
    int status = status_of(child);
    CHECK(status == 0 || (status == SIGKILL && worker->fate != SPARED));
    ledger->events[worker->phase] += status != 0;
    work(1);
}
