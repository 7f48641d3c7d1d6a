/* A preload that comes before iolens, and times what iolens does as each library is loaded. At its
 * end it prints the nanoseconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#include "timing.h"

static long spent;

void __gmon_start__(long count, char **arguments, char **environment) {
    static __typeof__(__gmon_start__) *next;
    if (!next) next = dlsym(RTLD_NEXT, "__gmon_start__");
    long start = now();
    next(count, arguments, environment);
    spent += now() - start;
}

__attribute__((destructor)) static void report(void) { printf("%ld\n", spent); }
