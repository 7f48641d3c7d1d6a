/* Prints the instructions of a look-up, before and after another thread's `dlopen` has loaded nothing. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "../check.h"

static volatile long steps;

static void step(int signal) { steps++; }

/* While the trap flag is set, each instruction raises SIGTRAP. */
static long count(void) {
    for (int warm = 0; warm < 2; warm++) CHECK(dlsym(RTLD_DEFAULT, "labs"));
    steps = 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100);
    void *found = dlsym(RTLD_DEFAULT, "labs");
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~0x100);
    CHECK(found);
    return steps;
}

static void *probe(void *path) { return path ? dlopen(path, RTLD_LAZY) : NULL; }

int main(int argc, char **argv) {
    pthread_t thread;
    signal(SIGTRAP, step);
    /* libc's locks are cheaper until the first thread starts. */
    CHECK(pthread_create(&thread, NULL, probe, NULL) == 0 && pthread_join(thread, NULL) == 0);
    long before = count();
    CHECK(pthread_create(&thread, NULL, probe, argv[1]) == 0 && pthread_join(thread, NULL) == 0);
    printf("%ld %ld\n", before, count());
    return 0;
}
