/* The stand-in's switches, its table of entry points, and its devices and contexts. */
#include "standin.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct entry *entries;
static struct CUctx_st primary[2] = {{0}, {1}};
static __thread CUcontext stack[16];
static __thread int depth;

void enlist(struct entry *entry) {
    entry->next = entries;
    entries = entry;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

bool refused(const char *name) {
    const char *trace = getenv("STANDIN_CUDA_TRACE"), *list = getenv("STANDIN_CUDA_REFUSE");
    if (trace) {
        /* Raw system calls, which the profiler does not see. */
        char line[80];
        long fd = syscall(SYS_openat, AT_FDCWD, trace, O_WRONLY | O_CREAT | O_APPEND, 0600);
        syscall(SYS_write, fd, line, snprintf(line, sizeof line, "%s\n", name));
        syscall(SYS_close, fd);
    }
    errno = strncmp(name, "cuMemcpy", 8) == 0 ? ERANGE : EDOM;
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0) return true;
    }
    return false;
}

void delay(void) {
    long us = setting("STANDIN_CUDA_DELAY_US", 0);
    struct timespec left = {us / 1000000, us % 1000000 * 1000};
    while (us && clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {}
}

CUcontext current_context(void) { return depth ? stack[depth - 1] : NULL; }

static int devices(void) { return setting("STANDIN_CUDA_DEVICES", 2); }
static bool exists(CUdevice device) { return device >= 0 && device < devices(); }
static int version(void) { return setting("STANDIN_CUDA_VERSION", CUDA_VERSION); }

static CUresult look_up(const char *name, void **address, int wanted, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && address && wanted <= version(), INVALID_VALUE);
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, named = false;
    struct entry *best = NULL;
    for (struct entry *entry = entries; entry; entry = entry->next) {
        if (strcmp(entry->name, name) != 0) continue;
        named = true;
        if (entry->since > wanted || (entry->per_thread && !per_thread)) continue;
        if (!best || 2 * entry->since + entry->per_thread > 2 * best->since + best->per_thread)
            best = entry;
    }
    *address = best ? best->address : NULL;
    if (status)
        *status = best    ? CU_GET_PROC_ADDRESS_SUCCESS
                  : named ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

/* The header's inline function of the same purpose. */
#undef cuGetProcAddress_v2

API(cuGetProcAddress, , 11030, (const char *name, void **address, int wanted, cuuint64_t flags),
    CUresult result = look_up(name, address, wanted, flags, NULL);
    return result || *address ? result : CUDA_ERROR_NOT_FOUND)
API(cuGetProcAddress, _v2, 12000,
    (const char *name, void **address, int wanted, cuuint64_t flags,
     CUdriverProcAddressQueryResult *status),
    return look_up(name, address, wanted, flags, status))

API(cuInit, , 2000, (unsigned flags), REQUIRE(devices(), NO_DEVICE); delay())
API(cuDriverGetVersion, , 2020, (int *answer), *answer = version())
API(cuGetErrorName, , 6000, (CUresult error, const char **text),
    *text = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN")
API(cuGetErrorString, , 6000, (CUresult error, const char **text), *text = "the stand-in failed")

API(cuDeviceGetCount, , 2000, (int *count), *count = devices())
API(cuDeviceGet, , 2000, (CUdevice * device, int number),
    REQUIRE(exists(number), INVALID_DEVICE); *device = number)
API(cuDeviceGetName, , 2000, (char *name, int size, CUdevice device),
    snprintf(name, size, "Stand-in %d", device))
API(cuDeviceGetAttribute, , 2000, (int *value, CUdevice_attribute attribute, CUdevice device),
    *value = attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)

/* The bytes of device 0 count up from 0xa0, and those of device 1 from 0xb0. */
static CUresult uuid_of(CUuuid *uuid, CUdevice device) {
    REQUIRE(exists(device), INVALID_DEVICE);
    for (int at = 0; at < 16; at++) uuid->bytes[at] = (char)(0xa0 + 16 * device + at);
    return CUDA_SUCCESS;
}

API(cuDeviceGetUuid, , 9020, (CUuuid * uuid, CUdevice device), return uuid_of(uuid, device))
API(cuDeviceGetUuid, _v2, 11040, (CUuuid * uuid, CUdevice device), return uuid_of(uuid, device))

static CUresult create(CUcontext *context, CUdevice device) {
    REQUIRE(exists(device), INVALID_DEVICE);
    delay();
    *context = stack[depth++] = malloc(sizeof **context);
    (*context)->device = device;
    return CUDA_SUCCESS;
}

API(cuCtxCreate, _v2, 3020, (CUcontext * context, unsigned flags, CUdevice device),
    return create(context, device))
API(cuCtxCreate, _v3, 11040,
    (CUcontext * context, CUexecAffinityParam *list, int count, unsigned flags, CUdevice device),
    return create(context, device))
API(cuCtxCreate, _v4, 12050,
    (CUcontext * context, CUctxCreateParams *parameters, unsigned flags, CUdevice device),
    return create(context, device))
API(cuCtxDestroy, _v2, 4000, (CUcontext context), depth -= current_context() == context)
API(cuDevicePrimaryCtxRetain, , 7000, (CUcontext * context, CUdevice device),
    REQUIRE(exists(device), INVALID_DEVICE); delay(); *context = &primary[device])
API(cuDevicePrimaryCtxRelease, _v2, 11000, (CUdevice device), )
API(cuDevicePrimaryCtxGetState, , 7000, (CUdevice device, unsigned *flags, int *active),
    *flags = 0; *active = 1)
API(cuCtxPushCurrent, _v2, 4000, (CUcontext context), stack[depth++] = context)
API(cuCtxPopCurrent, _v2, 4000, (CUcontext * context), REQUIRE(depth, INVALID_CONTEXT); depth--;
    if (context) *context = stack[depth])
API(cuCtxSetCurrent, , 4000, (CUcontext context), depth -= depth > 0;
    if (context) stack[depth++] = context)
API(cuCtxGetCurrent, , 4000, (CUcontext * context), *context = current_context())
API(cuCtxGetDevice, , 2000, (CUdevice * device), REQUIRE(depth, INVALID_CONTEXT);
    *device = current_context()->device)
API(cuCtxGetDevice, _v2, 13000, (CUdevice * device, CUcontext context),
    REQUIRE(context || depth, INVALID_CONTEXT);
    *device = (context ? context : current_context())->device)
API(cuCtxSynchronize, , 2000, (void), REQUIRE(depth, INVALID_CONTEXT); delay())
API(cuCtxSynchronize, _v2, 13000, (CUcontext context), REQUIRE(context || depth, INVALID_CONTEXT);
    delay())
