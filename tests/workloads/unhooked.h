/* A way past the profiler, which hands out its own functions even for a handle to libc. */
#ifndef UNHOOKED_H
#define UNHOOKED_H

#include <dlfcn.h>

#include "check.h"

/* A library's own function. `dladdr` describes that, whatever `dlsym` has given for it. */
static inline void *unhooked(const char *library, const char *name) {
    Dl_info where;
    void *handle = dlopen(library, RTLD_LAZY), *found = handle ? dlsym(handle, name) : NULL;
    CHECK(found && dladdr(found, &where) && where.dli_saddr && !strstr(where.dli_fname, "iolens"));
    return where.dli_saddr;
}

#endif
