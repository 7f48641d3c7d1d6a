/* The endurance run's workload: a job that never rests, kills its own processes, and keeps a ledger
 * of every call in memory that all of them share. */
#ifndef ENDURE_H
#define ENDURE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "../scenario.h"

/* Files are of three kinds, by how closely the ledger knows their counts. */
enum kind {
    /* Exactly. Every process uses these, but is never killed in the middle of such a call. */
    KEPT,
    /* But for the calls in flight in a thread that was killed or cancelled. */
    EXPOSED,
    /* But for the calls of threads that run on while their process exits or calls exec. */
    LATE,
    KINDS
};
enum { FILES_PER_KIND = 4, FILES = KINDS * FILES_PER_KIND };
enum layer { POSIX, STDIO, LAYERS };
enum counter { OPENS, SEEKS, STATS, READS, WRITES, BYTES_READ, BYTES_WRITTEN, COUNTERS };

/* A visitor is a short-lived process. Its host is the long-lived thread that started it. */
enum phase { STARTING, WORKING, ENDING };
enum fate { SPARED, SHOT, DIES_STARTING, DIES_ENDING, FATES };

/* The first three are by `enum phase`. */
#define EVENTS(X)                                                                                 \
    X(kills_at_start) X(kills_at_work) X(kills_at_end) X(forks) X(vforks) X(spawns) X(execs)      \
    X(threads) X(cancellations) X(signals)
#define AS_CONSTANT(name) name,
enum event { EVENTS(AS_CONSTANT) EVENT_COUNT };

enum { RESIDENTS = 2, WORKERS_PER_RESIDENT = 5, WORKERS = RESIDENTS * WORKERS_PER_RESIDENT };
enum { CREW = 6 };

/* Where a thread is, for the report of a hang. */
struct whereabouts {
    pid_t pid, tid;
    char doing[24];
};

/* A long-lived thread. It waits for the threads and processes that it starts, so a hang in any of
 * them stops its rounds. */
struct worker {
    atomic_long rounds;
    /* Its own first. */
    struct whereabouts crew[CREW];
    /* Of its visitor. */
    atomic_int gate, phase;
    enum fate fate;
};

struct ledger {
    unsigned seed;
    /* The mean pause after a worker's round, in microseconds. */
    long rest;
    atomic_bool stopping;
    atomic_long events[EVENT_COUNT];
    struct { atomic_long begun, done; } counts[FILES][LAYERS][COUNTERS];
    struct worker workers[WORKERS];
};

/* ledger.c */

extern struct ledger *ledger;
void map_ledger(void);
void name_file(char name[static 16], int file);
/* Makes this thread one of a worker's crew. */
void enlist(struct worker *worker, int place, unsigned seed);
void doing(const char *what);
long pick(long limit);
/* Up to 2 to the power of `bits`, with every order of magnitude as likely as any other. */
long pick_scale(int bits);
void nap(long micros);

/* calls.c */

/* The calls on KEPT files that this process is in, or CLOSED once it may die at any moment. */
extern atomic_int *gate;
enum { CLOSED = -1 };
/* Set once this process is on its way to exit or exec. */
extern atomic_bool leaving;

/* Makes the files, and the descriptors that all processes inherit. */
void make_files(void);
/* Opens the stream that this process's threads share. */
void share_stream(void);
void use_shared_stream(void);
/* One read or write of an inherited descriptor. */
void use_inherited(enum kind kind);
/* A few calls on one file, from its open to its close. */
void episode_on(enum kind kind);
/* That many episodes, with a signal among them. */
void work(int episodes);

/* signals.c */

void handle_signals(void);
/* Gives this thread a timer, takes it away, and has it interrupt the thread soon. */
void make_alarm(void);
void drop_alarm(void);
void set_alarm(void);
/* Has the kernel kill this process within a few milliseconds, wherever it is then. */
void light_fuse(void);
/* What a handler does. It is in calls.c. */
void handler_episode(void);

/* threads.c and processes.c: a round of each kind of worker. */

void hire_threads(struct worker *worker);
void host_visitor(struct worker *worker);

#endif
