/* What the programs that make every kind of call have in common: PROGRAM ROUTE run|capture|fail.
 *
 * They print a line for each copy, wait or set-up: the function, its result and errno, and what it
 * is by construction. The thread's context is on device 0, and so are arrays; `far` is on device 1. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#undef __CUDA_API_VERSION_INTERNAL
#include <dlfcn.h>
#include <stdbool.h>

#include "../check.h"

#define TEXT(name) #name
#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, TEXT(name)))
#ifdef LINKED
#define AS_LINKED(name) (void *)name
#else
#define AS_LINKED(name) NULL
#endif

enum { ROOM = 1 << 20, ELEMENT = 8 };

static const char *route, *mode;
static void *driver;
static CUcontext contexts[2];
static CUdeviceptr near, far;
static char *pinned, pageable[ROOM];
static CUarray array;
static CUstream stream;
/* The size of the next copy. It grows, so that no two functions' errors cancel. */
static size_t n = 24;
static int result, error;

static bool is(const char *word, const char *other) { return strcmp(word, other) == 0; }

static void *by_route(void *library, const char *name, void *linked) {
    void *found = is(route, "linking")   ? linked
                  : is(route, "default") ? dlsym(RTLD_DEFAULT, name)
                  : is(route, "next")    ? dlsym(RTLD_NEXT, name)
                                         : dlsym(library, name);
    CHECK(found);
    return found;
}

static void *load(const char *name) {
    bool global = is(route, "default") || is(route, "next");
    void *library = dlopen(name, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    CHECK(library);
    return library;
}

/* `what` is the activity, the device, the host's memory, and whether the call is on a stream. */
static void say(const char *name, const char *what, size_t bytes) {
    printf("%s %d %d %s %zu\n", name, result, error, what, bytes);
    n += 24 * 7;
}

static void prepare(int argc, char **argv) {
    CHECK(argc == 3);
    route = argv[1], mode = argv[2];
    driver = load("libcuda.so.1");
    CHECK(DRIVER(cuInit)(0) == 0);
    for (int device = 1; device >= 0; device--) {
        CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&contexts[device], device) == 0);
        CHECK(DRIVER(cuCtxSetCurrent)(contexts[device]) == 0);
        CHECK(DRIVER(cuMemAlloc_v2)(device ? &far : &near, ROOM) == 0);
    }
    CHECK(DRIVER(cuMemAllocHost_v2)((void **)&pinned, ROOM) == 0);
    CUDA_ARRAY3D_DESCRIPTOR shape = {ROOM / ELEMENT, 0, 0, CU_AD_FORMAT_FLOAT, 2, 0};
    CHECK(DRIVER(cuArray3DCreate_v2)(&array, &shape) == 0);
    CHECK(DRIVER(cuStreamCreate)(&stream, 0) == 0);
    if (is(mode, "fail")) CHECK(DRIVER(cuCtxSetCurrent)(NULL) == 0);
}

/* Chooses the stream of the next call: the null one if that is the thread's own. */
static CUstream on(bool per_thread) {
    if (is(mode, "capture")) {
        CUgraph graph;
        CHECK(DRIVER(cuStreamEndCapture)(per_thread ? stream : CU_STREAM_PER_THREAD, &graph) == 0);
        CHECK(DRIVER(cuStreamBeginCapture_v2)(per_thread ? CU_STREAM_PER_THREAD : stream, 0) == 0);
    }
    return per_thread ? NULL : stream;
}
