/* A preload for the real libcufile, which spins for ever on a kernel without /proc/modules. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define OPEN(name)                                                                                \
    FILE *name(const char *path, const char *mode) {                                              \
        FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, #name);                      \
        return real(strcmp(path, "/proc/modules") ? path : "/dev/null", mode);                    \
    }

OPEN(fopen)
OPEN(fopen64)
