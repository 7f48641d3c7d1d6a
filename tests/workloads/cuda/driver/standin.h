/* A stand-in for libcuda.so.1, with two devices whose memory is the host's. It is compiled against
 * NVIDIA's header, so each function has the real signature. Work is done at once, in the call.
 *
 * Its switches, in the environment:
 *   STANDIN_CUDA_DEVICES=N     there are N devices (0 to 2)
 *   STANDIN_CUDA_VERSION=N     the driver's version
 *   STANDIN_CUDA_REFUSE=a,b    the functions of these exported names fail as not supported
 *   STANDIN_CUDA_DISOWN=1      cuPointerGetAttribute takes all memory for pageable
 *   STANDIN_CUDA_TRACE=PATH    the name of each call is appended to this file
 *   STANDIN_CUDA_DELAY_US=N    each copy, wait and set-up takes at least this long
 *   STANDIN_CUDA_HANG=BYTES    a copy of this size prints "hanging" and never returns
 *
 * Every call changes errno, as a real driver's may: to ERANGE in a copy, and else to EDOM. */
#pragma once

/* Declares every variant of every function under its exported name. */
#define __CUDA_API_VERSION_INTERNAL
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

struct CUctx_st {
    CUdevice device;
};

struct CUstream_st {
    CUcontext context;
    bool capturing;
};

struct CUarray_st {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    size_t element;
    char *data;
};

/* What cuGetProcAddress knows of a function. */
struct entry {
    const char *name;
    int since;
    bool per_thread;
    void *address;
    struct entry *next;
};

void enlist(struct entry *entry);
/* Notes a call, and tells whether it is to be refused. */
bool refused(const char *name);
long setting(const char *name, long otherwise);
void delay(void);
CUcontext current_context(void);
/* The stream that a handle means, in a function with or without per-thread default streams. */
CUstream stream_of(CUstream handle, bool per_thread);
/* Whether it is a device's or pinned: both have a device address. */
bool is_known_memory(CUdeviceptr address);

#pragma GCC visibility pop

/* A function that cuGetProcAddress gives for `name` from version `since` on. */
#define UNEXPORTED(symbol, name, since, is_per_thread, parameters, ...)                            \
    static CUresult inner_##symbol parameters {                                                    \
        const bool per_thread __attribute__((unused)) = is_per_thread;                             \
        if (refused(#symbol)) return CUDA_ERROR_NOT_SUPPORTED;                                     \
        __VA_ARGS__;                                                                               \
        return CUDA_SUCCESS;                                                                       \
    }                                                                                              \
    __attribute__((constructor)) static void enlist_##symbol(void) {                               \
        static struct entry entry = {#name, since, is_per_thread, (void *)inner_##symbol, NULL};   \
        enlist(&entry);                                                                            \
    }

/* The same, and a second function at another address, exported as `symbol`. */
#define VARIANT(symbol, name, since, is_per_thread, parameters, ...)                               \
    UNEXPORTED(symbol, name, since, is_per_thread, parameters, __VA_ARGS__)                        \
    CUresult symbol parameters {                                                                   \
        const bool per_thread __attribute__((unused)) = is_per_thread;                             \
        if (refused(#symbol)) return CUDA_ERROR_NOT_SUPPORTED;                                     \
        __VA_ARGS__;                                                                               \
        return CUDA_SUCCESS;                                                                       \
    }

/* `suffix` is empty, or the like of _v2. */
#define API(name, suffix, since, ...) VARIANT(name##suffix, name, since, false, __VA_ARGS__)

/* The same, with a twin for per-thread default streams, whose name ends in `twin`. */
#define TWINS(name, suffix, twin, since, ...)                                                      \
    API(name, suffix, since, __VA_ARGS__)                                                          \
    VARIANT(name##suffix##twin, name, (since > 7000 ? since : 7000), true, __VA_ARGS__)

#define REQUIRE(condition, error)                                                                  \
    if (!(condition)) return CUDA_ERROR_##error
