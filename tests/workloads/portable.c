/* A program for any libc: it forks, replaces itself, and writes from a destructor. */
#include <mntent.h>

#include "scenario.h"

SCENARIO_MAIN

SCENARIO(append) { append(words[0], atol(words[1])); }

SCENARIO(family) {
    append("a", 1);
    pid_t child = fork();
    if (child == 0) {
        append("a", 10);
        execl(program, program, "append", "a", "100", NULL);
    }
    reap(child);
    FILE *stream = fopen("b", "w");
    fprintf(stream, "%d\n", 42);
    printf("descriptor %d, closed with %d\n", dup(0), fclose(stream));
}

SCENARIO(vfork) {
    append("a", 1);
    pid_t child = vfork();
    if (child == 0) execl(program, program, "append", "a", "10", NULL), _exit(1);
    reap(child);
    append("a", 100);
}

/* musl has no fcntl64 at all, and since 1.2.4 none of its kin. */
SCENARIO(foreign) {
    extern int large_fcntl(int, int, ...) __asm__("fcntl64") __attribute__((weak));
    int fd = appender("a");
    put(fd, 1);
    CHECK(large_fcntl && large_fcntl(fd, F_GETFD) == 0);
    /* No hook sees the number being taken again. */
    CHECK(fclose(fdopen(fd, "a")) == 0 && setmntent("c", "w"));
    put(fd, 8);
}

__attribute__((destructor)) static void stop(void) { append("last", 5); }
