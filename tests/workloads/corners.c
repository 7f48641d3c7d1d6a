/* Ways to start and end a process that are easy to miscount. Each uses the file "data". */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int data, sink;
static char stack[1 << 16];

static void put(void) { CHECK(write(data, "x", 1) == 1); }

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, __WALL) == child && status == 0);
}

static void on_tick(int signal) {
    (void)signal;
    CHECK(write(sink, "t", 1) == 1);
}

/* 3,000 bytes. Some ticks fall between the hook of vfork and its system call. */
static void vfork_under_a_timer(void) {
    sink = open("/dev/null", O_WRONLY);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (int i = 0; i < 3000; i++) {
        pid_t child = vfork();
        if (child == 0) _exit(0);
        reap(child);
        put();
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static int put_and_end(void *how) {
    put();
    if (!strcmp(how, "exec")) execl("/bin/true", "true", NULL);
    if (!strcmp(how, "_exit")) _exit(0);
    return 0;
}

/* 3 bytes. */
static void cloning(int flags, char *how) {
    put();
    reap(clone(put_and_end, stack + sizeof stack, flags | SIGCHLD, how));
    put();
}

/* Reads 1,000 bytes, all but the first inline. */
static void read_inline_then(const char *how) {
    FILE *stream = fopen("data", "r");
    for (int i = 0; i < 1000; i++) CHECK(getc_unlocked(stream) != EOF);
    if (!strcmp(how, "exec")) execl("/bin/true", "true", NULL);
    if (!strcmp(how, "_exit")) _exit(0);
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (child == 0) exit(0);
        reap(child);
    }
}

/* 1 byte. */
static void exit_with_one_descriptor_free(void) {
    put();
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0);
    while (open("/dev/null", O_RDONLY) >= 0) {}
    close(data);
}

/* Reads every word, however long. */
static void scan(FILE *stream) {
    while (fscanf(stream, "%*s") != EOF) {}
}

int main(int argc, char **argv) {
    char *corner = argv[1], *how = argv[argc - 1];
    if (!strcmp(corner, "read-inline")) return read_inline_then(how), 0;
    if (!strcmp(corner, "scan")) return scan(argc > 2 ? fopen(how, "r") : stdin), 0;
    data = open("data", O_CREAT | O_WRONLY, 0600);
    if (!strcmp(corner, "vfork-timer")) vfork_under_a_timer();
    if (!strcmp(corner, "clone-borrowing")) cloning(CLONE_VM | CLONE_VFORK, how);
    if (!strcmp(corner, "clone-copying")) cloning(0, how);
    if (!strcmp(corner, "one-free")) exit_with_one_descriptor_free();
}
