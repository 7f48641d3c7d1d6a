/* What the programs that make every kind of call have in common: PROGRAM ROUTE run|capture|fail.
 *
 * They print a line for each copy, wait or set-up: the function, its result and errno, and what it
 * is by construction. The thread's context is on device 0, and so are arrays; `far` is on device 1, or
 * on a machine with one device on that. Every call is one that a real driver accepts. */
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

enum { ROOM = 1 << 20, ELEMENT = 8, PITCH = 1 << 15, ROWS = 5, STEP = 6 * ELEMENT };

static const char *route, *mode;
static void *driver;
static int far_device;
static CUcontext contexts[2];
static CUdeviceptr near, far;
static char *pinned, pageable[ROOM];
/* Arrays of one, two and three dimensions. */
static CUarray line, plane, block;
static CUstream stream;
/* The size of the next copy. It grows, so that no two functions' errors cancel. */
static size_t n = STEP;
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
    n += 3 * STEP;
}

static CUarray array_of(size_t width, size_t height, size_t depth) {
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {width / ELEMENT, height, depth, CU_AD_FORMAT_FLOAT, 2, 0};
    CHECK(DRIVER(cuArray3DCreate_v2)(&array, &shape) == 0);
    return array;
}

static void prepare(int argc, char **argv) {
    CHECK(argc == 3);
    route = argv[1], mode = argv[2];
    driver = load("libcuda.so.1");
    CHECK(DRIVER(cuInit)(0) == 0);
    CHECK(DRIVER(cuDeviceGetCount)(&far_device) == 0);
    far_device = far_device > 1;
    for (int device = 1; device >= 0; device--) {
        CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&contexts[device], device * far_device) == 0);
        CHECK(DRIVER(cuCtxSetCurrent)(contexts[device]) == 0);
        CHECK(DRIVER(cuMemAlloc_v2)(device ? &far : &near, ROOM) == 0);
    }
    CHECK(DRIVER(cuMemAllocHost_v2)((void **)&pinned, ROOM) == 0);
    line = array_of(4 * PITCH, 0, 0), plane = array_of(PITCH, ROWS, 0), block = array_of(PITCH, ROWS, 3);
    CHECK(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING) == 0);
    if (is(mode, "fail")) CHECK(DRIVER(cuCtxSetCurrent)(NULL) == 0);
}

/* Chooses the stream of the next call: the null one if that is the thread's own. A blocking copy
 * would spoil the capture of its stream, so it runs beside that of another. */
static CUstream on(const char *name, bool per_thread) {
    static CUstream captured;
    /* A batch refuses the null stream, whatever that means. */
    per_thread &= !strstr(name, "Batch");
    if (is(mode, "capture")) {
        CUgraph graph;
        /* This fails after a copy that cannot be captured, and ends the capture all the same. */
        if (captured) DRIVER(cuStreamEndCapture)(captured, &graph);
        captured = per_thread && strstr(name, "Async") ? CU_STREAM_PER_THREAD : stream;
        CHECK(DRIVER(cuStreamBeginCapture_v2)(captured, CU_STREAM_CAPTURE_MODE_RELAXED) == 0);
    }
    return per_thread ? NULL : stream;
}
