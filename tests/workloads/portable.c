/* A program for any libc: it forks, replaces itself, and writes from a destructor. */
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

__attribute__((destructor)) static void stop(void) { append("last", 5); }
