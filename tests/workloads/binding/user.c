/* A library that calls the one of runtime.c, in every way that gives it the function. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

int cudaDeviceSynchronize(void);

int work(void) { return cudaDeviceSynchronize(); }

static int by(void *handle) {
    int (*function)(void) = dlsym(handle, "cudaDeviceSynchronize");
    return function && !dlerror() ? function() : -1;
}

int by_default(void) { return by(RTLD_DEFAULT); }
int by_next(void) { return by(RTLD_NEXT); }

#ifdef __GLIBC__
int by_unknown_version(void) { return dlvsym(RTLD_NEXT, "cudaDeviceSynchronize", "NONE") != NULL; }
#endif

#ifdef POINTERS
static int (*const volatile table[])(void) = {cudaDeviceSynchronize};

int by_table(void) { return table[0](); }

int pointers_agree(void) {
    return table[0] == cudaDeviceSynchronize && table[0] == dlsym(RTLD_DEFAULT, "cudaDeviceSynchronize");
}

/* Whether `dladdr` names the function, and a libc function that was found by a handle. */
int is_described(void) {
    Dl_info own, libc;
    void *found = dlsym(dlopen("libc.so.6", RTLD_LAZY), "write");
    return dladdr(table[0], &own) && !strcmp(own.dli_sname, "cudaDeviceSynchronize") &&
           strstr(own.dli_fname, "libruntime") && dladdr(found, &libc) && strstr(libc.dli_fname, "libc.so");
}

/* Whether the function's code, and that of libc's `write` by a handle, lie in their own libraries. */
int is_direct(void) {
    void *addresses[] = {table[0], dlsym(dlopen("libc.so.6", RTLD_LAZY), "write")};
    char line[512];
    int found = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) {
        void *start, *end;
        sscanf(line, "%p-%p", &start, &end);
        for (int at = 0; at < 2; at++)
            found += start <= addresses[at] && addresses[at] < end && strstr(line, at ? "libc.so" : "libruntime");
    }
    return found;
}
#endif

#ifdef EARLY
static void *in_thread(void *unused) { return printf("%d ", work()), unused; }

/* `dlopen` holds the loader's lock meanwhile. */
__attribute__((constructor)) static void wait_for_first_call(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
}
#endif

#ifdef LATE
static void *in_thread(void *unused) { return printf("%d ", work()), unused; }

/* `dlclose` is in progress meanwhile. With LATE=1, another thread makes the first call. */
__attribute__((destructor)) static void make_first_call(void) {
    pthread_t thread;
    if (LATE) pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
    else in_thread(NULL);
}
#endif

#ifdef LAST
/* It calls the function again, which it has got by LAST. */
__attribute__((destructor)) static void call_again(void) { printf("%d ", LAST()); }
#endif

/* For `-Wl,-init`. */
void other_init(void) {}
