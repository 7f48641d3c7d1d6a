/* A program, and the libraries around it, that use the loader in ways that a preload can upset. */
#include <dlfcn.h>

#include "../check.h"

int cudaDeviceSynchronize(void);

#if defined RUNTIME
int cudaDeviceSynchronize(void) { return RUNTIME; }

#elif defined USER
int use(void) {
    volatile int answer = cudaDeviceSynchronize();
    return answer;
}

#elif defined HOOK
static int answer(void) { return 42; }

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return strcmp(name, "use") == 0 ? (void *)answer : real(handle, name);
}

#else
/* Loads, uses and closes each library in turn. */
int main(int argc, char **argv) {
    for (int at = 1; at < argc; at++) {
        void *library = dlopen(argv[at], RTLD_NOW);
        CHECK(library);
        int (*use)(void) = dlsym(library, "use");
        printf("used %d\n", use());
        CHECK(dlclose(library) == 0);
    }
    return 0;
}
#endif
