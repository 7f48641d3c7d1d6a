/* For workloads that are a set of small scenarios: `PROGRAM SCENARIO [WORD...]` runs one. */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* The program's path, and the words after the scenario's name. */
extern char *program, **words;

void add_scenario(const char *name, void (*run)(void));

#define SCENARIO(name)                                                                            \
    static void scenario_##name(void);                                                            \
    __attribute__((constructor)) static void add_##name(void) {                                   \
        add_scenario(#name, scenario_##name);                                                     \
    }                                                                                             \
    static void scenario_##name(void)

/* One file of each workload expands this. */
#define SCENARIO_MAIN                                                                             \
    char *program, **words;                                                                       \
    static struct { const char *name; void (*run)(void); } scenarios[64];                         \
    static int scenario_count;                                                                    \
    void add_scenario(const char *name, void (*run)(void)) {                                      \
        scenarios[scenario_count].name = name;                                                    \
        scenarios[scenario_count++].run = run;                                                    \
    }                                                                                             \
    int main(int count, char **arguments) {                                                       \
        CHECK(count > 1);                                                                         \
        program = arguments[0], words = arguments + 2;                                            \
        int i = 0;                                                                                \
        while (i < scenario_count && strcmp(scenarios[i].name, arguments[1])) i++;                \
        CHECK(i < scenario_count);                                                                \
        scenarios[i].run();                                                                       \
        return 0;                                                                                 \
    }

static inline int word_is(const char *text) { return strcmp(words[0], text) == 0; }

static inline int appender(const char *name) {
    int fd = open(name, O_WRONLY | O_CREAT | O_APPEND, 0666);
    CHECK(fd >= 0);
    return fd;
}

/* One write of up to 4096 bytes. */
static inline void put(int fd, long size) {
    static char zeros[4096];
    CHECK(write(fd, zeros, size) == size);
}

/* An open, one write and a close. */
static inline void append(const char *name, long size) {
    int fd = appender(name);
    put(fd, size);
    CHECK(close(fd) == 0);
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(child > 0);
    while (waitpid(child, &status, 0) < 0) CHECK(errno == EINTR);
    return status;
}

static inline void reap(pid_t child) { CHECK(status_of(child) == 0); }

static inline pthread_t thread_of(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

/* Tells the test that the workload has got here, and waits until the test closes stdin. */
static inline void await_test(void) {
    char byte;
    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
    CHECK(read(STDIN_FILENO, &byte, 1) == 0);
}

#endif
