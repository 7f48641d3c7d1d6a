/* Marks the phases of a C or C++ program for iolens.
 *
 *     iolens_phase_begin("solve");
 *     ...
 *     iolens_phase_end();
 *
 * The program does not link libiolens.so, and without the preload these calls do nothing. They
 * leave errno as it is. Before glibc 2.34, link with -ldl.
 */
#ifndef IOLENS_H
#define IOLENS_H

#include <dlfcn.h>
#include <errno.h>

/* The calling thread enters a phase. Phases nest and may repeat. The name is copied. */
#define iolens_phase_begin(name) iolens_begin_((name), __FILE__, __LINE__)
/* It leaves the phase that it entered last. */
#define iolens_phase_end() iolens_end_()

/* A weak reference would not do: in a program that is not position-independent, the linker makes it
 * null for good. `known` points to itself if the library is absent. */
static __inline__ void *iolens_find_(void **known, const char *name) {
    void *found = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (!found) {
        int saved = errno;
        /* Null is RTLD_DEFAULT, which needs _GNU_SOURCE. */
        found = dlsym(0, name);
        if (!found) {
            dlerror();
            found = known;
        }
        __atomic_store_n(known, found, __ATOMIC_RELAXED);
        errno = saved;
    }
    return found == known ? 0 : found;
}

static __inline__ void iolens_begin_(const char *name, const char *file, int line) {
    static void *known;
    void *found = iolens_find_(&known, "iolens_phase_begin_at");
    void (*begin)(const char *, const char *, int);
    __builtin_memcpy(&begin, &found, sizeof found);
    if (found) begin(name, file, line);
}

static __inline__ void iolens_end_(void) {
    static void *known;
    void *found = iolens_find_(&known, "iolens_phase_end");
    void (*end)(void);
    __builtin_memcpy(&end, &found, sizeof found);
    if (found) end();
}

#endif
